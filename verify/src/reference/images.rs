//! The models that turn an image into one vector: candle's ViT classifier, and CLIP's image encoder.

use std::path::{Path, PathBuf};

use candle_transformers::models::vit;
use modelcut_artifacts::Error;
use modelcut_artifacts::media::Image;
use serde_json::json;

use super::layers::normalize;
use super::pixels::{CENTRED, OPENAI_CLIP, Pixels};
use super::weights::Weights;
use super::{clip, failed, model_type, parse, section, unsupported};

pub struct ImageModel {
    folder: PathBuf,
    pixels: Pixels,
    network: Network,
}

enum Network {
    Vit(vit::Model),
    Clip(clip::ImageEncoder),
}

impl ImageModel {
    pub fn load(folder: &Path) -> Result<Self, Error> {
        let (network, statistics) = match model_type(folder)?.as_str() {
            "vit" => (Network::Vit(vit(folder)?), CENTRED),
            "clip" | "clip_vision_model" => (Network::Clip(clip::ImageEncoder::load(folder)?), OPENAI_CLIP),
            other => return Err(unsupported(&folder.join("config.json"), format!("images through {other:?}"))),
        };
        Ok(Self { folder: folder.to_owned(), pixels: Pixels::load(folder, Some(statistics))?, network })
    }

    /// The logits, or the embedding at unit length, of an image of the model's size.
    pub fn run(&self, image: &Image) -> Result<Vec<f32>, Error> {
        let row = self.pixels.of(image).and_then(|pixels| match &self.network {
            Network::Vit(model) => model.forward(&pixels),
            Network::Clip(encoder) => normalize(&encoder.encode(&pixels)?),
        });
        row.and_then(|row| row.squeeze(0)?.to_vec1()).map_err(|error| failed(&self.folder, error))
    }
}

fn vit(folder: &Path) -> Result<vit::Model, Error> {
    let defaults = json!({
        "hidden_size": 768, "num_hidden_layers": 12, "num_attention_heads": 12, "intermediate_size": 3072,
        "hidden_act": "gelu", "layer_norm_eps": 1e-12, "image_size": 224, "patch_size": 16, "num_channels": 3,
        "qkv_bias": true,
    });
    let config: vit::Config = parse(folder, &section(folder, "", defaults)?)?;
    let assemble = |weights: Weights| {
        let weights = weights.into_builder()?;
        vit::Model::new(&config, weights.get_unchecked("classifier.weight")?.dim(0)?, weights)
    };
    assemble(Weights::read(folder, "")?).map_err(|error| failed(folder, error))
}
