//! Float layers as fewer or wider products than the graph has.
//!
//! A thread of the backend's product sums 4 by 4 results over all the inputs, so a small layer leaves most of a GPU
//! idle, and for as long as its rows are. Layers that read the same value are stacked, and a long one is cut into parts.

use std::fs::File;
use std::io;

use modelcut_formats::pte::write::Extent::Fixed;
use modelcut_formats::pte::write::{Blob, ProgramFile};
use modelcut_manifests::Precision;

use super::calls::{PendingCall, arguments};
use super::delegate::Lowering;
use super::kind::Kind;
use super::limits::HEIGHT;
use super::tiles::SIDE;
use super::transposed::Transposed;
use crate::ir::{Attention, AttentionMask, Op, Value, WeightId};
use crate::quant::{Encoded, encoded_bytes};
use crate::target::executorch::store::Repacked;
use crate::target::executorch::{Shared, Tensor, with_width};

/// A layer with more threads than this at its longest input is not worth the traffic of partial sums.
const FEW_THREADS: usize = 8192;
const MOST_PARTS: usize = 4;

/// One of the matrices that follow each other in a blob.
struct Stacked(Blob);

impl Repacked for Stacked {
    fn append(&mut self, encoded: &Encoded, file: &mut ProgramFile<&File>) -> io::Result<()> {
        file.append(self.0, &encoded.data)
    }
}

impl Lowering<'_, '_> {
    /// `[heads, n, size]`, if `value` is the queries, keys or values of an attention that can have all three at once.
    pub(super) fn projection(&mut self, value: Value, x: &[Tensor]) -> Option<Tensor> {
        let (graph, attention) = (self.graph, self.only_reader(value)?);
        let Op::Attention(Attention { heads: heads @ 2.., mask: AttentionMask::None, .. }) = graph[attention].op else {
            return None;
        };
        let (&[x], own, width) = (x, self.float_layer(value)?, graph[value].ty.width()) else { return None };
        let plan = &self.store.quantized.plan;
        let alike = |&layer: &Value| {
            let weight = self.float_layer(layer).filter(|&weight| plan.of(weight) == plan.of(own))?;
            let is_alike = graph[layer].inputs == graph[value].inputs && graph[layer].ty == graph[value].ty;
            (is_alike && self.only_reader(layer).is_some()).then_some((weight, layer))
        };
        let mut layers: Vec<_> = graph[attention].inputs[..3].iter().map(alike).collect::<Option<_>>()?;
        let rows = self.shape(x)[1];
        if 3 * width > SIDE || rows.bound() > HEIGHT || self.shape(x)[0] != Fixed(1) {
            return None;
        }
        // This is the order in which matrices are written.
        layers.sort();
        let all = self.once(Shared::Projections(attention), |this| {
            let all = this.stacked(x, &layers, width);
            let all = this.reshape(all, &[rows, Fixed(3 * heads), Fixed(width / heads)]);
            this.permute(all, [1, 0, 2])
        });
        let place = layers.iter().position(|&(_, layer)| layer == value)?;
        // What proves that fp16 holds the attention's result is a bound on its values.
        let kind = if graph[attention].inputs[2] == value { self.backend.kinds[attention.0] } else { Kind::Texture };
        Some(self.slice_as(kind, all, 0, place * heads..(place + 1) * heads))
    }

