//! What each family of decoders provides.

use candle_core::{Result, Tensor};

use crate::blocks::{Block, RmsNorm};
use crate::rope::Rope;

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

/// Blocks under one RoPE, and the norm after them.
pub struct Stack(pub Vec<Block>, pub RmsNorm, pub Rope);

impl Network for Stack {
    fn apply(&mut self, x: Tensor, tokens: &[Option<u32>], start: usize) -> Result<Tensor> {
        let Self(blocks, norm, rope) = self;
        let head_size = blocks.iter().find_map(|block| block.head_size).unwrap_or(2);
        let place = |window| rope.causal(start..start + tokens.len(), head_size, window);
        let (full, sliding) = (place(None)?, place(blocks.iter().find_map(|block| block.window))?);
        let apply = |x, block: &mut Block| block.apply(&x, if block.window.is_some() { &sliding } else { &full });
        norm.apply(&blocks.iter_mut().try_fold(x, apply)?)
    }
}
