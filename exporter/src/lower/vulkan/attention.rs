//! Attention, its mask and rotary positions.

use modelcut_artifacts::pte::write::Extent::Fixed;

use super::Lowering;
use super::calls::{NULL, Planned, arguments};
use super::delegate::Kind;
use crate::graph::{Attention, Sight};
use crate::lower::emitter::Tensor;
use crate::lower::lowering::{HIDDEN, Shared};

impl Lowering<'_, '_> {
    pub(super) fn attention(
        &mut self,
        attention: &Attention,
        inputs: [Tensor; 3],
        last: Tensor,
        width: usize,
    ) -> Tensor {
        let size = width / attention.heads;
        let mixed = match attention.sight {
            Sight::All | Sight::AllButPadding => self.attend_to_all(inputs, last, size),
            Sight::Past { context, .. } => self.attend_to_past(inputs, last, size, context),
        };
        let mixed = self.e.reshape(mixed, &[Fixed(1), self.tokens, Fixed(width)]);
        self.e.stored_as(Kind::Texture, mixed)
    }

    fn attend_to_all(&mut self, [q, k, v]: [Tensor; 3], mask: Tensor, size: usize) -> Tensor {
        let bias = self.padding_bias(mask);
        let e = &mut self.e;
        let [q, k, v] = [(q, [1, 0, 2]), (k, [1, 2, 0]), (v, [1, 0, 2])].map(|(x, order)| {
            let x = e.reshape(x, &[self.tokens, Fixed(e.width(x) / size), Fixed(size)]);
            e.permute(x, order)
        });
        let scores = e.matmul(q, k);
        let scores = e.add_scaled(bias, (size as f32).powf(-0.5), scores);
        let weights = e.softmax(scores);
        let mixed = e.matmul(weights, v);
        e.permute(mixed, [1, 0, 2])
    }

    /// The caches never leave the GPU, so they and the calls that use them share one delegate.
    fn attend_to_past(&mut self, inputs: [Tensor; 3], positions: Tensor, size: usize, context: usize) -> Tensor {
        let start = self.checked_start(positions, context);
        let [q, k, v] = inputs.map(|x| self.by_head(x, size));
        let e = &mut self.e;
        let [keys, values] =
            [k, v].map(|new| e.held(Kind::Cache, &[Fixed(1), Fixed(context), e.shape(new)[2], Fixed(size)]));
        let update = |new, cache| Planned {
            operator: "update_cache.default",
            arguments: arguments![new, cache, start],
            results: Vec::new(),
        };
        // No mask, no dropout, causal, and the usual scale.
        let arguments = arguments![q, keys, values, start, NULL, 0.0, true, NULL];
        let attend = Planned::new("llama.custom_sdpa.default", arguments, Kind::Buffer, &e.shape(q));
        let calls = [update(k, keys), update(v, values), attend];
        e.make_room(calls.iter().map(|call| e.work(call)).sum());
        let [.., mixed] = calls.map(|call| e.emit(call));
        mixed[0]
    }

    /// A shader would write outside the cache without a word, so the CPU first refuses such positions.
    fn checked_start(&mut self, positions: Tensor, context: usize) -> Tensor {
        self.once(Shared::CheckedStart(positions), |this| {
            this.e.require_below(positions, context);
            let start = this.spans[&positions].start.unwrap_or(positions);
            this.e.taken_as(Kind::Position, start)
        })
    }

    /// As a buffer of `[1, n, heads, size]`, which is what `rope` leaves.
    fn by_head(&mut self, x: Tensor, size: usize) -> Tensor {
        if self.e.kind(x) == Kind::Buffer {
            return x;
        }
        let shape = [Fixed(1), self.tokens, Fixed(self.e.width(x) / size), Fixed(size)];
        let x = self.e.stored_as(Kind::Buffer, x);
        self.e.reshape(x, &shape)
    }

    /// `[1, n]`: 0 for a token, [`HIDDEN`] for padding.
    pub(super) fn padding_bias(&mut self, mask: Tensor) -> Tensor {
        self.once(Shared::PaddingBias(mask), |this| {
            let (mask, hidden) = (this.float(mask), this.e.constant(&[HIDDEN]));
            this.e.add_scaled(hidden, -HIDDEN, mask)
        })
    }

    pub(super) fn rope(&mut self, x: Tensor, positions: Tensor, frequencies: &[f32]) -> Tensor {
        let size = 2 * frequencies.len();
        let [cos, sin] = self.rotary(positions, &frequencies.repeat(2)).map(|table| {
            self.once(Shared::Rearranged(table), |this| {
                let rows = this.e.rearranged(table, &[this.tokens, Fixed(size)]);
                this.e.taken_as(Kind::Buffer, rows)
            })
        });
        let x = self.by_head(x, size);
        // The operator turns queries and keys together. Here `x` is both, and the tables start at its first token.
        self.e.make(Planned {
            operator: "et_vk.apply_rotary_emb_hf.default",
            arguments: arguments![x, x, cos, sin, 0],
            results: vec![(Kind::Buffer, self.e.shape(x)); 2],
        })
    }
}
