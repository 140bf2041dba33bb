//! Attention, its masks and rotary positions.

use modelcut_formats::pte::tables::xnnpack::NodeKind;
use modelcut_formats::pte::write::Element;
use modelcut_formats::pte::write::Extent::{Fixed, UpTo};

use super::values::Lowering;
use crate::ir::{Attention, AttentionMask, MASKED, Node};
use crate::target::executorch::{Shared, Tensor, with_width};

impl Lowering<'_, '_> {
    pub(super) fn attention(&mut self, attention: &Attention, [q, k, v]: [Tensor; 3], rest: &[Tensor]) -> Tensor {
        let head_size = self.width(q) / attention.heads;
        let q = self.with_scalar(NodeKind::XnnMultiply, q, (head_size as f32).powf(-0.5));
        match attention.mask {
            AttentionMask::None => {
                let bias = attention.bias.as_ref().map(|bias| self.distance_bias(bias, rest[0]));
                self.attend_to_all(attention.heads, [q, k, v], bias)
            }
            AttentionMask::Added => self.attend_to_all(attention.heads, [q, k, v], Some(rest[0])),
            AttentionMask::Causal { context, window } => {
                let (positions, repeats) = (rest[0], attention.heads / attention.key_heads);
                let cached = self.cached([k, v], attention.key_heads, positions, context);
                let bias = self.causal_bias(positions, repeats, context, window);
                self.attend_to_past(q, cached, bias)
            }
        }
    }

    fn attend_to_all(&mut self, heads: usize, inputs: [Tensor; 3], bias: Option<Tensor>) -> Tensor {
        if heads == 1 {
            return self.mix(inputs, bias);
        }
        let (shape, size) = (self.shape(inputs[0]), self.width(inputs[0]) / heads);
        let by_head = inputs.map(|x| {
            let x = self.reshape(x, &[self.shape(x)[1], Fixed(heads), Fixed(size)]);
            self.transpose(x, &[1, 0, 2])
        });
        let mixed = self.mix(by_head, bias);
        let mixed = self.transpose(mixed, &[1, 0, 2]);
        self.reshape(mixed, &shape)
    }

    pub(super) fn split_heads(&mut self, x: Tensor, heads: usize, node: &Node) -> Tensor {
        let width = self.width(x);
        let own: Vec<f32> = (0..heads * width).map(|i| f32::from(i % width * heads / width == i / width)).collect();
        let own = self.floats_shaped(&own, &[Fixed(heads), Fixed(width)]);
        let rows = self.reshape(x, &[self.shape(x)[1], Fixed(1), Fixed(width)]);
        let split = self.multiply(rows, own);
        self.reshape(split, &self.shape_of(node))
    }

    pub(super) fn join_heads(&mut self, x: Tensor, heads: usize, node: &Node) -> Tensor {
        let (width, size) = (self.width(x), self.width(x) / heads);
        let rows = self.reshape(x, &with_width(self.shape_of(node), heads * width));
        let own: Vec<Tensor> = (0..heads).map(|head| self.slice(rows, 2, head * (width + size), size)).collect();
        self.concatenate(&own)
    }

    /// Each key head has caches of its own, so that what is cached is never transposed or repeated.
    /// The query heads that share it become extra rows of one product.
    fn attend_to_past(&mut self, q: Tensor, cached: Vec<[Tensor; 2]>, bias: Tensor) -> Tensor {
        let (tokens, size) = (self.shape(q)[1], self.width(cached[0][0]));
        let repeats = self.width(q) / cached.len() / size;
        let attend = |(head, [k, v]): (usize, [Tensor; 2])| {
            let q = self.slice(q, 2, head * repeats * size, repeats * size);
            let q = self.reshape(q, &[Fixed(1), UpTo(tokens.bound() * repeats), Fixed(size)]);
            let mixed = self.mix([q, k, v], Some(bias));
            self.reshape(mixed, &[Fixed(1), tokens, Fixed(repeats * size)])
        };
        let heads: Vec<Tensor> = cached.into_iter().enumerate().map(attend).collect();
        self.concatenate(&heads)
    }

