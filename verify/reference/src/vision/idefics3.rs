//! Idefics3 and SmolVLM: a SigLIP encoder, and a connector that merges neighbouring patches.

use std::path::Path;

use candle_core::Tensor;
use serde_json::json;

use super::tower::{VisionTower, squares};
use crate::config::{Fault, Result, parse, section};
use crate::layers::Linear;
use crate::tower::{CLIP, Settings, Tower};
use crate::weights::Weights;

pub struct Idefics3 {
    patches: Linear,
    positions: Tensor,
    tower: Tower,
    /// A square of this many patches a side becomes one token.
    merged: usize,
    connector: Linear,
}

impl Idefics3 {
    pub fn load(folder: &Path, weights: &mut Weights) -> Result<Self, Fault> {
        let merged = parse(folder, &section(folder, "", json!({ "scale_factor": 2 }))?["scale_factor"])?;
        let vision = &mut weights.take_all("vision_model.");
        Ok(Self {
            patches: Linear::load(vision, "embeddings.patch_embedding", true)?,
            positions: vision.take_f32("embeddings.position_embedding.weight")?,
            tower: Tower::load(vision, CLIP, "post_layernorm", Settings::siglip(folder, 16)?)?,
            merged,
            connector: Linear::load(weights, "connector.modality_projection.proj", false)?,
        })
    }
}

impl VisionTower for Idefics3 {
    fn embed(&self, pixels: &Tensor) -> Result<Tensor> {
        let x = self.tower.apply((self.patches.convolve(pixels)? + &self.positions)?, None)?;
        self.connector.apply(&squares(&x, self.merged)?.flatten_from(1)?)
    }
}
