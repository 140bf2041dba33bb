//! Attention, and what is added to its scores.

use std::ops::Range;

use modelcut_formats::pte::write::Extent::{Fixed, UpTo};

use super::cache::CacheView;
use super::calls::arguments;
use super::delegate::Lowering;
use super::fp16_activations::is_normed;
use super::kind::Kind;
use crate::ir::{Attention, AttentionMask, Node, Value};
use crate::target::executorch::{Shared, Tensor, with_width};

/// Heads take turns if they would have more scores than this at once: 12 MiB, which is about a feed-forward layer's room.
const MOST_SCORES: usize = 3 << 20;

impl Lowering<'_, '_> {
    pub(super) fn attention(&mut self, attention: &Attention, inputs: &[Tensor], value: Value, kind: Kind) -> Tensor {
        let node = &self.graph[value];
        let (three, head_size) = ([inputs[0], inputs[1], inputs[2]], node.ty.width() / attention.heads);
        let mixed = match attention.mask {
            AttentionMask::None => {
                let bias = attention.bias.as_ref().map(|bias| self.distance_bias(bias, inputs[3]));
                self.attend_to_all(three, [attention.heads, head_size], bias)
            }
            AttentionMask::Added => self.attend_to_all(three, [attention.heads, head_size], Some(inputs[3])),
            AttentionMask::Causal { context, window } => {
                let past = CacheView { positions: inputs[3], context, head_size };
                let Some(window) = window else {
                    let mixed = self.attend_to_past(three, past);
                    return self.in_texture(mixed);
                };
                let [k, v] = [1, 2].map(|index| {
                    let is_narrow = self.backend.has_narrow_caches && is_normed(self.graph, node.inputs[index]);
                    self.recent(inputs[index], past, window, is_narrow)
                });
                self.attend_to_recent([inputs[0], k, v], attention, past, window)
            }
        };
        if self.shape(mixed)[0] == Fixed(1) {
            return self.stored_as(kind, mixed);
        } else if self.is_read_by_head(value) {
            return mixed;
        }
        let mixed = self.permute(mixed, [1, 0, 2]);
        self.reshape_as(kind, mixed, &self.shape_of(node))
    }

    /// Returns `[heads, n, size]`.
    fn attend_to_all(&mut self, inputs: [Tensor; 3], [heads, size]: [usize; 2], bias: Option<Tensor>) -> Tensor {
        let [q, k, v] = inputs.map(|x| self.in_texture(x));
        let scale = (size as f32).powf(-0.5);
        let by_head = [(q, false), (k, true), (v, false)].map(|(x, transposed)| self.heads_first(x, heads, transposed));
        let groups = head_groups(heads, self.shape(q)[1].bound() * self.shape(k)[1].bound());
        let mixed: Vec<Tensor> = groups.map(|heads| self.mix_some(heads, by_head, bias, scale)).collect();
        self.concatenate(&mixed, 0)
    }

    /// The backend's attention over a cache takes no mask, so a window takes products of its own.
    /// The query heads that share a key head become extra rows of those. Returns `[key heads, n, _]`.
    fn attend_to_recent(
        &mut self,
        [q, k, v]: [Tensor; 3],
        attention: &Attention,
        past: CacheView,
        window: usize,
    ) -> Tensor {
        let (groups, repeats) = (attention.key_heads, attention.heads / attention.key_heads);
        let bias = self.window_bias(past, window, repeats);
        let q = self.in_texture(q);
        let [q, k, v] =
            [(q, false), (k, true), (v, false)].map(|(x, transposed)| self.heads_first(x, groups, transposed));
        let queries = UpTo(self.shape(past.positions)[0].bound() * repeats);
        let rows = self.reshape(q, &[Fixed(groups), queries, Fixed(past.head_size)]);
        let mixed = self.mix([rows, k, v], Some(bias), (past.head_size as f32).powf(-0.5));
        self.reshape_as(Kind::Texture, mixed, &self.shape(q))
    }

    /// `[1, n, width]` or `[heads, n, size]` to the latter, or `[heads, size, n]`. Several layers may ask for the same.
    fn heads_first(&mut self, x: Tensor, heads: usize, transposed: bool) -> Tensor {
        self.once(Shared::ByHead(x, transposed), |this| match (this.shape(x)[0] == Fixed(heads), transposed) {
            (true, false) => x,
            (true, true) => this.permute(x, [0, 2, 1]),
            _ => {
                let x = this.reshape(x, &[this.shape(x)[1], Fixed(heads), Fixed(this.width(x) / heads)]);
                this.permute(x, if transposed { [1, 2, 0] } else { [1, 0, 2] })
            }
        })
    }

    fn mix_some(&mut self, heads: Range<usize>, by_head: [Tensor; 3], bias: Option<Tensor>, scale: f32) -> Tensor {
        let mut theirs = |x| match self.shape(x)[0].bound() {
            // The heads take their turn together, or all have the same bias.
            count if count == heads.len() || count == 1 => x,
            _ => self.slice(x, 0, heads.clone()),
        };
        let (by_head, bias) = (by_head.map(&mut theirs), bias.map(theirs));
        self.mix(by_head, bias, scale)
    }

    /// The keys come transposed.
    fn mix(&mut self, [q, k, v]: [Tensor; 3], bias: Option<Tensor>, scale: f32) -> Tensor {
        let scores = if let Some(bias) = bias {
            let scores = self.matmul(q, k);
            self.add_scaled(bias, scale, scores)
        } else {
            let (shape, zero) = ([self.shape(q)[0], self.shape(q)[1], self.shape(k)[2]], self.constant(&[0.0]));
            self.like(q, "aten.addmm.default", arguments![zero, q, k, 1.0, scale], &shape)
        };
        let weights = self.like(scores, "aten._softmax.default", arguments![scores, -1, false], &self.shape(scores));
        // A mean of the values fits wherever they do.
        self.like(v, "aten.bmm.default", arguments![weights, v], &with_width(self.shape(weights), self.width(v)))
    }

    pub(super) fn split_heads(&mut self, x: Tensor, heads: usize, node: &Node) -> Tensor {
        let rows = self.reshape(x, &[self.shape(x)[1], Fixed(1), Fixed(node.ty.width())]);
        let split = self.own_columns(rows, heads);
        self.reshape(split, &self.shape_of(node))
    }

    pub(super) fn join_heads(&mut self, x: Tensor, heads: usize, node: &Node) -> Tensor {
        let rows = self.reshape(x, &[self.shape_of(node)[1], Fixed(heads), Fixed(node.ty.width())]);
        let split = self.own_columns(rows, heads);
        let joined = self.reduce("aten.sum.dim_IntList", split, 1);
        self.reshape(joined, &self.shape_of(node))
    }

    /// `[n, heads or 1, width]` to `[n, heads, width]`, with zeros outside each head's columns.
    fn own_columns(&mut self, x: Tensor, heads: usize) -> Tensor {
        let width = self.width(x);
        let own = |head| (0..width).map(move |column| f32::from(column * heads / width == head));
        let ones = self.store.floats(&Vec::from_iter((0..heads).flat_map(own)));
        let ones = self.stored_constant(ones, &[Fixed(heads), Fixed(width)]);
        self.multiply(x, ones)
    }
}

/// Nearly equal runs of heads, each of which has `scores`.
fn head_groups(heads: usize, scores: usize) -> impl Iterator<Item = Range<usize>> {
    let most = (MOST_SCORES / scores).max(1);
    let step = heads.div_ceil(heads.div_ceil(most));
    (0..heads).step_by(step).map(move |first| first..heads.min(first + step))
}
