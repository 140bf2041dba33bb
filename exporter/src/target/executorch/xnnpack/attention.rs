//! Attention, its masks and rotary positions.

use modelcut_formats::pte::tables::xnnpack::NodeKind;
use modelcut_formats::pte::write::Element;
use modelcut_formats::pte::write::Extent::{Fixed, UpTo};

use super::Lowering;
use crate::ir::{Attention, AttentionMask, MASKED};
use crate::target::executorch::emitter::Tensor;
use crate::target::executorch::lowering::Shared;

impl Lowering<'_, '_> {
    pub(super) fn attention(&mut self, attention: &Attention, [q, k, v]: [Tensor; 3], rest: &[Tensor]) -> Tensor {
        let head_size = self.e.width(q) / attention.heads;
        let q = self.e.with_scalar(NodeKind::XnnMultiply, q, (head_size as f32).powf(-0.5));
        match attention.mask {
            AttentionMask::None => {
                let bias = attention.bias.as_ref().map(|bias| self.distance_bias(bias, rest[0]));
                self.attend_to_all(attention.heads, [q, k, v], bias)
            }
            AttentionMask::Causal { context, window } => {
                self.attend_to_past(attention, [q, k, v], rest[0], (context, window))
            }
        }
    }

    fn attend_to_all(&mut self, heads: usize, inputs: [Tensor; 3], bias: Option<Tensor>) -> Tensor {
        if heads == 1 {
            return self.mix(inputs, bias);
        }
        let (shape, size) = (self.e.shape(inputs[0]), self.e.width(inputs[0]) / heads);
        let by_head = inputs.map(|x| {
            let x = self.e.reshape(x, &[self.e.shape(x)[1], Fixed(heads), Fixed(size)]);
            self.e.swap_leading(x)
        });
        let mixed = self.mix(by_head, bias);
        let mixed = self.e.swap_leading(mixed);
        self.e.reshape(mixed, &shape)
    }

    pub(super) fn split_heads(&mut self, x: Tensor, heads: usize) -> Tensor {
        let width = self.e.width(x);
        let own: Vec<f32> = (0..heads * width).map(|i| f32::from(i % width * heads / width == i / width)).collect();
        let own = self.e.floats_shaped(&own, &[Fixed(heads), Fixed(width)]);
        let rows = self.e.reshape(x, &[self.tokens, Fixed(1), Fixed(width)]);
        let split = self.e.multiply(rows, own);
        self.e.reshape(split, &[Fixed(1), UpTo(self.tokens.bound() * heads), Fixed(width)])
    }

    pub(super) fn join_heads(&mut self, x: Tensor, heads: usize) -> Tensor {
        let (width, size) = (self.e.width(x), self.e.width(x) / heads);
        let rows = self.e.reshape(x, &[Fixed(1), self.tokens, Fixed(heads * width)]);
        let own: Vec<Tensor> = (0..heads).map(|head| self.e.slice(rows, 2, head * (width + size), size)).collect();
        self.e.concatenate(&own)
    }

    /// Each key head has caches of its own, so that what is cached is never transposed or repeated.
    /// The query heads that share it become extra rows of one product.
    fn attend_to_past(
        &mut self,
        attention: &Attention,
        [q, k, v]: [Tensor; 3],
        positions: Tensor,
        (context, window): (usize, Option<usize>),
    ) -> Tensor {
        let (size, repeats) = (self.e.width(q) / attention.heads, attention.heads / attention.key_heads);
        let cached = self.cached([k, v], attention.key_heads, positions, context);
        let bias = self.causal_bias(positions, repeats, context, window);

        let attend = |(head, [k, v]): (usize, [Tensor; 2])| {
            let q = self.e.slice(q, 2, head * repeats * size, repeats * size);
            let q = self.e.reshape(q, &[Fixed(1), UpTo(self.tokens.bound() * repeats), Fixed(size)]);
            let mixed = self.mix([q, k, v], Some(bias));
            self.e.reshape(mixed, &[Fixed(1), self.tokens, Fixed(repeats * size)])
        };
        let heads: Vec<Tensor> = cached.into_iter().enumerate().map(attend).collect();
        self.e.concatenate(&heads)
    }