    /// For each head, its keys and values up to the last of `positions`.
    fn cached(&mut self, pair: [Tensor; 2], heads: usize, positions: Tensor, context: usize) -> Vec<[Tensor; 2]> {
        let (end, size) = (self.spans[&positions].end, self.width(pair[0]) / heads);
        if self.made(&Shared::Cached(pair[0], 0)).is_none() {
            // All are cut first, so that writing them ends only one delegate.
            let rows = pair.map(|x| self.reshape(x, &self.shape(x)[1..]));
            let new: Vec<_> = (0..heads).map(|head| rows.map(|x| self.slice(x, 1, head * size, size))).collect();
            for (head, new) in new.into_iter().enumerate() {
                for (x, rows) in pair.into_iter().zip(new) {
                    self.once(Shared::Cached(x, head), |this| this.append_to_cache(rows, positions, end, context));
                }
            }
        }
        let made = |x, head| self.made(&Shared::Cached(x, head));
        (0..heads).filter_map(|head| Some([made(pair[0], head)?, made(pair[1], head)?])).collect()
    }

    fn mix(&mut self, [q, k, v]: [Tensor; 3], bias: Option<Tensor>) -> Tensor {
        let scores = self.matmul(q, k, true);
        let scores = bias.map_or(scores, |bias| self.add(scores, bias));
        let weights = self.unary(NodeKind::XnnSoftmax, scores);
        self.matmul(weights, v, false)
    }

    /// `[n * repeats, cached]`: 0 where the query sees the key, else at most [`MASKED`].
    fn causal_bias(&mut self, positions: Tensor, repeats: usize, context: usize, window: Option<usize>) -> Tensor {
        self.once(Shared::CausalBias(positions, repeats, window), |this| {
            let (queries, end) = (this.float(positions), this.spans[&positions].end);
            let tokens = this.shape(positions)[0];
            let (start, zeros) = (this.method.int(0), this.floats(&vec![0.0; repeats]));
            let keys = this.range(start, end, Element::F32, UpTo(context));
            let queries = this.reshape(queries, &[tokens, Fixed(1)]);
            let queries = this.add(queries, zeros);
            let queries = this.reshape(queries, &[UpTo(tokens.bound() * repeats), Fixed(1)]);
            let mut lead = this.binary(NodeKind::XnnSubtract, queries, keys);
            if let Some(window) = window {
                let longest = this.floats(&[window as f32 - 1.0]);
                let spare = this.binary(NodeKind::XnnSubtract, longest, lead);
                lead = this.binary(NodeKind::XnnMinimum, lead, spare);
            }
            let ahead = this.with_scalar(NodeKind::XnnMinimum, lead, 0.0);
            this.with_scalar(NodeKind::XnnMultiply, ahead, -MASKED)
        })
    }

    /// `x * cos + swapped(x) * sin`. The first half's angles are negated, which gives `sin` its sign there.
    pub(super) fn rope(&mut self, x: Tensor, positions: Tensor, frequencies: &[f32], head: usize) -> Tensor {
        let mut signed: Vec<f32> =
            frequencies.iter().map(|frequency| -frequency).chain(frequencies.iter().copied()).collect();
        // The rest of a head turns by no angle.
        signed.resize(head, 0.0);
        let [cos, sin] = self.rotary(positions, &signed);
        let (shape, half) = (self.shape(x), frequencies.len());
        let heads = self.reshape(x, &[shape[1], Fixed(self.width(x) / head), Fixed(head)]);
        let runs = [half..2 * half, 0..half, 2 * half..head].into_iter().filter(|run| !run.is_empty());
        let runs = Vec::from_iter(runs.map(|run| self.slice(heads, 2, run.start, run.len())));
        let swapped = self.concatenate(&runs);
        let (kept, turned) = (self.multiply(heads, cos), self.multiply(swapped, sin));
        let sum = self.add(kept, turned);
        self.reshape(sum, &shape)
    }
}
