//! A decoder takes a whole context in one call, and goes through it a chunk at a time.
//!
//! Callers cannot be left to cut it. Upstream's multimodal runner never does, and its text runner takes a file whose
//! calls are shorter than its context to have no end. Yet memory goes by the most tokens that a node ever meets.

use modelcut_formats::pte::write::Element;
use modelcut_formats::pte::write::Extent::{self, Fixed, UpTo};

use super::lowering::Chunks;
use super::{Backend, Lowering, Tensor};

impl<B: Backend> Lowering<'_, '_, B> {
    /// Does nothing for a method that takes all its tokens at once.
    pub fn begin_chunks(&mut self) {
        let Some(length) = self.graph.chunk.filter(|&chunk| chunk < self.graph.max_tokens()) else { return };
        let [zero, step] = [0, length as i64].map(|value| self.method.int(value));
        // A sum, because the slot keeps what the last call left in it.
        let start = self.int_sum(zero, zero);
        let first_call = self.calls();
        self.chunks = Some(Chunks { first_call, span: [start, self.int_sum(start, step)], is_last: None });
    }

    /// This chunk of the method's tokens, or of their rows.
    pub fn chunk_of(&mut self, input: Tensor, element: Element, length: Extent) -> Tensor {
        let Some(chunks) = self.chunks else { return input };
        let (total, is_last) = (self.size(input, 1), self.method.bool(true));
        self.kernel("executorch_prim::ge.Scalar", vec![chunks.span[1], total, is_last]);
        self.chunks = Some(Chunks { is_last: Some(is_last), ..chunks });
        self.span(input, chunks.span, element, length)
    }

    /// A result that has a row for each token gathers those of every chunk. Of any other, the last counts.
    pub fn of_all_chunks(&mut self, result: Tensor) -> Tensor {
        let (Some(chunks), &[Fixed(1), tokens @ UpTo(_), width]) = (self.chunks, &self.shape(result)[..]) else {
            return result;
        };
        let (rows, count) = (self.rearranged(result, &[tokens, width]), self.size(result, 1));
        let end = self.int_sum(chunks.span[0], count);
        let places = self.range(chunks.span[0], end, Element::I64, tokens);
        self.append_to_cache(rows, places, end, self.graph.max_tokens())
    }

    pub fn end_chunks(&mut self) {
        let Some(Chunks { first_call, span: [start, end], is_last: Some(is_last) }) = self.chunks else { return };
        let zero = self.method.int(0);
        self.kernel("executorch_prim::add.Scalar", vec![end, zero, start]);
        self.repeat(first_call, is_last);
    }
}
