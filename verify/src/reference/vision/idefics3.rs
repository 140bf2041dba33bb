//! Idefics3 and SmolVLM: candle's SigLIP encoder, and a connector that merges neighbouring patches.

use std::path::Path;

use candle_core::{Module, Tensor};
use candle_transformers::models::siglip;
use modelcut_artifacts::Error;
use serde_json::json;

use super::{VisionTower, squares};
use crate::reference::layers::Linear;
use crate::reference::weights::Weights;
use crate::reference::{Result, failed, parse, section};

pub struct Idefics3 {
    encoder: siglip::VisionModel,
    /// A square of this many patches a side becomes one token.
    merged: usize,
    connector: Linear,
}

impl Idefics3 {
    pub fn load(folder: &Path, weights: &mut Weights) -> Result<Self, Error> {
        let merged = parse(folder, &section(folder, "", json!({ "scale_factor": 2 }))?["scale_factor"])?;
        let defaults = json!({ "hidden_size": 1152, "num_attention_heads": 16, "patch_size": 32 });
        let config: siglip::VisionConfig = parse(folder, &section(folder, "vision_config", defaults)?)?;
        let mut assemble = || {
            let encoder = siglip::VisionModel::new(&config, false, weights.take_all("vision_model.").into_builder()?)?;
            Ok(Self { encoder, merged, connector: Linear::load(weights, "connector.modality_projection.proj", false)? })
        };
        assemble().map_err(|error| failed(folder, error))
    }
}

impl VisionTower for Idefics3 {
    fn embed(&self, pixels: &Tensor) -> Result<Tensor> {
        self.connector.apply(&squares(&self.encoder.forward(pixels)?.squeeze(0)?, self.merged)?.flatten_from(1)?)
    }
}
