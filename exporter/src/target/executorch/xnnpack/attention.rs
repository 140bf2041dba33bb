//! Attention, its masks and rotary positions.

use modelcut_formats::pte::write::Extent::{self, Fixed, UpTo};
use modelcut_formats::pte::write::{Element, Slot};
use modelcut_formats::tables::xnnpack::NodeKind;

use super::values::{Kind, Lowering, Xnnpack};
use crate::ir::{Attention, AttentionMask, MASKED, Node};
use crate::target::executorch::lowering::Span;
use crate::target::executorch::{Backend, Shared, Tensor, with_width};

/// The tokens of one call, and what they may see of those before them.
#[derive(Clone, Copy)]
struct Past {
    positions: Tensor,
    context: usize,
    window: Option<usize>,
}

/// Beyond so many scores, heads take turns. That costs more nodes, and keeps the scores small and near the core.
const MOST_SCORES: usize = 4 << 20;

impl Lowering<'_, '_> {
    pub(super) fn attention(&mut self, attention: &Attention, inputs: &[Tensor], node: &Node) -> Tensor {
        let (k, v, rest) = (inputs[1], inputs[2], &inputs[3..]);
        let head_size = self.width(inputs[0]) / attention.heads;
        let q = self.with_scalar(NodeKind::XnnMultiply, inputs[0], (head_size as f32).powf(-0.5));
        match attention.mask {
            AttentionMask::None => {
                let bias = attention.bias.as_ref().map(|bias| self.distance_bias(bias, rest[0]));
                self.attend_to_all(attention.heads, [q, k, v], bias)
            }
            AttentionMask::Added => self.attend_to_all(attention.heads, [q, k, v], Some(rest[0])),
            AttentionMask::Causal { context, window } => {
                let (past, heads) = (Past { positions: rest[0], context, window }, attention.key_heads);
                let kept = [1, 2].map(|at| (inputs[at], self.backend.halves.contains(&node.inputs[at])));
                let cached = self.cached(kept, heads, past);
                let bias = self.causal_bias(past, attention.heads / heads);
                self.attend_to_past(q, cached, bias)
            }
        }
    }

    fn attend_to_all(&mut self, heads: usize, inputs: [Tensor; 3], bias: Option<Tensor>) -> Tensor {
        let (shape, size) = (self.shape(inputs[0]), self.width(inputs[0]) / heads);
        if heads == 1 || heads * shape[1].bound() * self.shape(inputs[1])[1].bound() > MOST_SCORES {
            let attend = |head: usize| {
                let own = inputs.map(|x| self.slice(x, 2, head * size, size));
                let bias = bias.map(|bias| self.slice(bias, 0, head, 1));
                self.mix(own, bias)
            };
            let heads = Vec::from_iter((0..heads).map(attend));
            return self.concatenate(&heads);
        }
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

    /// For each head, the keys and values that any token of this call sees. With each of the `pair` comes whether it
    /// is kept as fp16.
    fn cached(&mut self, pair: [(Tensor, bool); 2], heads: usize, past: Past) -> Vec<[Tensor; 2]> {
        let (end, size) = (self.spans[&past.positions].end, self.width(pair[0].0) / heads);
        if self.made(&Shared::Cached(pair[0].0, 0)).is_none() {
            // All are cut first, so that writing them ends only one delegate.
            let new = pair.map(|(x, is_half)| {
                let rows = self.reshape(x, &self.shape(x)[1..]);
                let rows = if is_half { self.unary_to(Kind::Half, NodeKind::XnnConvert, rows) } else { rows };
                Vec::from_iter((0..heads).map(|head| (x, head, self.slice(rows, 1, head * size, size))))
            });
            for (x, head, rows) in new.concat() {
                self.once(Shared::Cached(x, head), |this| {
                    this.append_to_cache(rows, past.positions, end, past.context)
                });
            }
        }
        let made = |x, head| self.made(&Shared::Cached(x, head));
        let caches =
            Vec::from_iter((0..heads).filter_map(|head| Some([made(pair[0].0, head)?, made(pair[1].0, head)?])));
        caches.into_iter().map(|pair| pair.map(|cache| self.within_window(cache, past))).collect()
    }

    /// The cache itself keeps every token, so that a caller may go back to any.
    fn within_window(&mut self, cache: Tensor, past: Past) -> Tensor {
        let Some(window) = past.window else { return cache };
        self.once(Shared::Cached(cache, window), |this| {
            let ((ends, length), kind) = (this.seen(past), this.kind(cache));
            let rows = this.span(cache, ends, Xnnpack::element(kind), length);
            this.taken_as(kind, rows)
        })
    }

    /// The first position that any token sees and the one after the last token, and how many lie between.
    fn seen(&mut self, Past { positions, context, window }: Past) -> ([Slot; 2], Extent) {
        let Span { start, end } = self.spans[&positions];
        let Some((window, start)) = window.zip(start) else { return ([self.method.int(0), end], UpTo(context)) };
        let (first, length) = self.window_start(start, window, positions);
        ([self.item(first), end], UpTo(context.min(length)))
    }

    fn mix(&mut self, [q, k, v]: [Tensor; 3], bias: Option<Tensor>) -> Tensor {
        // Each is widened just before its product, so that the core still has it at hand.
        let k = self.widened(k);
        let scores = self.matmul(q, k, true);
        let scores = bias.map_or(scores, |bias| self.add(scores, bias));
        let weights = self.unary(NodeKind::XnnSoftmax, scores);
        let v = self.widened(v);
        self.matmul(weights, v, false)
    }

    fn widened(&mut self, x: Tensor) -> Tensor {
        let widen = |this: &mut Self| this.unary(NodeKind::XnnConvert, x);
        if matches!(self.kind(x), Kind::Half) { self.once_in_delegate(Shared::Float(x), widen) } else { x }
    }

    /// `[n * repeats, cached]`: 0 where the query sees the key, else at most [`MASKED`].
    fn causal_bias(&mut self, past @ Past { positions, window, .. }: Past, repeats: usize) -> Tensor {
        self.once(Shared::CausalBias(positions, repeats, window), |this| {
            let (queries, ([first, end], length)) = (this.float(positions), this.seen(past));
            let (tokens, zeros) = (this.shape(positions)[0], this.floats(&vec![0.0; repeats]));
            let keys = this.range(first, end, Element::F32, length);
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
