//! The ViT image classifier.

use std::path::Path;

use candle_core::Tensor;
use modelcut_io::Error;
use serde_json::json;

use super::config::{Result, failed, parse, section};
use super::layers::{LayerNorm, Linear};
use super::tower::{ClipStack, Tower};
use super::weights::Weights;

pub struct Vit {
    patches: Linear,
    class: Tensor,
    positions: Tensor,
    tower: Tower,
    norm: LayerNorm,
    classifier: Linear,
}

impl Vit {
    pub fn load(folder: &Path) -> Result<Self, Error> {
        let defaults = json!({
            "num_hidden_layers": 12, "num_attention_heads": 12, "hidden_act": "gelu", "layer_norm_eps": 1e-12, "qkv_bias": true,
        });
        let config = section(folder, "", defaults)?;
        let (stack, has_biases): (ClipStack, _) = (parse(folder, &config)?, parse(folder, &config["qkv_bias"])?);
        let weights = &mut Weights::read(folder, "vit.")?;
        let mut assemble = || {
            Ok(Self {
                patches: Linear::load(weights, "embeddings.patch_embeddings.projection", true)?,
                class: weights.take_f32("embeddings.cls_token")?.squeeze(0)?,
                positions: weights.take_f32("embeddings.position_embeddings")?.squeeze(0)?,
                tower: stack.load_vit(weights, has_biases)?,
                norm: LayerNorm::load(weights, "layernorm", stack.layer_norm_eps)?,
                classifier: Linear::load(weights, "classifier", true)?,
            })
        };
        assemble().map_err(|error| failed(folder, error))
    }

    pub fn classify(&self, pixels: &Tensor) -> Result<Tensor> {
        let x = (Tensor::cat(&[&self.class, &self.patches.convolve(pixels)?], 0)? + &self.positions)?;
        self.classifier.apply(&self.norm.apply(&self.tower.apply(x, None)?.narrow(0, 0, 1)?)?)
    }
}
