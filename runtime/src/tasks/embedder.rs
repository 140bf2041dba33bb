//! Calls a text embedder: `forward(i64[1,L] ids, i64[1,L] mask) -> f32[1,D]`.

use std::iter::repeat_n;

use crate::{Failure, Output, Session, Tensor};

pub struct Embedder {
    pub session: Session,
}

/// The two inputs of one call.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Rows {
    pub ids: Vec<u32>,
    pub mask: Vec<bool>,
}

impl Rows {
    pub fn unpadded(ids: Vec<u32>) -> Self {
        Self { mask: vec![true; ids.len()], ids }
    }
}

impl Embedder {
    pub fn new(session: Session) -> Self {
        Self { session }
    }

    pub fn embed(&mut self, tokens: &[u32]) -> Result<Output<Vec<f32>>, Failure> {
        self.embed_padded(tokens, 0, 0)
    }

    /// Appends `padding` copies of `pad_token`, and masks them out.
    pub fn embed_padded(
        &mut self,
        tokens: &[u32],
        pad_token: u32,
        padding: usize,
    ) -> Result<Output<Vec<f32>>, Failure> {
        let ids = tokens.iter().copied().chain(repeat_n(pad_token, padding)).collect();
        self.call(&Rows { ids, mask: repeat_n(true, tokens.len()).chain(repeat_n(false, padding)).collect() })
    }

    pub fn call(&mut self, Rows { ids, mask }: &Rows) -> Result<Output<Vec<f32>>, Failure> {
        let inputs = [Tensor::row(ids.iter().copied()), Tensor::row(mask.iter().map(|&is_read| is_read.into()))];
        self.session.call("forward", &inputs)?.into_row()
    }
}

/// The cosine of the angle between two embeddings; zero if either is.
pub fn cosine(a: &[f32], b: &[f32]) -> f64 {
    dot(a, b) / (length(a) * length(b))
}

/// An embedding's Euclidean length, kept above zero so that it can divide.
pub fn length(vector: &[f32]) -> f64 {
    dot(vector, vector).sqrt().max(f32::MIN_POSITIVE.into())
}

fn dot(a: &[f32], b: &[f32]) -> f64 {
    a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum()
}
