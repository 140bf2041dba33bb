//! Attention over a cache that stays on the GPU, and rotary positions. Both work on buffers of `[1, n, heads, size]`.

use modelcut_formats::pte::gpu::Dtype;
use modelcut_formats::pte::write::Element;
use modelcut_formats::pte::write::Extent::{self, Fixed, UpTo};

use super::calls::{NULL, PendingCall, arguments};
use super::delegate::Lowering;
use super::kind::Kind;
use crate::ir::MASKED;
use crate::target::executorch::{Shared, Tensor};

const UPDATE: &str = "update_cache.default";

/// The tokens of one call, and what they may see of those before them.
#[derive(Clone, Copy)]
pub struct CacheView {
    pub positions: Tensor,
    pub context: usize,
    pub head_size: usize,
}

impl Lowering<'_, '_> {
    pub(super) fn attend_to_past(&mut self, inputs: [Tensor; 3], past: CacheView) -> Tensor {
        let start = self.checked_start(past);
        let [q, k, v] = inputs.map(|x| self.by_head(x, past.head_size));
        let shape = self.shape(q);
        // The operator has room for the scores of the longest call over the whole cache, but rounds both lengths up
        // to a multiple of 4 when it runs, and aborts if that is more. A longer cache makes up the difference.
        let longest = shape[1].bound();
        let capacity = (longest.next_multiple_of(4) * past.context.next_multiple_of(4)).div_ceil(longest);
        self.read_caches([k, v], start, capacity, |[keys, values]| {
            // No mask, no dropout, causal, and the usual scale.
            let arguments = arguments![q, keys, values, start, NULL, 0.0, true, NULL];
            PendingCall::new("llama.custom_sdpa.default", arguments, Kind::Buffer, &shape)
        })
    }

    /// Adds `x` to a cache, and returns the rows that any token of this call has in its window, `[1, m, width]`.
    pub(super) fn recent(&mut self, x: Tensor, past: CacheView, window: usize, is_narrow: bool) -> Tensor {
        self.once(Shared::Cached(x, window), |this| {
            let (start, (ends, length)) = (this.checked_start(past), this.span_of_windows(past, window));
            let [first, end] = ends.map(|end| this.taken_as(Kind::Position, end));
            let mut new = this.by_head(x, past.head_size);
            let (mut shape, kind) = (this.shape(new), if is_narrow { Kind::HalfBuffer } else { Kind::Buffer });
            if is_narrow {
                let arguments = arguments![new, NULL, NULL, NULL, NULL, false, NULL];
                new = this.make(PendingCall::new("dim_order_ops._to_dim_order_copy.default", arguments, kind, &shape));
            }
            shape[1] = length;
            let rows = this.read_caches([new], start, past.context, |[cache]| {
                PendingCall::new("aten.slice_copy.Tensor", arguments![cache, 1, first, end, 1], kind, &shape)
            });
            this.in_texture(rows)
        })
    }

    /// `[n * repeats, m]`, for the keys of [`Self::recent`]: 0 where the query sees the key, else at most [`MASKED`].
    pub(super) fn window_bias(&mut self, past: CacheView, window: usize, repeats: usize) -> Tensor {
        self.once(Shared::CausalBias(past.positions, repeats, Some(window)), |this| {
            let ([first, _], length) = this.span_of_windows(past, window);
            let (queries, end) = (this.float(past.positions), this.spans[&past.positions].end);
            let tokens = this.shape(queries)[0];
            let first = this.item(first);
            let (keys, zeros) = (this.range(first, end, Element::F32, length), this.constant(&vec![0.0; repeats]));
            let queries = this.reshape(queries, &[tokens, Fixed(1)]);
            let queries = this.add(queries, zeros);
            let queries = this.reshape(queries, &[UpTo(tokens.bound() * repeats), Fixed(1)]);
            let age = this.add_scaled(queries, -1.0, keys);
            let within = this.clamp(age, 0.0, Some(window as f32 - 1.0));
            let beyond = this.add_scaled(age, -1.0, within);
            let squares = this.multiply(beyond, beyond);
            this.scale(squares, &[MASKED])
        })
    }

