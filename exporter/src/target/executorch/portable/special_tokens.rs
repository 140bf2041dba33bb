//! Makes one input of all the ways in which callers hand a text to an embedder.
//!
//! Some give the special tokens and some do not; some pad, and some cut a long text without regard to its closing.
//! react-native-executorch 0.9 masks every id of 0, even where that is a part of the text.

use std::iter::repeat_n;

use modelcut_formats::pte::write::Element::{Bool, I64};
use modelcut_formats::pte::write::Extent::{Fixed, UpTo};

use crate::ir::SpecialTokens;
use crate::target::executorch::{Backend, Lowering, Tensor};

/// Equal to no token.
const FILLER: i64 = -1;

impl<B: Backend> Lowering<'_, '_, B> {
    /// See [`crate::ir::Op::WithSpecialTokens`].
    pub fn with_special_tokens(&mut self, ids: Tensor, mask: Tensor, special: &SpecialTokens) -> Tensor {
        let (opening, closing) = (special.opening.len(), special.closing.len());
        let room = special.longest - special.prompt.len() - closing;
        // Our own opening goes before the ids. With filler at both ends, no part that is looked at can be empty.
        let lead: Vec<i64> = repeat_n(FILLER, closing + 1).chain(special.opening.iter().map(|&id| id.into())).collect();
        let parts = [self.id_row(lead.iter().copied()), ids, self.id_row(repeat_n(FILLER, opening + 1))];
        let all = self.joined_as(I64, &parts);
        let parts = [self.id_row(repeat_n(1, lead.len())), mask, self.id_row(repeat_n(0, opening + 1))];
        let mask = self.joined_as(I64, &parts);

        let mut is_text = self.compared("aten::ne.Scalar_out", mask, 0);
        if let Some(padding) = special.padding {
            let is_word = self.compared("aten::ne.Scalar_out", all, padding.into());
            is_text = self.combined("aten::logical_and.out", is_text, is_word, Bool);
        }
        let (given, mut end) = (self.indices([lead.len() as i64]), self.after_last(is_text));
        let is_opened = self.holds(all, given, &special.opening);
        let before_closing = self.shifted(end, -(closing as i64));
        let ends_as_closed = self.holds(all, before_closing, &special.closing);
        let is_closed = self.combined("aten::logical_and.out", is_opened, ends_as_closed, Bool);
        if special.padding != Some(0) {
            let is_zero = self.compared("aten::eq.Scalar_out", all, 0);
            let is_text = self.combined("aten::logical_or.out", is_text, is_zero, Bool);
            end = self.after_last(is_text);
        }

        let ours = self.shifted(given, -(opening as i64));
        let (start, end) = (self.either(is_opened, given, ours), self.either(is_closed, before_closing, end));
        let [one, shortest, longest] = [1, opening, room].map(|value| self.method.int(value as i64));
        let arguments = [self.slot(start), one];
        let length = self.map("aten::sub.out", end, &arguments, I64);
        let length = self.map("aten::clamp.out", length, &[shortest, longest], I64);
        let (start, length) = (self.item(start), self.item(length));
        let end = self.int_sum(start, length);
        let mut parts = if special.prompt.is_empty() {
            vec![self.span(all, [start, end], I64, UpTo(room))]
        } else {
            let words = [self.int_sum(start, shortest), end];
            let prompted = special.opening.iter().chain(&special.prompt).map(|&id| id.into());
            vec![self.id_row(prompted), self.span(all, words, I64, UpTo(room - opening))]
        };
        parts.extend((closing > 0).then(|| self.id_row(special.closing.iter().map(|&id| id.into()))));
        self.joined_as(I64, &parts)
    }

    /// See [`crate::ir::Op::RowsFor`].
    pub fn rows_for(&mut self, x: Tensor, ids: Tensor, opening: Option<u32>) -> Tensor {
        let (mut first, one) = (self.indices([0]), self.indices([1]));
        if let Some(opening) = opening {
            let is_opened = self.holds(ids, first, &[opening]);
            first = self.either(is_opened, first, one);
        }
        let (rows, back) = (self.size(x, 1), self.method.int(-1));
        let (first, count, last) = (self.item(first), self.size(ids, 1), self.int_sum(rows, back));
        let (end, unbounded) = (self.int_sum(first, count), self.method.none());
        let places = self.range(first, end, I64, self.shape(ids)[1]);
        let places = self.map("aten::clamp.out", places, &[unbounded, last], I64);
        self.select(x, places)
    }

    fn id_row(&mut self, ids: impl IntoIterator<Item = i64>) -> Tensor {
        let ids = Vec::from_iter(ids);
        self.integers(&ids, &[Fixed(1), Fixed(ids.len())])
    }

    /// Whether `tokens` are what the row `ids` holds from `place` on.
    fn holds(&mut self, ids: Tensor, place: Tensor, tokens: &[u32]) -> Tensor {
        // True, which is the answer for no tokens.
        let mut holds = self.compared("aten::ge.Scalar_out", place, 0);
        for (step, &token) in (0..).zip(tokens) {
            let place = self.shifted(place, step);
            let arguments = [self.slot(ids), self.method.int(1), self.slot(place)];
            let found = self.call("aten::index_select.out", &arguments, I64, &[Fixed(1), Fixed(1)]);
            let is_equal = self.compared("aten::eq.Scalar_out", found, token.into());
            holds = self.combined("aten::logical_and.out", is_equal, holds, Bool);
        }
        holds
    }

    /// The place after the last flag that is set.
    fn after_last(&mut self, flags: Tensor) -> Tensor {
        let last = self.last_set(flags);
        self.shifted(last, 1)
    }

    fn either(&mut self, condition: Tensor, chosen: Tensor, otherwise: Tensor) -> Tensor {
        let arguments = [chosen, otherwise].map(|x| self.slot(x));
        self.map("aten::where.self_out", condition, &arguments, I64)
    }
}
