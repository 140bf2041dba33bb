//! The two texts of tuning: one to predict on, and one that nothing was fitted to, to measure on.

use std::sync::Arc;

use crate::calibrate::{Feed, read_text};
use crate::error::Result;
use crate::ir::Model;
use crate::ir::eval::Batch;
use crate::math::Matrix;

/// One passage a line. No calibration, test or benchmark uses it.
const HELD_OUT: &str = include_str!("held_out.txt");
/// A decoder gives an answer for each token, and an encoder only for each text.
const DECODER_TOKENS: usize = 2048;
const ENCODER_TOKENS: usize = 4096;

pub struct Texts(Vec<Vec<u32>>);

impl Texts {
    /// Some of the user's calibration text, or of our own.
    pub fn to_predict_on(model: &Model, own: Option<&str>) -> Result<Self> {
        let tokens = if model.generator().is_some() { DECODER_TOKENS } else { ENCODER_TOKENS };
        Ok(Self(read_text(model, own, tokens)?.0))
    }

    pub fn held_out(model: &Model) -> Result<Self> {
        Self::to_predict_on(model, Some(HELD_OUT))
    }

    /// For the last method. A model that sees is shown no image.
    pub fn batch(&self, model: &Model) -> Result<Batch> {
        let features = model.tower().map(|_| Arc::new(Matrix::zeros(0, 1)));
        Feed { features, ..Feed::default() }.batch(model, &self.0, 0)
    }
}
