//! The models that turn an image into one vector: the ViT classifier, and CLIP's image encoder.

use std::path::{Path, PathBuf};

use modelcut_io::Error;
use modelcut_media::Image;

use super::clip;
use super::config::{failed, model_type, unsupported};
use super::layers::normalize;
use super::pixels::{CENTRED, OPENAI_CLIP, Pixels};
use super::vit::Vit;

pub struct ImageModel {
    folder: PathBuf,
    pixels: Pixels,
    network: Network,
}

enum Network {
    Vit(Vit),
    Clip(clip::ImageEncoder),
}

impl ImageModel {
    pub fn load(folder: &Path) -> Result<Self, Error> {
        let (network, statistics) = match model_type(folder)?.as_str() {
            "vit" => (Network::Vit(Vit::load(folder)?), CENTRED),
            "clip" | "clip_vision_model" => (Network::Clip(clip::ImageEncoder::load(folder)?), OPENAI_CLIP),
            other => return Err(unsupported(&folder.join("config.json"), format!("images through {other:?}"))),
        };
        Ok(Self { folder: folder.to_owned(), pixels: Pixels::load(folder, Some(statistics))?, network })
    }

    /// The logits, or the embedding at unit length, of an image of the model's size.
    pub fn run(&self, image: &Image) -> Result<Vec<f32>, Error> {
        let row = self.pixels.of(image).and_then(|pixels| match &self.network {
            Network::Vit(model) => model.classify(&pixels),
            Network::Clip(encoder) => normalize(&encoder.encode(&pixels)?),
        });
        row.and_then(|row| row.squeeze(0)?.to_vec1()).map_err(|error| failed(&self.folder, error))
    }
}
