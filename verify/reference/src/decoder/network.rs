//! What each family of decoders provides.

use candle_core::{Result, Tensor};

/// What lies between a decoder's word table and its output projection.
pub trait Network {
    /// The last hidden states, normalized, of the embeddings `x` from position `start` on. A row of an image has no token.
    fn apply(&mut self, x: Tensor, tokens: &[Option<u32>], start: usize) -> Result<Tensor>;

    /// Shows all the tokens of a read, before they are applied a chunk at a time.
    fn foresee(&mut self, _tokens: &[Option<u32>], _start: usize) {}

    /// What the word table's rows are multiplied by.
    fn word_scale(&self) -> f64 {
        1.0
    }

    /// Logits are squeezed to lie within this.
    fn soft_cap(&self) -> Option<f64> {
        None
    }
}
