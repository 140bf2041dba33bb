//! Vision-language models: a decoder, and a tower that turns an image into some of its input. Each tower has a file.

mod gemma;
mod idefics3;
mod lfm2;
mod qwen35;
mod tower;

use std::path::Path;

use modelcut_io::Error;
use modelcut_media::Image;

use self::tower::VisionTower;
use super::config::{model_type, unsupported, within};
use super::decoder::Decoder;
use super::pixels::{CENTRED, OPENAI_CLIP, Pixels};
use super::weights::Weights;

pub struct VisionLanguage {
    pub decoder: Decoder,
    pixels: Pixels,
    tower: VisionTower,
}

impl VisionLanguage {
    pub fn load(folder: &Path, context: usize) -> Result<Self, Error> {
        within(folder, || {
            let weights = &mut Weights::read(folder, "model.")?.unwidened();
            let (tower, statistics) = match model_type(folder)?.as_str() {
                "idefics3" | "smolvlm" => (idefics3::load(folder, weights)?, Some(CENTRED)),
                "lfm2_vl" | "lfm2-vl" => (lfm2::load(folder, weights)?, Some(CENTRED)),
                "gemma4" => (gemma::load(folder, weights)?, None),
                "qwen3_5" => (qwen35::load(folder, weights)?, Some(OPENAI_CLIP)),
                other => Err(unsupported(&folder.join("config.json"), format!("images through {other:?}")))?,
            };
            let (decoder, pixels) = (Decoder::take(folder, context, weights)?, Pixels::load(folder, statistics)?);
            Ok(Self { decoder, pixels, tower })
        })
    }

    /// Encodes an image of the model's size. From now on it takes the place of a run of `placeholder` tokens.
    pub fn look(&mut self, image: &Image, placeholder: u32) -> Result<(), Error> {
        let embeddings = within(&self.decoder.folder, || Ok((self.tower)(&self.pixels.of(image)?)?))?;
        self.decoder.image = Some((placeholder, embeddings));
        Ok(())
    }
}