    /// The first position in any token's window and the one after the last token, and how many lie between.
    fn span_of_windows(&mut self, past: CacheView, window: usize) -> ([Tensor; 2], Extent) {
        let start = self.checked_start(past);
        let (first, length) = self.window_start(start, window, past.positions);
        let end = self.once(Shared::End, |this| {
            let count = this.size(past.positions, 0);
            this.shifted_by(start, count)
        });
        ([first, end], UpTo(past.context.min(length)))
    }

    /// A shader would write outside the cache without a word, so the CPU first refuses such positions.
    fn checked_start(&mut self, CacheView { positions, context, .. }: CacheView) -> Tensor {
        self.once(Shared::CheckedStart(positions), |this| {
            let zeros = this.store.floats(&vec![0.0; context]);
            this.require_within(positions, zeros, context);
            let start = this.spans[&positions].start.unwrap_or(positions);
            this.taken_as(Kind::Position, start)
        })
    }

    pub(super) fn rope(&mut self, x: Tensor, positions: Tensor, frequencies: &[f32], head: usize) -> Tensor {
        let (rows, size) = (self.shape(x)[1], 2 * frequencies.len());
        let [cos, sin] = self.rotary(positions, &frequencies.repeat(2)).map(|table| {
            self.once(Shared::Rearranged(table), |this| {
                let rows = this.rearranged(table, &[rows, Fixed(size)]);
                this.taken_as(Kind::Buffer, rows)
            })
        });
        // Where the tables are narrower than a head, the operator copies the rest of it.
        let x = self.by_head(x, head);
        // The operator turns queries and keys together. Here `x` is both, and the tables start at its first token.
        self.make(PendingCall {
            operator: "et_vk.apply_rotary_emb_hf.default",
            arguments: arguments![x, x, cos, sin, 0],
            results: vec![(Kind::Buffer, self.shape(x)); 2],
        })
    }

    /// As a buffer, which is what `rope` leaves.
    fn by_head(&mut self, x: Tensor, size: usize) -> Tensor {
        let shape = self.shape(x);
        let width: usize = shape[2..].iter().map(|extent| extent.bound()).product();
        let shape = [Fixed(1), shape[1], Fixed(width / size), Fixed(size)];
        if self.kind(x) == Kind::Buffer {
            return self.reshape(x, &shape);
        }
        self.once(Shared::Rearranged(x), |this| {
            let x = this.stored_as(Kind::Buffer, x);
            this.reshape(x, &shape)
        })
    }

    /// As every other operation takes it: a texture of `[1, n, width]`.
    pub(super) fn in_texture(&mut self, x: Tensor) -> Tensor {
        let (kind @ (Kind::Buffer | Kind::HalfBuffer), &[_, rows, heads, size]) = (self.kind(x), &self.shape(x)[..])
        else {
            return x;
        };
        self.once(Shared::Rearranged(x), |this| {
            let x = this.reshape(x, &[Fixed(1), rows, Fixed(heads.bound() * size.bound())]);
            this.stored_as(if kind == Kind::Buffer { Kind::Texture } else { Kind::Half }, x)
        })
    }

    /// Writes each of `new` to a cache, from row `start` on, and makes the call that reads those caches.
    ///
    /// A cache never leaves its delegate. So calls on the same rows share one, and after a cut there is another.
    fn read_caches<const N: usize>(
        &mut self,
        new: [Tensor; N],
        start: Tensor,
        context: usize,
        read: impl Fn([Tensor; N]) -> PendingCall,
    ) -> Tensor {
        let fresh = new.map(|new| {
            let mut shape = self.shape(new);
            shape[1] = Fixed(context);
            self.held(Kind::Cache(if self.kind(new) == Kind::Buffer { Dtype::F32 } else { Dtype::F16 }), &shape)
        });
        let update = |index: usize| PendingCall {
            operator: UPDATE,
            arguments: arguments![new[index], fresh[index], start],
            results: Vec::new(),
        };
        self.make_room((0..N).map(update).chain([read(fresh)]).map(|call| self.work(&call)).sum());
        let caches = std::array::from_fn(|index| {
            let mut updates = self.open_nodes.iter().filter(|call| call.operator == UPDATE);
            let shared = updates.find(|call| call.arguments[0].tensors() == [new[index]]);
            shared.map(|call| call.arguments[1].tensors()[0]).unwrap_or_else(|| {
                self.emit(update(index));
                fresh[index]
            })
        });
        self.emit(read(caches))[0]
    }
}
