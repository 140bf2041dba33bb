//! The operations on tokens, positions and tables that run on the CPU for every backend.

use modelcut_formats::pte::write::Element;
use modelcut_formats::pte::write::Extent::{Fixed, UpTo};

use crate::ir::{DistanceBias, Node, Port, Rows, TokenShift, WeightId};
use crate::target::executorch::emitter::{Backend, Tensor};
use crate::target::executorch::lowering::{Lowering, Shared, Span};

impl<B: Backend> Lowering<'_, '_, B> {
    pub fn input(&mut self, port: Port, node: &Node) -> Tensor {
        let (element, shape) = match port {
            Port::Tokens | Port::Mask => (Element::I64, vec![Fixed(1), self.given_tokens]),
            Port::Start => (Element::I64, vec![Fixed(1)]),
            Port::Starts => (Element::I64, vec![self.given_tokens]),
            Port::Image { size, .. } => (Element::F32, [1, 3, size.height, size.width].map(Fixed).to_vec()),
            Port::Samples => (Element::F32, vec![UpTo(node.width)]),
            Port::Rows if node.rows == Rows::TOKENS => {
                (Element::F32, vec![Fixed(1), self.given_tokens, Fixed(node.width)])
            }
            Port::Rows => (Element::F32, self.shape_of(node)),
        };
        let slot = self.e.method.tensor(element, &shape);
        self.e.method.input(slot);
        let input = self.e.outside(&shape, slot);
        let input = if port == Port::Starts { self.e.first(input) } else { input };
        match (&mut self.chunks, port) {
            (None, _) => input,
            (Some(chunks), Port::Start | Port::Starts) => chunks.position(&mut self.e, input),
            (Some(chunks), _) => chunks.of(&mut self.e, input, element),
        }
    }

    pub fn positions(&mut self, tokens: Tensor, start: Option<Tensor>) -> Tensor {
        let (first, count) = (start, self.e.size(tokens, 1));
        let (start, end) = match start.map(|start| self.e.item(start)) {
            Some(start) => (start, self.e.int_sum(start, count)),
            None => (self.e.method.int(0), count),
        };
        let positions = self.e.range(start, end, Element::I64, self.tokens);
        self.spans.insert(positions, Span { start: first, end });
        positions
    }

    pub fn positions_after_padding(&mut self, tokens: Tensor, padding: u32) -> Tensor {
        let e = &mut self.e;
        let real = e.compared("aten::ne.Scalar_out", tokens, padding.into());
        let (counted, real) = (e.counted(real), e.cast(real, Element::I64));
        let skipping = e.combined("aten::mul.out", counted, real, Element::I64);
        e.shifted(skipping, padding.into())
    }

    pub fn embedding(&mut self, table: WeightId, ids: Tensor) -> Tensor {
        let table = self.e.store.place(table);
        self.e.look_up(table, ids)
    }

    /// An auxiliary matrix, as `[1, rows, columns]`.
    pub fn table(&mut self, table: WeightId) -> Tensor {
        let table = self.e.store.place(table);
        let shape = [1, table.rows, table.columns].map(Fixed);
        let slot = self.e.method.constant(Element::F32, &shape, table.data);
        self.e.outside(&shape, slot)
    }

    /// `[1, 1, n]`, by which to sum over the `tokens`.
    pub fn ones(&mut self, tokens: Tensor) -> Tensor {
        self.once(Shared::Ones, |this| {
            let (e, shape) = (&mut this.e, [Fixed(1), Fixed(1), this.tokens]);
            let sizes = [e.method.int(1), e.method.int(1), e.size(tokens, 1)];
            let sizes = e.method.int_list(&sizes);
            e.call("aten::ones.out", &[sizes], Element::F32, &shape)
        })
    }

