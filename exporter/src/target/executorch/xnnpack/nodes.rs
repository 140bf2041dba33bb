//! XNNPACK's nodes, each with the shape of its result.

use modelcut_formats::pte::write::Extent::{self, Fixed, UpTo};
use modelcut_formats::tables::xnnpack::{self as table, NodeKind};
use modelcut_manifests::Precision;

use super::values::{Kind, Lowering, NO_VALUE};
use crate::target::executorch::{Placed, Tensor, broadcast, with_width};

const TRANSPOSE_SECOND_FLAG: u32 = 1;

type UnaryNode = fn(Box<table::Unary>) -> NodeKind;
type BinaryNode = fn(Box<table::Binary>) -> NodeKind;

impl Lowering<'_, '_> {
    /// Adds a node to the open delegate; `node` is given the id of its result.
    pub fn node(
        &mut self,
        inputs: &[Tensor],
        kind: Kind,
        shape: &[Extent],
        node: impl FnOnce(u32) -> NodeKind,
    ) -> Tensor {
        let result = self.result(kind, shape);
        self.push(
            table::Node { xnode_union: Some(node(result.0)), ..Default::default() },
            &[inputs, &[result]].concat(),
        );
        result
    }

    pub fn unary(&mut self, node: UnaryNode, x: Tensor) -> Tensor {
        self.unary_to(Kind::Float, node, x)
    }

    pub fn unary_to(&mut self, kind: Kind, node: UnaryNode, x: Tensor) -> Tensor {
        let shape = self.shape(x);
        self.node(&[x], kind, &shape, |output_id| node(Box::new(table::Unary { input_id: x.0, output_id, flags: 0 })))
    }

    pub fn binary(&mut self, node: BinaryNode, a: Tensor, b: Tensor) -> Tensor {
        self.binary_to(Kind::Float, node, a, b)
    }

    pub fn binary_to(&mut self, kind: Kind, node: BinaryNode, a: Tensor, b: Tensor) -> Tensor {
        let shape = broadcast(&self.shape(a), &self.shape(b));
        // Older runtimes write the result over an operand for good, if the two are equally large at the first call.
        // They never write over one of the delegate's own results.
        for operand in [a, b] {
            let own = self.shape(operand).into_iter().rev().chain(std::iter::repeat(Fixed(1)));
            let stretched = Vec::from_iter(shape.iter().rev().zip(own).filter(|(to, from)| *to != from));
            if !stretched.is_empty() && stretched.iter().all(|(to, _)| matches!(to, UpTo(_))) {
                self.expose(operand);
            }
        }
        self.pair_to(kind, node, [a, b], &shape, 0)
    }

    pub fn with_scalar(&mut self, node: BinaryNode, x: Tensor, scalar: f32) -> Tensor {
        let scalar = self.floats(&[scalar]);
        self.binary(node, x, scalar)
    }

    pub fn add(&mut self, a: Tensor, b: Tensor) -> Tensor {
        self.binary(NodeKind::XnnAdd, a, b)
    }

    pub fn multiply(&mut self, a: Tensor, b: Tensor) -> Tensor {
        self.binary(NodeKind::XnnMultiply, a, b)
    }

    pub fn scale(&mut self, x: Tensor, factors: &[f32]) -> Tensor {
        let factors = self.floats(factors);
        self.multiply(x, factors)
    }

    /// `a * b`, or `a * bᵀ`, over the last two dimensions of tensors of one rank.
    pub fn matmul(&mut self, a: Tensor, b: Tensor, transposed: bool) -> Tensor {
        let (mut shape, second) = (self.shape(a), self.shape(b));
        shape.pop();
        shape.push(second[second.len() - if transposed { 2 } else { 1 }]);
        let flags = if transposed { TRANSPOSE_SECOND_FLAG } else { 0 };
        self.pair(NodeKind::XnnBatchMatrixMultiply, [a, b], &shape, flags)
    }

    pub fn pair(&mut self, node: BinaryNode, inputs: [Tensor; 2], shape: &[Extent], flags: u32) -> Tensor {
        self.pair_to(Kind::Float, node, inputs, shape, flags)
    }

    fn pair_to(&mut self, kind: Kind, node: BinaryNode, [a, b]: [Tensor; 2], shape: &[Extent], flags: u32) -> Tensor {
        let table = |output_id| table::Binary { input1_id: a.0, input2_id: b.0, output_id, flags };
        self.node(&[a, b], kind, shape, |output_id| node(Box::new(table(output_id))))
    }

    pub fn fully_connected(&mut self, x: Tensor, filter: Placed, bias: Option<&[f32]>) -> Tensor {
        let shape = with_width(self.shape(x), filter.rows);
        let bias = bias.map(|bias| {
            let placed = self.float_row(bias);
            self.held(Kind::Packed(placed), &[Fixed(bias.len())])
        });
        let filter = self.held(Kind::Packed(filter), &[Fixed(filter.rows), Fixed(filter.columns)]);
        let inputs: Vec<Tensor> = [x, filter].into_iter().chain(bias).collect();
        self.node(&inputs, Kind::Float, &shape, |output_id| {
            let bias_id = bias.map_or(NO_VALUE, |bias| bias.0);
            let table = table::FullyConnected { input1_id: x.0, filter_id: filter.0, bias_id, output_id, flags: 0 };
            NodeKind::XnnFullyConnected(Box::new(table))
        })
    }

