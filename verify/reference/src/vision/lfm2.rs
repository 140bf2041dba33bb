//! LFM2-VL: SigLIP 2, whose position table is resized to the image, and a projector of two layers.

use std::path::Path;

use candle_core::{Device, Tensor};
use serde::Deserialize;
use serde_json::json;

use super::tower::{VisionTower, patches, squares};
use crate::config::{Fault, Result, parse, section};
use crate::layers::{Activation, LayerNorm, Linear};
use crate::tower::{CLIP, Settings, Tower};
use crate::weights::Weights;

#[derive(Deserialize)]
struct Config {
    projector_hidden_act: Activation,
    projector_bias: bool,
    projector_use_layernorm: bool,
    downsample_factor: usize,
}

pub fn load(folder: &Path, weights: &mut Weights) -> Result<VisionTower, Fault> {
    let defaults = json!({
        "projector_hidden_act": "gelu", "projector_bias": true, "projector_use_layernorm": true, "downsample_factor": 2,
    });
    let config: Config = parse(folder, &section(folder, "", defaults)?)?;
    let (vision, projector) = (&mut weights.take_all("vision_tower."), &mut weights.take_all("multi_modal_projector."));
    vision.drop_prefix("vision_model.");
    let embedding = Linear::load(vision, "embeddings.patch_embedding", true)?;
    let positions = vision.take_f32("embeddings.position_embedding.weight")?;
    let tower = Tower::load(vision, CLIP, "post_layernorm", Settings::siglip(folder, 12)?)?;
    let norm = config.projector_use_layernorm.then(|| LayerNorm::load(projector, "layer_norm", 1e-5)).transpose()?;
    let first = Linear::load(projector, "linear_1", config.projector_bias)?;
    let second = Linear::load(projector, "linear_2", config.projector_bias)?;

    Ok(Box::new(move |pixels: &Tensor| {
        let patches = patches(pixels, (embedding.weight.dim(1)? / 3).isqrt())?;
        let x = (embedding.apply(&patches)? + resized(&positions, patches.dim(0)?.isqrt())?)?;
        let x = squares(&tower.apply(x, None)?, config.downsample_factor)?;
        let x = norm.iter().try_fold(x.flatten_from(1)?, |x, norm| norm.apply(&x))?;
        second.apply(&config.projector_hidden_act.apply(&first.apply(&x)?)?)
    }))
}

/// A square grid at another side, bilinear and antialiased: the triangle widens when the grid shrinks.
fn resized(grid: &Tensor, side: usize) -> Result<Tensor> {
    let old = grid.dim(0)?.isqrt();
    let scale = old as f32 / side as f32;
    let triangle = |to: usize, from: usize| {
        (1.0 - (from as f32 + 0.5 - (to as f32 + 0.5) * scale).abs() / scale.max(1.0)).max(0.0)
    };
    let weight = |to: usize, from: usize| triangle(to / side, from / old) * triangle(to % side, from % old);
    let weights = (0..side * side).flat_map(|to| (0..old * old).map(move |from| weight(to, from)));
    let weights = Tensor::from_vec(weights.collect(), (side * side, old * old), &Device::Cpu)?;
    weights.broadcast_div(&weights.sum_keepdim(1)?)?.matmul(grid)
}
