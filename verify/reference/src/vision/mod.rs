//! Vision-language models: a decoder, and a tower that turns an image into some of its input. Each tower has a file.

mod gemma;
mod idefics3;
mod lfm2;
mod qwen35;

use std::path::{Path, PathBuf};

use candle_core::Tensor;
use modelcut_io::Error;
use modelcut_media::Image;
use modelcut_runtime::{LanguageModel, Viewer};

use super::decoder::Decoder;
use super::pixels::{CENTRED, OPENAI_CLIP, Pixels};
use super::weights::Weights;
use super::{Result, failed, model_type, unsupported};

trait VisionTower {
    /// From `[1, 3, side, side]` to `[tokens, width]`.
    fn embed(&self, pixels: &Tensor) -> Result<Tensor>;
}

pub struct VisionLanguage {
    pub decoder: Decoder,
    folder: PathBuf,
    pixels: Pixels,
    tower: Box<dyn VisionTower>,
}

impl VisionLanguage {
    pub fn load(folder: &Path, context: usize) -> Result<Self, Error> {
        let weights = &mut Weights::read(folder, "model.")?;
        let (tower, statistics): (Box<dyn VisionTower>, _) = match model_type(folder)?.as_str() {
            "idefics3" | "smolvlm" => (Box::new(idefics3::Idefics3::load(folder, weights)?), Some(CENTRED)),
            "lfm2_vl" | "lfm2-vl" => (Box::new(lfm2::Lfm2::load(folder, weights)?), Some(CENTRED)),
            "gemma4" => (Box::new(gemma::Gemma::load(folder, weights)?), None),
            "qwen3_5" => (Box::new(qwen35::Qwen::load(folder, weights)?), Some(OPENAI_CLIP)),
            other => return Err(unsupported(&folder.join("config.json"), format!("images through {other:?}"))),
        };
        let (decoder, pixels) = (Decoder::take(folder, context, weights)?, Pixels::load(folder, statistics)?);
        Ok(Self { decoder, folder: folder.to_owned(), pixels, tower })
    }
}

impl LanguageModel for VisionLanguage {
    type Error = Error;

    fn context(&self) -> usize {
        self.decoder.context()
    }

    fn stop_tokens(&self) -> &[u32] {
        self.decoder.stop_tokens()
    }

    fn logits(&mut self, tokens: &[u32], position: usize) -> Result<Vec<f32>, Error> {
        self.decoder.logits(tokens, position)
    }
}

impl Viewer for VisionLanguage {
    fn look(&mut self, image: &Image, placeholder: u32) -> Result<(), Error> {
        let embeddings = self.pixels.of(image).and_then(|pixels| self.tower.embed(&pixels));
        self.decoder.image = Some((placeholder, embeddings.map_err(|error| failed(&self.folder, error))?));
        Ok(())
    }
}

/// Cuts a square grid, `[cells, width]` row by row, into squares of `side` cells: `[squares, side * side, width]`.
fn squares(grid: &Tensor, side: usize) -> Result<Tensor> {
    let (cells, width) = grid.dims2()?;
    let across = cells.isqrt() / side.max(1);
    grid.reshape((across, side, across, side, width))?.transpose(1, 2)?.reshape((across * across, side * side, width))
}

/// `[patches, values]`, each patch pixel by pixel.
fn patches(pixels: &Tensor, side: usize) -> Result<Tensor> {
    squares(&pixels.squeeze(0)?.flatten_from(1)?.t()?, side)?.flatten_from(1)
}