    /// `offset` plus the sum of each row times `factor`. No node reduces, so a filter of one row does it.
    pub fn row_sums(&mut self, x: Tensor, factor: f32, offset: Option<f32>) -> Tensor {
        let filter = self.float_row(&vec![factor; self.width(x)]);
        self.fully_connected(x, filter, offset.as_ref().map(std::slice::from_ref))
    }

    fn float_row(&mut self, values: &[f32]) -> Placed {
        let (data, scales) = (self.store.floats(values), self.store.floats(&[]));
        Placed { rows: 1, columns: values.len(), precision: Precision::Fp32, data, scales }
    }

    /// At most one extent of `shape` may be dynamic.
    pub fn reshape(&mut self, x: Tensor, shape: &[Extent]) -> Tensor {
        if self.shape(x) == shape {
            return x;
        }
        let (num_dims, new_shape) = (shape.len() as u32, Some(sizes(shape)));
        self.node(&[x], self.kind(x), shape, |output_id| {
            NodeKind::XnnStaticReshape(Box::new(table::Reshape { num_dims, new_shape, input_id: x.0, output_id }))
        })
    }

    /// For each axis of the result, the one that it was.
    pub fn transpose(&mut self, x: Tensor, order: &[usize]) -> Tensor {
        let shape = Vec::from_iter(order.iter().map(|&axis| self.shape(x)[axis]));
        let (num_dims, perm) = (order.len() as u32, Some(order.iter().map(|&axis| axis as u32).collect()));
        self.node(&[x], self.kind(x), &shape, |output_id| {
            NodeKind::XnnStaticTranspose(Box::new(table::Transpose { num_dims, perm, input_id: x.0, output_id }))
        })
    }

    /// XNNPACK folds it into the convolution, product or sum before it.
    pub fn clamp(&mut self, x: Tensor, output_min: f32, output_max: f32) -> Tensor {
        let result = self.unary_to(self.kind(x), NodeKind::XnnClamp, x);
        let bounds = Some(Box::new(table::Bounds { output_min, output_max }));
        self.open_nodes.last_mut().into_iter().for_each(|node| node.output_min_max = bounds.clone());
        result
    }

    pub fn slice(&mut self, x: Tensor, axis: usize, start: usize, length: usize) -> Tensor {
        let mut shape = self.shape(x);
        if shape[axis] == Fixed(length) {
            return x;
        }
        shape[axis] = Fixed(length);
        let mut offsets = vec![0; shape.len()];
        offsets[axis] = start as u32;
        let (num_dims, offsets, sizes) = (shape.len() as u32, Some(offsets), Some(sizes(&shape)));
        self.node(&[x], self.kind(x), &shape, |output_id| {
            NodeKind::XnnStaticSlice(Box::new(table::Slice { num_dims, offsets, sizes, input_id: x.0, output_id }))
        })
    }

    /// With zeros after each row, up to `width`.
    pub fn padded(&mut self, x: Tensor, width: usize) -> Tensor {
        let shape = with_width(self.shape(x), width);
        let zeros = |last: usize| Some(vec![0; shape.len() - 1].into_iter().chain([last as u32]).collect());
        let (pre_paddings, post_paddings) = (zeros(0), zeros(width - self.width(x)));
        self.node(&[x], self.kind(x), &shape, |output_id| {
            let table = table::Pad { pre_paddings, post_paddings, padding_value: 0.0, input_id: x.0, output_id };
            NodeKind::XnnStaticConstantPad(Box::new(table))
        })
    }

    /// Side by side.
    pub fn concatenate(&mut self, parts: &[Tensor]) -> Tensor {
        self.concatenate_along(self.shape(parts[0]).len() - 1, parts)
    }

    /// A node takes up to four parts, so more make a tree.
    pub fn concatenate_along(&mut self, axis: usize, parts: &[Tensor]) -> Tensor {
        let node = match parts.len() {
            1 => return parts[0],
            2 => NodeKind::XnnConcatenate2,
            3 => NodeKind::XnnConcatenate3,
            4 => NodeKind::XnnConcatenate4,
            _ => {
                let joined: Vec<Tensor> = parts.chunks(4).map(|parts| self.concatenate_along(axis, parts)).collect();
                return self.concatenate_along(axis, &joined);
            }
        };
        let (mut shape, lengths) = (self.shape(parts[0]), Vec::from_iter(parts.iter().map(|&it| self.shape(it)[axis])));
        let length = lengths.iter().map(|it| it.bound()).sum();
        shape[axis] = if lengths.iter().all(|it| matches!(it, Fixed(_))) { Fixed(length) } else { UpTo(length) };
        let axis = axis as u32;
        let [input1_id, input2_id, input3_id, input4_id] =
            [0, 1, 2, 3].map(|n| parts.get(n).map_or(NO_VALUE, |part| part.0));
        self.node(parts, self.kind(parts[0]), &shape, |output_id| {
            node(Box::new(table::Concatenate { axis, input1_id, input2_id, input3_id, input4_id, output_id }))
        })
    }
}

/// XNNPACK works out a size that is given as 0.
fn sizes(shape: &[Extent]) -> Vec<u32> {
    shape.iter().map(|extent| extent.or_inferred().max(0) as u32).collect()
}
