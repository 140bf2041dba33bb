//! A decoder takes a whole context in one call, and goes through it a chunk at a time.
//!
//! Callers cannot be left to cut it. Upstream's multimodal runner never does, and its text runner takes a file whose
//! calls are shorter than its context to have no end. Yet memory goes by the most tokens that a node ever meets.

use modelcut_formats::pte::write::Extent::UpTo;
use modelcut_formats::pte::write::{Element, Slot};

use super::emitter::{Backend, Emitter, Tensor};

/// A loop around all the calls of a method.
pub struct Chunks {
    length: usize,
    first_call: usize,
    /// The chunk's first token, and the one after its last, as places in the input.
    span: [Slot; 2],
    /// Whether the chunk is the last.
    is_last: Option<Slot>,
}

impl Chunks {
    pub fn begin<B: Backend>(e: &mut Emitter<B>, length: usize) -> Self {
        let [zero, step] = [0, length as i64].map(|value| e.method.int(value));
        // A sum, because the slot keeps what the last call left in it.
        let start = e.int_sum(zero, zero);
        let first_call = e.calls();
        Self { length, first_call, span: [start, e.int_sum(start, step)], is_last: None }
    }

    /// This chunk of the method's tokens, or of their rows.
    pub fn of<B: Backend>(&mut self, e: &mut Emitter<B>, input: Tensor, element: Element) -> Tensor {
        let (total, is_last) = (e.size(input, 1), e.method.bool(true));
        e.kernel("executorch_prim::ge.Scalar", vec![self.span[1], total, is_last]);
        self.is_last = Some(is_last);
        e.span(input, self.span, element, UpTo(self.length))
    }

    /// The position of this chunk's first token, from that of the input's.
    pub fn position<B: Backend>(&self, e: &mut Emitter<B>, start: Tensor) -> Tensor {
        e.shifted_by(start, self.span[0])
    }

    pub fn end<B: Backend>(self, e: &mut Emitter<B>) {
        let ([start, end], zero) = (self.span, e.method.int(0));
        e.kernel("executorch_prim::add.Scalar", vec![end, zero, start]);
        self.is_last.into_iter().for_each(|is_last| e.repeat(self.first_call, is_last));
    }
}
