//! Idefics3 and SmolVLM: a SigLIP encoder, and a connector that merges neighbouring patches.

use std::path::Path;

use candle_core::Tensor;
use modelcut_io::Error;
use serde_json::json;

use super::tower::{VisionTower, squares};
use crate::config::{Result, failed, parse, section};
use crate::layers::{LayerNorm, Linear};
use crate::tower::{ClipStack, Tower};
use crate::weights::Weights;

pub struct Idefics3 {
    patches: Linear,
    positions: Tensor,
    tower: Tower,
    norm: LayerNorm,
    /// A square of this many patches a side becomes one token.
    merged: usize,
    connector: Linear,
}

impl Idefics3 {
    pub fn load(folder: &Path, weights: &mut Weights) -> Result<Self, Error> {
        let merged = parse(folder, &section(folder, "", json!({ "scale_factor": 2 }))?["scale_factor"])?;
        let stack = ClipStack::siglip(folder, 16)?;
        let vision = &mut weights.take_all("vision_model.");
        let mut assemble = || {
            Ok(Self {
                patches: Linear::load(vision, "embeddings.patch_embedding", true)?,
                positions: vision.take_f32("embeddings.position_embedding.weight")?,
                tower: stack.load(vision)?,
                norm: LayerNorm::load(vision, "post_layernorm", stack.layer_norm_eps)?,
                merged,
                connector: Linear::load(weights, "connector.modality_projection.proj", false)?,
            })
        };
        assemble().map_err(|error| failed(folder, error))
    }
}

impl VisionTower for Idefics3 {
    fn embed(&self, pixels: &Tensor) -> Result<Tensor> {
        let x = self.tower.apply((self.patches.convolve(pixels)? + &self.positions)?, None)?;
        self.connector.apply(&squares(&self.norm.apply(&x)?, self.merged)?.flatten_from(1)?)
    }
}
