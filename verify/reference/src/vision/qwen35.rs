//! Qwen3.5's tower: learned and rotary positions, and a merger that makes one token of each square of four patches.

use std::num::NonZeroUsize;
use std::path::Path;

use candle_core::{Device, Tensor};
use serde::Deserialize;
use serde_json::json;

use super::tower::{VisionTower, patches, squares};
use crate::config::{Fault, Result, parse, section};
use crate::layers::{LayerNorm, Linear, attend, split_heads};
use crate::rope::Positions;
use crate::weights::Weights;

const EPSILON: f64 = 1e-6;
const THETA: f32 = 10_000.0;

#[derive(Deserialize)]
struct Config {
    depth: usize,
    num_heads: NonZeroUsize,
    patch_size: usize,
    spatial_merge_size: usize,
}

pub fn load(folder: &Path, weights: &mut Weights) -> Result<VisionTower, Fault> {
    let defaults = json!({ "depth": 27, "num_heads": 16, "patch_size": 16, "spatial_merge_size": 2 });
    let config: Config = parse(folder, &section(folder, "vision_config", defaults)?)?;
    let weights = &mut weights.take_all("visual.");
    // Its two norms; then its queries, keys and values, its output, and its two feed-forward layers.
    let mut block = |index: usize| -> Result<_> {
        let weights = &mut weights.take_all(&format!("blocks.{index}."));
        let [first, second] = ["norm1", "norm2"].map(|name| LayerNorm::load(weights, name, EPSILON));
        let [mixed, output, up, down] =
            ["attn.qkv", "attn.proj", "mlp.linear_fc1", "mlp.linear_fc2"].map(|name| Linear::load(weights, name, true));
        Ok(([first?, second?], [mixed?, output?, up?, down?]))
    };
    let blocks = (0..config.depth).map(&mut block).collect::<Result<Vec<_>>>()?;
    // The frames of a still image are equal, so their filters add up.
    let filter = weights.take_f32("patch_embed.proj.weight")?.sum(2)?.permute((0, 2, 3, 1))?.flatten_from(1)?;
    let patch = Linear::new(filter, Some(weights.take_f32("patch_embed.proj.bias")?));
    let places = weights.take_f32("pos_embed.weight")?;
    let norm = LayerNorm::load(weights, "merger.norm", EPSILON)?;
    let first = Linear::load(weights, "merger.linear_fc1", true)?;
    let second = Linear::load(weights, "merger.linear_fc2", true)?;

    Ok(Box::new(move |pixels: &Tensor| {
        let mut x = patch.apply(&patches(pixels, config.patch_size)?)?;
        let (count, width) = x.dims2()?;
        let (side, size) = (count.isqrt(), width / config.num_heads);
        x = (x + stretched(&places, side)?)?;

        // Half of the waves follow a patch's row, and half its column.
        let waves = size / 4;
        let along = |place: usize| (0..waves).map(move |wave| place as f32 / THETA.powf(wave as f32 / waves as f32));
        let angles = (0..count).flat_map(|patch| along(patch / side).chain(along(patch % side)));
        let angles = Tensor::from_iter(angles, &Device::Cpu)?.reshape((count, 2 * waves))?;
        let place = Positions { start: 0, angles: vec![angles], gain: 1.0, mask: None };

        for ([before_attention, before_mlp], [mixed, output, up, down]) in &blocks {
            let mixed = mixed.apply(&before_attention.apply(&x)?)?;
            let part = |index: usize| split_heads(&mixed.narrow(1, index * width, width)?, size);
            x = (x + output.apply(&attend(&place.turn(&part(0)?)?, &place.turn(&part(1)?)?, &part(2)?, None)?)?)?;
            x = (&x + down.apply(&up.apply(&before_mlp.apply(&x)?)?.gelu()?)?)?;
        }
        let merged = squares(&norm.apply(&x)?, config.spatial_merge_size)?.flatten_from(1)?;
        second.apply(&first.apply(&merged)?.gelu_erf()?)
    }))
}

/// The learned positions, a square grid row by row, stretched to `side` patches across so that the corners meet.
fn stretched(places: &Tensor, side: usize) -> Result<Tensor> {
    let (learned, width) = (places.dim(0)?.isqrt(), places.dim(1)?);
    let step = learned.saturating_sub(1) as f32 / side.saturating_sub(1).max(1) as f32;
    let share = |index: usize| (1.0 - ((index / learned) as f32 * step - (index % learned) as f32).abs()).max(0.0);
    let shares = Tensor::from_iter((0..side * learned).map(share), &Device::Cpu)?.reshape((side, learned))?;
    let rows = shares.matmul(&places.reshape((learned, ()))?)?.reshape((side, learned, width))?;
    shares.broadcast_left(side)?.contiguous()?.matmul(&rows)?.reshape((side * side, width))
}
