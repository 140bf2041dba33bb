//! Turns texts into the arguments of a model's last method, along with what its tower saw or heard.

use std::sync::Arc;

use modelcut_manifests::export::Interface;

use crate::error::Result;
use crate::eval::{Batch, Run};
use crate::graph::Model;
use crate::math::Matrix;

/// Where an image stands in a text, as after the opening of a user's turn.
const IMAGE_START: usize = 4;
/// Of a longer image, each text gets another stretch, so that there is room for text after it.
const LONGEST_IMAGE: usize = 80;
/// One text in so many holds an image.
const TEXTS_PER_IMAGE: usize = 4;

#[derive(Default)]
pub struct Feed {
    /// The tower's result, if the model has a tower.
    pub sensed: Option<Arc<Matrix>>,
}

impl Feed {
    /// `start` is the position of each text's first token.
    pub fn batch(&self, model: &Model, texts: &[Vec<u32>], start: usize) -> Result<Batch> {
        let batch = Batch::new(texts, start);
        let Some(sensed) = &self.sensed else { return Ok(batch) };
        let Interface::VisionLanguage { image_tokens, .. } = model.interface else {
            return Ok(batch.with(sensed.clone()));
        };
        let image_tokens = image_tokens.min(LONGEST_IMAGE);
        let token_embedding = &model.methods[1];
        let mut rows = Run::new(token_embedding, &batch, None).complete(token_embedding, &model.weights)?;
        let places =
            texts.iter().enumerate().flat_map(|(index, text)| (start..start + text.len()).map(move |at| (index, at)));
        for (row, (text, position)) in rows.iter_rows_mut().zip(places) {
            if text.is_multiple_of(TEXTS_PER_IMAGE) && (IMAGE_START..IMAGE_START + image_tokens).contains(&position) {
                let token = text / TEXTS_PER_IMAGE * image_tokens + position - IMAGE_START;
                row.copy_from_slice(sensed.row(token % sensed.rows()));
            }
        }
        Ok(batch.with(rows))
    }
}
