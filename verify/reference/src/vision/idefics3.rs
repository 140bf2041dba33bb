//! Idefics3 and SmolVLM: a SigLIP encoder, and a connector that merges neighbouring patches.

use std::path::Path;

use candle_core::Tensor;
use serde_json::json;

use super::tower::{VisionTower, squares};
use crate::config::{Fault, parse, section};
use crate::layers::Linear;
use crate::tower::{CLIP, Settings, Tower};
use crate::weights::Weights;

pub fn load(folder: &Path, weights: &mut Weights) -> Result<VisionTower, Fault> {
    // A square of this many patches a side becomes one token.
    let merged = parse(folder, &section(folder, "", json!({ "scale_factor": 2 }))?["scale_factor"])?;
    let vision = &mut weights.take_all("vision_model.");
    let patches = Linear::load(vision, "embeddings.patch_embedding", true)?;
    let positions = vision.take_f32("embeddings.position_embedding.weight")?;
    let tower = Tower::load(vision, CLIP, "post_layernorm", Settings::siglip(folder, 16)?)?;
    let connector = Linear::load(weights, "connector.modality_projection.proj", false)?;

    Ok(Box::new(move |pixels: &Tensor| {
        let x = tower.apply((patches.convolve(pixels)? + &positions)?, None)?;
        connector.apply(&squares(&x, merged)?.flatten_from(1)?)
    }))
}