    /// For each head, its keys and values up to the last of `positions`.
    fn cached(&mut self, pair: [Tensor; 2], heads: usize, positions: Tensor, context: usize) -> Vec<[Tensor; 2]> {
        let (end, size) = (self.spans[&positions].end, self.e.width(pair[0]) / heads);
        if !self.has(&Shared::Cached(pair[0], 0)) {
            // All are cut first, so that writing them ends only one delegate.
            let rows = pair.map(|x| self.e.reshape(x, &[self.tokens, Fixed(heads * size)]));
            let new: Vec<_> = (0..heads).map(|head| rows.map(|x| self.e.slice(x, 1, head * size, size))).collect();
            for (head, new) in new.into_iter().enumerate() {
                for (x, rows) in pair.into_iter().zip(new) {
                    self.once(Shared::Cached(x, head), |this| this.e.remember(rows, positions, end, context));
                }
            }
        }
        (0..heads).map(|head| pair.map(|x| self.made(&Shared::Cached(x, head)))).collect()
    }

    fn mix(&mut self, [q, k, v]: [Tensor; 3], bias: Option<Tensor>) -> Tensor {
        let scores = self.e.matmul(q, k, true);
        let scores = bias.map_or(scores, |bias| self.e.add(scores, bias));
        let weights = self.e.unary(NodeKind::XnnSoftmax, scores);
        self.e.matmul(weights, v, false)
    }

    /// `[n * repeats, cached]`: 0 where the query sees the key, else at most [`MASKED`].
    fn causal_bias(&mut self, positions: Tensor, repeats: usize, context: usize, window: Option<usize>) -> Tensor {
        self.once(Shared::CausalBias { positions, repeats, window }, |this| {
            let (queries, end) = (this.float(positions), this.spans[&positions].end);
            let e = &mut this.e;
            let (start, zeros) = (e.method.int(0), e.floats(&vec![0.0; repeats]));
            let keys = e.range(start, end, Element::F32, UpTo(context));
            let queries = e.reshape(queries, &[this.tokens, Fixed(1)]);
            let queries = e.add(queries, zeros);
            let queries = e.reshape(queries, &[UpTo(this.tokens.bound() * repeats), Fixed(1)]);
            let mut lead = e.binary(NodeKind::XnnSubtract, queries, keys);
            if let Some(window) = window {
                let longest = e.floats(&[window as f32 - 1.0]);
                let spare = e.binary(NodeKind::XnnSubtract, longest, lead);
                lead = e.binary(NodeKind::XnnMinimum, lead, spare);
            }
            let ahead = e.with_scalar(NodeKind::XnnMinimum, lead, 0.0);
            e.with_scalar(NodeKind::XnnMultiply, ahead, -MASKED)
        })
    }

    /// `x * cos + swapped(x) * sin`. The first half's angles are negated, which gives `sin` its sign there.
    pub(super) fn rope(&mut self, x: Tensor, positions: Tensor, frequencies: &[f32]) -> Tensor {
        let signed: Vec<f32> =
            frequencies.iter().map(|frequency| -frequency).chain(frequencies.iter().copied()).collect();
        let [cos, sin] = self.rotary(positions, &signed);
        let e = &mut self.e;
        let (shape, half) = (e.shape(x), frequencies.len());
        let heads = e.reshape(x, &[shape[1], Fixed(e.width(x) / (2 * half)), Fixed(2 * half)]);
        let halves = [half, 0].map(|start| e.slice(heads, 2, start, half));
        let swapped = e.concatenate(&halves);
        let (kept, turned) = (e.multiply(heads, cos), e.multiply(swapped, sin));
        let sum = e.add(kept, turned);
        e.reshape(sum, &shape)
    }
}
