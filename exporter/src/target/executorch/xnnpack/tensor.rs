//! The tensor operations that XNNPACK has nodes for. They are of floats, and none is empty.

use modelcut_formats::pte::write::Extent::{self, Fixed};
use modelcut_formats::tables::xnnpack::{self as table, NodeKind};

use super::values::{Kind, Lowering};
use crate::ir::{Binary, Dim, Node, Reduction, Resize, TensorOp, Unary};
use crate::target::executorch::Tensor;
use crate::target::executorch::backend::extents;

impl Lowering<'_, '_> {
    pub(super) fn tensor(&mut self, op: &TensorOp, inputs: &[Tensor], node: &Node) -> Option<Tensor> {
        let (&x, shape) = (inputs.first()?, self.shape_of(node));
        let given = &self.graph[node.inputs[0]].ty.shape;
        Some(match *op {
            TensorOp::Unary(op) => self.function(op, x)?,
            TensorOp::Binary(Binary::Mul) if x == inputs[1] => self.unary(NodeKind::XnnSquare, x),
            TensorOp::Binary(op) => {
                let node = match op {
                    Binary::Add => NodeKind::XnnAdd,
                    Binary::Sub => NodeKind::XnnSubtract,
                    Binary::Mul => NodeKind::XnnMultiply,
                    Binary::Div => NodeKind::XnnDiv,
                    Binary::Min => NodeKind::XnnMinimum,
                    Binary::Max => NodeKind::XnnMaximum,
                    _ => return None,
                };
                self.binary(node, x, inputs[1])
            }
            TensorOp::Reduce(kind @ (Reduction::Mean | Reduction::Sum), ref axes) => {
                self.mean_or_sum(x, given, kind, axes, &shape)?
            }
            TensorOp::Softmax(axis) if axis + 1 == shape.len() => self.unary(NodeKind::XnnSoftmax, x),
            TensorOp::MatMul { transposed } => {
                self.pair(NodeKind::XnnBatchMatrixMultiply, [x, inputs[1]], &shape, transposed.into())
            }
            // A kernel's result that is only reshaped for another kernel is not worth a delegate.
            TensorOp::Reshape(_) if has_one_unknown(&shape) && !given.is_empty() && !self.is_outside(x) => {
                self.reshape(x, &shape)
            }
            TensorOp::Transpose(ref order) => self.transpose(x, order),
            TensorOp::Expand(ref wanted) => {
                let own = given.iter().rev().map(Some).chain(std::iter::repeat(None));
                let added = wanted
                    .iter()
                    .rev()
                    .zip(own)
                    .map(|(dim, own)| if Some(dim) == own { Some(1) } else { dim.constant() });
                let added = Vec::from_iter(added.collect::<Option<Vec<_>>>()?.into_iter().rev().map(Fixed));
                let count = Some(added.iter().map(|it| it.bound()).product()).filter(|&count| count <= 1 << 12)?;
                let ones = self.floats_shaped(&vec![1.0; count], &added);
                self.multiply(x, ones)
            }
            TensorOp::Slice { axis, ref start, ref length, step: 1 } => {
                self.slice(x, axis, start.constant()?, length.constant()?)
            }
            TensorOp::Concat(axis) => self.concatenate_along(axis, inputs),
            TensorOp::Pad(ref margins, padding_value) => {
                let side =
                    |side: usize| margins.iter().map(|it| Some(it[side].constant()? as u32)).collect::<Option<_>>();
                let (pre_paddings, post_paddings) = (Some(side(0)?), Some(side(1)?));
                self.node(&[x], self.kind(x), &shape, |output_id| {
                    let table = table::Pad { pre_paddings, post_paddings, padding_value, input_id: x.0, output_id };
                    NodeKind::XnnStaticConstantPad(Box::new(table))
                })
            }
            TensorOp::Pool(pool) if pool.channels_last => self.pooling(x, &pool, &shape),
            // Each pixel is followed by its copies, and then each row.
            TensorOp::Resize { resize: Resize::Repeat([down, across]), channels_last: true }
                if has_one_unknown(&shape) =>
            {
                let wide = self.concatenate_along(3, &vec![x; across]);
                let tall = self.concatenate_along(2, &vec![wide; down]);
                self.reshape(tall, &shape)
            }
            TensorOp::Resize { resize: Resize::Bilinear(size, coordinates), channels_last: true } => {
                self.bilinear(x, size, coordinates, &shape)
            }
            _ => return None,
        })
    }

    fn function(&mut self, op: Unary, x: Tensor) -> Option<Tensor> {
        let (input_id, shape) = (x.0, self.shape(x));
        let node = match op {
            Unary::Abs => NodeKind::XnnAbs,
            Unary::Neg => NodeKind::XnnNegate,
            Unary::Sqrt => NodeKind::XnnSquareRoot,
            Unary::Exp => NodeKind::XnnExp,
            Unary::Log => NodeKind::XnnLog,
            Unary::Sigmoid => NodeKind::XnnSigmoid,
            Unary::Hardswish => NodeKind::XnnHardswish,
            Unary::Floor => NodeKind::XnnFloor,
            Unary::Ceil => NodeKind::XnnCeiling,
            Unary::Sin => NodeKind::XnnSin,
            Unary::Cos => NodeKind::XnnCos,
            Unary::Tanh => NodeKind::XnnTanh,
            Unary::LeakyRelu(negative_slope) if negative_slope.is_finite() => {
                let table = |output_id| Box::new(table::LeakyRelu { negative_slope, input_id, output_id });
                return Some(self.node(&[x], Kind::Float, &shape, |id| NodeKind::XnnLeakyReLu(table(id))));
            }
            Unary::Elu(alpha) if alpha > 0.0 && alpha.is_normal() => {
                let table = |output_id| Box::new(table::Elu { alpha, input_id, output_id });
                return Some(self.node(&[x], Kind::Float, &shape, |id| NodeKind::Xnnelu(table(id))));
            }
            _ => return None,
        };
        Some(self.unary(node, x))
    }

    /// The one node that reduces takes the mean of an image's pixels, so the axes must be neighbours.
    fn mean_or_sum(
        &mut self,
        x: Tensor,
        given: &[Dim],
        kind: Reduction,
        axes: &[usize],
        shape: &[Extent],
    ) -> Option<Tensor> {
        let (first, end) = (axes[0], axes[axes.len() - 1] + 1);
        let [outer, count, inner]: [Dim; 3] =
            [&given[..first], &given[first..end], &given[end..]].map(|it| it.iter().product());
        let factor = if kind == Reduction::Sum { count.constant()? } else { 1 };
        let image = match given.len() == 4 && axes == [1, 2] {
            true => self.shape(x),
            false => Some(extents(&[outer, 1.into(), count, inner], None))
                .filter(|it| has_one_unknown(it) && has_one_unknown(shape))?,
        };
        (first..end).all(|axis| axes.contains(&axis) || given[axis].is_one()).then(|| {
            let image = self.reshape(x, &image);
            let means = self.pixel_means(Kind::Float, image);
            let means = self.reshape(means, shape);
            if factor == 1 { means } else { self.with_scalar(NodeKind::XnnMultiply, means, factor as f32) }
        })
    }
}

/// XNNPACK works out no more than one size of a new shape.
fn has_one_unknown(shape: &[Extent]) -> bool {
    shape.iter().filter(|extent| !matches!(extent, Fixed(_))).count() <= 1
}
