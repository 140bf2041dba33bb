//! The operations on tokens, positions and tables that run on the CPU for every backend.

use modelcut_formats::pte::write::Element;
use modelcut_formats::pte::write::Extent::{Fixed, UpTo};

use crate::ir::{DistanceBias, Port, TensorType, TokenShift};
use crate::target::executorch::backend::{element, extents};
use crate::target::executorch::lowering::Span;
use crate::target::executorch::{Backend, Lowering, Shared, Tensor};

impl<B: Backend> Lowering<'_, '_, B> {
    pub fn input(&mut self, port: Port, ty: &TensorType) -> Tensor {
        let (element, shape) = (element(ty.dtype), extents(&ty.shape, None));
        // Rows are large. Only a chunk at a time is read of them, which may as well be from the caller's own memory.
        let slot = match port == Port::Rows && self.chunks.is_some() {
            true => self.method.borrowed(element, &shape),
            false => self.method.tensor(element, &shape),
        };
        self.method.input(slot);
        let input = self.outside(&shape, slot);
        let input = if port == Port::Starts { self.first(input) } else { input };
        match (self.chunks, port) {
            (None, _) => input,
            // The position of this chunk's first token.
            (Some(chunks), Port::Start | Port::Starts) => self.shifted_by(input, chunks.span[0]),
            (Some(_), _) => self.chunk_of(input, element, extents(&ty.shape, self.graph.chunk)[1]),
        }
    }

    pub fn positions(&mut self, tokens: Tensor, start: Option<Tensor>) -> Tensor {
        let (first, count) = (start, self.size(tokens, 1));
        let (start, end) = match start.map(|start| self.item(start)) {
            Some(start) => (start, self.int_sum(start, count)),
            None => (self.method.int(0), count),
        };
        let positions = self.range(start, end, Element::I64, self.shape(tokens)[1]);
        self.spans.insert(positions, Span { start: first, end });
        positions
    }

    /// The first position that a call at `start` sees through a window, and the most that it sees.
    pub fn window_start(&mut self, start: Tensor, window: usize, positions: Tensor) -> (Tensor, usize) {
        let first = self.once(Shared::WindowStart(window), |this| {
            let (first, bounds) = (this.shifted(start, 1 - window as i64), [this.method.int(0), this.method.none()]);
            this.map("aten::clamp.out", first, &bounds, Element::I64)
        });
        (first, window - 1 + self.shape(positions)[0].bound())
    }

    /// `[1, 1, n]`, by which to sum over the `tokens`.
    pub fn ones(&mut self, tokens: Tensor) -> Tensor {
        self.once(Shared::Ones, |this| {
            let shape = [Fixed(1), Fixed(1), this.shape(tokens)[1]];
            let sizes = [this.method.int(1), this.method.int(1), this.size(tokens, 1)];
            let sizes = this.method.int_list(&sizes);
            this.call("aten::ones.out", &[sizes], Element::F32, &shape)
        })
    }

    /// `[heads, n, n]`, for as many tokens as there are `ids`.
    ///
    /// Each row is a window on the same values, a step further back than the row before it.
    pub fn distance_bias(&mut self, bias: &DistanceBias, ids: Tensor) -> Tensor {
        self.once(Shared::DistanceBias, |this| {
            let tokens = this.shape(ids)[1];
            let (heads, distances) = (Fixed(bias.heads()), 2 * bias.reach + 1);
            let values = this.floats_shaped(&bias.values, &[heads, Fixed(distances)]);
            let (count, zero) = (this.size(ids, 1), this.method.int(0));
            let windows = this.windows(values, count, 1, &[heads, UpTo(distances), tokens]);
            let queries = this.range(zero, count, Element::I64, tokens);
            let (reach, one) = (this.method.int(bias.reach as i64), this.method.int(1));
            let starts = this.map("aten::rsub.Scalar_out", queries, &[reach, one], Element::I64);
            this.select(windows, starts)
        })
    }

    /// The cache starts with `reach` rows of zeros, and keeps every token, so that a caller may go back to any.
    pub fn token_shift(&mut self, x: Tensor, positions: Tensor, shift: TokenShift) -> Tensor {
        let TokenShift { steps, reach, context } = shift;
        let (tokens, width) = (self.shape(x)[1], self.width(x));
        let cache = self.once(Shared::Cached(x, 0), |this| {
            let places = this.shifted(positions, reach as i64);
            let slot = this.method.state(Element::F32, &[Fixed(reach + context), Fixed(width)]);
            let (zeros, first) = (
                this.floats_shaped(&vec![0.0; reach * width], &[Fixed(reach), Fixed(width)]),
                this.indices(0..reach as i64),
            );
            let rows = this.rearranged(x, &[tokens, Fixed(width)]);
            this.put(slot, first, zeros);
            this.put(slot, places, rows);
            this.outside(&[Fixed(reach + context), Fixed(width)], slot)
        });
        let places = self.shifted(positions, (reach - steps) as i64);
        let arguments = [self.slot(cache), self.method.int(0), self.slot(places)];
        let rows = self.call("aten::index_select.out", &arguments, Element::F32, &[tokens, Fixed(width)]);
        self.rearranged(rows, &[Fixed(1), tokens, Fixed(width)])
    }

    /// The cosines and sines of each position times each frequency, `[n, 1, frequencies]`.
    /// The CPU's stay accurate for angles in the thousands.
    pub fn rotary(&mut self, positions: Tensor, frequencies: &[f32]) -> [Tensor; 2] {
        ["aten::cos.out", "aten::sin.out"].map(|function| {
            self.once(Shared::Rotary(function, positions, bytemuck::cast_slice(frequencies).to_vec()), |this| {
                let (positions, frequencies) = (this.float(positions), this.floats(frequencies));
                let column = this.rearranged(positions, &[this.shape(positions)[0], Fixed(1), Fixed(1)]);
                let angles = this.combined("aten::mul.out", column, frequencies, Element::F32);
                this.map(function, angles, &[], Element::F32)
            })
        })
    }

    pub fn positions_after_padding(&mut self, tokens: Tensor, padding: u32) -> Tensor {
        let real = self.compared("aten::ne.Scalar_out", tokens, padding.into());
        let (counted, real) = (self.counted(real), self.cast(real, Element::I64));
        let skipping = self.combined("aten::mul.out", counted, real, Element::I64);
        self.shifted(skipping, padding.into())
    }

    pub fn append(&mut self, x: Tensor, columns: &[f32]) -> Tensor {
        let width = Fixed(columns.len());
        let (row, first) = (
            self.floats_shaped(columns, &[Fixed(1), Fixed(1), width]),
            self.indices(vec![0; self.shape(x)[1].bound()]),
        );
        let rows = self.select(row, first);
        self.joined(&[x, rows])
    }

    pub fn end_row(&mut self, x: Tensor, tokens: Tensor, token: u32) -> Tensor {
        let ends = self.compared("aten::eq.Scalar_out", tokens, token.into());
        let (ends_so_far, ends) = (self.counted(ends), self.cast(ends, Element::I64));
        let none_before = self.combined("aten::eq.Tensor_out", ends_so_far, ends, Element::Bool);
        let index = self.last_set(none_before);
        let row = self.select(x, index);
        self.rearranged(row, &[Fixed(1), Fixed(self.width(x))])
    }
}
