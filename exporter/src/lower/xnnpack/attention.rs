//! Attention, its masks and rotary positions.

use modelcut_artifacts::pte::tables::xnnpack::NodeKind;
use modelcut_artifacts::pte::write::Element;
use modelcut_artifacts::pte::write::Extent::{Fixed, UpTo};

use super::Lowering;
use crate::graph::{Attention, Sight};
use crate::lower::emitter::Tensor;
use crate::lower::lowering::{HIDDEN, Shared};

impl Lowering<'_, '_> {
    pub(super) fn attention(&mut self, attention: &Attention, [q, k, v]: [Tensor; 3], last: Tensor) -> Tensor {
        let head_size = self.e.width(q) / attention.heads;
        let q = self.e.with_scalar(NodeKind::XnnMultiply, q, (head_size as f32).powf(-0.5));
        match attention.sight {
            Sight::AllButPadding => self.attend_to_all(attention, [q, k, v], last),
            Sight::Past { context } => self.attend_to_past(attention, [q, k, v], last, context),
        }
    }

    fn attend_to_all(&mut self, attention: &Attention, [q, k, v]: [Tensor; 3], mask: Tensor) -> Tensor {
        let bias = self.padding_bias(mask);
        let (shape, size) = (self.e.shape(q), self.e.width(q) / attention.heads);
        let by_head = [q, k, v].map(|x| {
            let x = self.e.reshape(x, &[self.tokens, Fixed(attention.heads), Fixed(size)]);
            self.e.swap_leading(x)
        });
        let mixed = self.mix(by_head, bias);
        let mixed = self.e.swap_leading(mixed);
        self.e.reshape(mixed, &shape)
    }

    /// Each key head has caches of its own, so that what is cached is never transposed or repeated.
    /// The query heads that share it become extra rows of one product.
    fn attend_to_past(
        &mut self,
        attention: &Attention,
        [q, k, v]: [Tensor; 3],
        positions: Tensor,
        context: usize,
    ) -> Tensor {
        let (size, repeats) = (self.e.width(q) / attention.heads, attention.heads / attention.key_heads);
        let end = self.spans[&positions].end;
        let bias = self.causal_bias(positions, repeats, context);
        let [k, v] = [k, v].map(|x| self.e.reshape(x, &[self.tokens, Fixed(attention.key_heads * size)]));
        let new: Vec<[Tensor; 2]> =
            (0..attention.key_heads).map(|head| [k, v].map(|x| self.e.slice(x, 1, head * size, size))).collect();
        let cached: Vec<[Tensor; 2]> =
            new.iter().map(|pair| pair.map(|rows| self.e.remember(rows, positions, end, context))).collect();

        let attend = |(head, [k, v]): (usize, [Tensor; 2])| {
            let q = self.e.slice(q, 2, head * repeats * size, repeats * size);
            let q = self.e.reshape(q, &[Fixed(1), UpTo(self.tokens.bound() * repeats), Fixed(size)]);
            let mixed = self.mix([q, k, v], bias);
            self.e.reshape(mixed, &[Fixed(1), self.tokens, Fixed(repeats * size)])
        };
        let heads: Vec<Tensor> = cached.into_iter().enumerate().map(attend).collect();
        self.e.concatenate(&heads)
    }

    fn mix(&mut self, [q, k, v]: [Tensor; 3], bias: Tensor) -> Tensor {
        let scores = self.e.matmul(q, k, true);
        let scores = self.e.add(scores, bias);
        let weights = self.e.unary(NodeKind::XnnSoftmax, scores);
        self.e.matmul(weights, v, false)
    }

    /// `[1, n]`: 0 for a token, [`HIDDEN`] for padding.
    pub(super) fn padding_bias(&mut self, mask: Tensor) -> Tensor {
        self.once(Shared::PaddingBias(mask), |this| {
            let mask = this.float(mask);
            let padding = this.e.with_scalar(NodeKind::XnnSubtract, mask, 1.0);
            this.e.with_scalar(NodeKind::XnnMultiply, padding, -HIDDEN)
        })
    }

    /// `[n * repeats, cached]`: 0 where the key is not after the query, else at most [`HIDDEN`].
    fn causal_bias(&mut self, positions: Tensor, repeats: usize, context: usize) -> Tensor {
        self.once(Shared::CausalBias { positions, repeats }, |this| {
            let (queries, end) = (this.float(positions), this.spans[&positions].end);
            let e = &mut this.e;
            let (start, zeros) = (e.method.int(0), e.floats(&vec![0.0; repeats]));
            let keys = e.range(start, end, Element::F32, UpTo(context));
            let queries = e.reshape(queries, &[this.tokens, Fixed(1)]);
            let queries = e.add(queries, zeros);
            let queries = e.reshape(queries, &[UpTo(this.tokens.bound() * repeats), Fixed(1)]);
            let lead = e.binary(NodeKind::XnnSubtract, queries, keys);
            let ahead = e.with_scalar(NodeKind::XnnMinimum, lead, 0.0);
            e.with_scalar(NodeKind::XnnMultiply, ahead, -HIDDEN)
        })
    }

    /// `x * cos + swapped(x) * sin`. The first half's angles are negated, which gives `sin` its sign there.
    pub(super) fn rope(&mut self, x: Tensor, positions: Tensor, frequencies: &[f32]) -> Tensor {
        let signed: Vec<f32> =
            frequencies.iter().map(|frequency| -frequency).chain(frequencies.iter().copied()).collect();
        let [cos, sin] = self.rotary(positions, &signed);
        let e = &mut self.e;
        let (shape, half) = (e.shape(x), frequencies.len());
        let heads = e.reshape(x, &[self.tokens, Fixed(e.width(x) / (2 * half)), Fixed(2 * half)]);
        let halves = [half, 0].map(|start| e.slice(heads, 2, start, half));
        let swapped = e.concatenate(&halves);
        let (kept, turned) = (e.multiply(heads, cos), e.multiply(swapped, sin));
        let sum = e.add(kept, turned);
        e.reshape(sum, &shape)
    }
}