    /// `[heads, n, n]`, for as many tokens as there are `ids`.
    ///
    /// Each row is a window on the same values, a step further back than the row before it.
    pub fn distance_bias(&mut self, bias: &DistanceBias, ids: Tensor) -> Tensor {
        self.once(Shared::DistanceBias, |this| {
            let (e, tokens, heads, distances) = (&mut this.e, this.tokens, Fixed(bias.heads()), 2 * bias.reach + 1);
            let values = e.floats_shaped(&bias.values, &[heads, Fixed(distances)]);
            let (count, zero) = (e.size(ids, 1), e.method.int(0));
            let windows = e.windows(values, count, 1, &[heads, UpTo(distances), tokens]);
            let queries = e.range(zero, count, Element::I64, tokens);
            let (reach, one) = (e.method.int(bias.reach as i64), e.method.int(1));
            let starts = e.map("aten::rsub.Scalar_out", queries, &[reach, one], Element::I64);
            e.select(windows, starts)
        })
    }

    /// The cache starts with `reach` rows of zeros, and keeps every token, so that a caller may go back to any.
    pub fn token_shift(
        &mut self,
        x: Tensor,
        positions: Tensor,
        TokenShift { steps, reach, context }: TokenShift,
    ) -> Tensor {
        let (tokens, width) = (self.tokens, self.e.width(x));
        let cache = self.once(Shared::Cached(x, 0), |this| {
            let (places, e) = (this.e.shifted(positions, reach as i64), &mut this.e);
            let slot = e.method.state(Element::F32, &[Fixed(reach + context), Fixed(width)]);
            let (zeros, first) =
                (e.floats_shaped(&vec![0.0; reach * width], &[Fixed(reach), Fixed(width)]), e.indices(0..reach as i64));
            let rows = e.rearranged(x, &[tokens, Fixed(width)]);
            e.put(slot, first, zeros);
            e.put(slot, places, rows);
            e.outside(&[Fixed(reach + context), Fixed(width)], slot)
        });
        let (places, e) = (self.e.shifted(positions, (reach - steps) as i64), &mut self.e);
        let arguments = [e.slot(cache), e.method.int(0), e.slot(places)];
        let rows = e.call("aten::index_select.out", &arguments, Element::F32, &[tokens, Fixed(width)]);
        e.rearranged(rows, &[Fixed(1), tokens, Fixed(width)])
    }

    pub fn append(&mut self, x: Tensor, columns: &[f32]) -> Tensor {
        let (e, width) = (&mut self.e, Fixed(columns.len()));
        let (row, first) =
            (e.floats_shaped(columns, &[Fixed(1), Fixed(1), width]), e.indices(vec![0; e.shape(x)[1].bound()]));
        let rows = e.select(row, first);
        e.joined(&[x, rows])
    }

    pub fn end_row(&mut self, x: Tensor, tokens: Tensor, token: u32) -> Tensor {
        let e = &mut self.e;
        let ends = e.compared("aten::eq.Scalar_out", tokens, token.into());
        let (ends_so_far, ends) = (e.counted(ends), e.cast(ends, Element::I64));
        let none_before = e.combined("aten::eq.Tensor_out", ends_so_far, ends, Element::Bool);
        let index = e.last_set(none_before);
        let row = e.select(x, index);
        e.rearranged(row, &[Fixed(1), Fixed(e.width(x))])
    }

    /// The cosines and sines of each position times each frequency, `[n, 1, frequencies]`.
    /// The CPU's stay accurate for angles in the thousands.
    pub fn rotary(&mut self, positions: Tensor, frequencies: &[f32]) -> [Tensor; 2] {
        ["aten::cos.out", "aten::sin.out"].map(|function| {
            self.once(Shared::Rotary(function, positions, bytemuck::cast_slice(frequencies).to_vec()), |this| {
                let (positions, frequencies) = (this.float(positions), this.e.floats(frequencies));
                let angles = this.e.outer_product(positions, frequencies);
                this.e.map(function, angles, &[], Element::F32)
            })
        })
    }
}