    /// The results of `layers` side by side, each of which is so wide.
    fn stacked(&mut self, x: Tensor, layers: &[(WeightId, Value)], width: usize) -> Tensor {
        let (dims, precision) = ([layers.len() * width, self.width(x)], self.store.quantized.plan.of(layers[0].0));
        let blob = *self.backend.stacked.entry(layers[0].0).or_insert_with(|| {
            let blob = self.store.program.reserve(encoded_bytes(dims[0], dims[1], precision).0);
            self.store.repacked.extend(layers.iter().map(|&(weight, _)| (weight, Box::new(Stacked(blob)) as _)));
            blob
        });
        let bias = |&(_, layer): &(_, Value)| match &self.graph[layer].op {
            Op::Linear { bias: Some(bias), .. } => bias.to_vec(),
            _ => vec![0.0; width],
        };
        let bias = Vec::from_iter(layers.iter().flat_map(bias));
        let arguments = arguments![x, self.float_matrix(blob, precision, &dims), self.constant(&bias)];
        self.make(PendingCall::new(
            "aten.linear.default",
            arguments,
            Kind::Texture,
            &with_width(self.shape(x), dims[0]),
        ))
    }

    /// Whether all that reads this attention is a layer that takes each head as a part, so that none need be joined.
    pub(super) fn is_read_by_head(&self, attention: Value) -> bool {
        let Op::Attention(Attention { heads, mask: AttentionMask::None, .. }) = self.graph[attention].op else {
            return false;
        };
        let is_small = self.only_reader(attention).is_some_and(|layer| self.small_layer(layer).is_some());
        is_small && self.graph[attention].ty.width().is_multiple_of(4 * heads)
    }

    /// A small layer, as the sum over parts of its inputs. `x` may come in parts, as `[parts, n, _]`.
    pub(super) fn layer_in_parts(&mut self, value: Value, x: &[Tensor]) -> Option<Tensor> {
        let (&[mut x], id) = (x, self.small_layer(value)?) else { return None };
        let (weight, precision) = (&self.store.quantized.model.weights[id], self.store.quantized.plan.of(id));
        if self.width(x) == weight.columns {
            // The partial sums then take no more room than the inputs.
            let most = MOST_PARTS.min(weight.columns / weight.rows);
            let parts = (2..=most).rfind(|parts| weight.columns.is_multiple_of(4 * parts))?;
            x = self.reshape(x, &[self.shape(x)[1], Fixed(parts), Fixed(weight.columns / parts)]);
            x = self.permute(x, [1, 0, 2]);
        }
        let (parts, shape) = (self.shape(x)[0].bound(), with_width(self.shape(x), weight.rows));
        let blob = *self.backend.transposed.entry(id).or_insert_with(|| Transposed::place(id, 1, self.store));
        let matrix = self.float_matrix(blob, precision, &[parts, self.width(x), weight.rows]);
        let (operator, arguments) = match &self.graph[value].op {
            // Each part adds its share.
            Op::Linear { bias: Some(bias), .. } => {
                ("aten.addmm.default", arguments![self.constant(bias), x, matrix, (parts as f32).recip(), 1.0])
            }
            _ => ("aten.bmm.default", arguments![x, matrix]),
        };
        let terms = self.make(PendingCall::new(operator, arguments, Kind::Texture, &shape));
        Some(self.reduce("aten.sum.dim_IntList", terms, 0))
    }

    fn small_layer(&self, value: Value) -> Option<WeightId> {
        let [Fixed(1), rows, Fixed(outputs)] = self.shape_of(&self.graph[value])[..] else { return None };
        self.float_layer(value).filter(|_| rows.bound() <= HEIGHT && rows.bound() * outputs < 16 * FEW_THREADS)
    }

    /// Its matrix, if that is one tile of floats. A graph of tensor operations keeps each value in its own shape.
    fn float_layer(&self, value: Value) -> Option<WeightId> {
        let Op::Linear { weight: id, .. } = self.graph[value].op else { return None };
        let (weight, precision) = (&self.store.quantized.model.weights[id], self.store.quantized.plan.of(id));
        let is_one_tile = weight.rows.max(weight.columns) <= SIDE;
        (precision <= Precision::Fp16 && is_one_tile && self.backend.layouts.is_none()).then_some(id)
    }

    fn only_reader(&self, value: Value) -> Option<Value> {
        if let [only] = self.backend.readers[value.0][..] { Some(only) } else { None }
    }
}
