//! The models that turn an image into one vector, by way of a class token: the ViT classifier, and CLIP's image encoder.

use std::path::{Path, PathBuf};

use candle_core::Tensor;
use modelcut_io::Error;
use modelcut_media::Image;
use serde_json::json;

use super::clip;
use super::config::{Fault, model_type, parse, section, unsupported, within};
use super::layers::{LayerNorm, Linear, normalize};
use super::pixels::{CENTRED, OPENAI_CLIP, Pixels};
use super::tower::{CLIP, Names, Tower};
use super::weights::Weights;

const VIT: Names = Names {
    layers: "encoder.layer",
    attention: [
        "attention.attention.query",
        "attention.attention.key",
        "attention.attention.value",
        "attention.output.dense",
        "layernorm_before",
    ],
    biases: [true; 3],
    mlp: ["intermediate.dense", "output.dense", "layernorm_after"],
};

pub struct ImageModel {
    folder: PathBuf,
    pixels: Pixels,
    patches: Linear,
    class: Tensor,
    positions: Tensor,
    /// CLIP has a norm before its tower, and gives its embedding a length of one.
    clip_norm: Option<LayerNorm>,
    tower: Tower,
    head: Linear,
}

impl ImageModel {
    pub fn load(folder: &Path) -> Result<Self, Error> {
        within(folder, || match model_type(folder)?.as_str() {
            "vit" => Self::vit(folder),
            "clip" | "clip_vision_model" => Self::clip(folder),
            other => Err(unsupported(&folder.join("config.json"), format!("images through {other:?}")).into()),
        })
    }

    fn vit(folder: &Path) -> Result<Self, Fault> {
        let defaults = json!({
            "num_hidden_layers": 12, "num_attention_heads": 12, "hidden_act": "gelu", "layer_norm_eps": 1e-12, "qkv_bias": true,
        });
        let (config, weights) = (section(folder, "", defaults)?, &mut Weights::read(folder, "vit.")?);
        let names = Names { biases: [parse(folder, &config["qkv_bias"])?; 3], ..VIT };
        Ok(Self {
            folder: folder.to_owned(),
            pixels: Pixels::load(folder, Some(CENTRED))?,
            patches: Linear::load(weights, "embeddings.patch_embeddings.projection", true)?,
            class: weights.take_f32("embeddings.cls_token")?.squeeze(0)?,
            positions: weights.take_f32("embeddings.position_embeddings")?.squeeze(0)?,
            clip_norm: None,
            tower: Tower::load(weights, names, "layernorm", parse(folder, &config)?)?,
            head: Linear::load(weights, "classifier", true)?,
        })
    }

    fn clip(folder: &Path) -> Result<Self, Fault> {
        let (settings, weights) =
            (parse(folder, &clip::config(folder, "vision_config", 12)?)?, &mut Weights::read(folder, "vision_model.")?);
        Ok(Self {
            folder: folder.to_owned(),
            pixels: Pixels::load(folder, Some(OPENAI_CLIP))?,
            patches: Linear::load(weights, "embeddings.patch_embedding", false)?,
            class: weights.take_f32("embeddings.class_embedding")?.unsqueeze(0)?,
            positions: weights.take_f32("embeddings.position_embedding.weight")?,
            tower: Tower::load(weights, CLIP, "post_layernorm", settings)?,
            // Misspelt in every checkpoint.
            clip_norm: Some(LayerNorm::load(weights, "pre_layrnorm", settings.layer_norm_eps)?),
            head: Linear::load(weights, "visual_projection", false)?,
        })
    }

    /// The logits, or the embedding, of an image of the model's size.
    pub fn run(&self, image: &Image) -> Result<Vec<f32>, Error> {
        within(&self.folder, || {
            let x =
                (Tensor::cat(&[&self.class, &self.patches.convolve(&self.pixels.of(image)?)?], 0)? + &self.positions)?;
            let x = self.tower.apply(self.clip_norm.iter().try_fold(x, |x, norm| norm.apply(&x))?, None)?;
            let row = self.head.apply(&x.narrow(0, 0, 1)?)?;
            Ok(if self.clip_norm.is_some() { normalize(&row)? } else { row }.squeeze(0)?.to_vec1()?)
        })
    }
}
