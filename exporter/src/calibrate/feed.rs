//! Turns texts into the arguments of a model's last method, along with what its tower saw or heard.

use std::ops::Range;
use std::sync::Arc;

use super::samples;
use crate::error::Result;
use crate::ir::Model;
use crate::ir::eval::{Batch, Run};
use crate::math::Matrix;

#[derive(Default)]
pub struct Feed {
    /// The tower's result, if the model has a tower.
    pub features: Option<Arc<Matrix>>,
    /// How many of the first texts hold an image, and at which positions.
    pub with_image: usize,
    pub image: Range<usize>,
}

impl Feed {
    /// `start` is the position of each text's first token.
    pub fn batch(&self, model: &Model, texts: &[Vec<u32>], start: usize) -> Result<Batch> {
        if let ([graph], true) = (&model.methods[..], model.is_general()) {
            return Ok(Batch::of(texts.iter().filter_map(|text| samples::of_text(graph, text))));
        }
        let batch = Batch::new(texts, start);
        let Some(features) = &self.features else { return Ok(batch) };
        if model.takes_sound() {
            return Ok(batch.with(features.clone()));
        }
        let token_embedding = &model.methods[1];
        let mut rows = Run::new(token_embedding, &batch, None).complete(token_embedding, &model.weights)?;
        let places =
            texts.iter().enumerate().flat_map(|(index, text)| (start..start + text.len()).map(move |at| (index, at)));
        for (row, (text, position)) in rows.iter_rows_mut().zip(places) {
            if text < self.with_image && self.image.contains(&position) {
                let token = text * self.image.len() + position - self.image.start;
                row.copy_from_slice(features.row(token % features.rows()));
            }
        }
        Ok(batch.with(rows))
    }
}
