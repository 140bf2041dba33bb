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

pub struct Qwen {
    config: Config,
    patch: Linear,
    /// A square grid, row by row.
    places: Tensor,
    /// The two norms of each; then its queries, keys and values, its output, and its two feed-forward layers.
    blocks: Vec<([LayerNorm; 2], [Linear; 4])>,
    norm: LayerNorm,
    merger: [Linear; 2],
}

impl Qwen {
    pub fn load(folder: &Path, weights: &mut Weights) -> Result<Self, Fault> {
        let defaults = json!({ "depth": 27, "num_heads": 16, "patch_size": 16, "spatial_merge_size": 2 });
        let config: Config = parse(folder, &section(folder, "vision_config", defaults)?)?;
        let weights = &mut weights.take_all("visual.");
        let mut block = |index: usize| -> Result<_> {
            let weights = &mut weights.take_all(&format!("blocks.{index}."));
            let [first, second] = ["norm1", "norm2"].map(|name| LayerNorm::load(weights, name, EPSILON));
            let [mixed, output, up, down] = ["attn.qkv", "attn.proj", "mlp.linear_fc1", "mlp.linear_fc2"]
                .map(|name| Linear::load(weights, name, true));
            Ok(([first?, second?], [mixed?, output?, up?, down?]))
        };
        let blocks = (0..config.depth).map(&mut block).collect::<Result<_>>()?;
        // The frames of a still image are equal, so their filters add up.
        let filter = weights.take_f32("patch_embed.proj.weight")?.sum(2)?.permute((0, 2, 3, 1))?.flatten_from(1)?;
        Ok(Self {
            config,
            patch: Linear::new(filter, Some(weights.take_f32("patch_embed.proj.bias")?)),
            places: weights.take_f32("pos_embed.weight")?,
            blocks,
            norm: LayerNorm::load(weights, "merger.norm", EPSILON)?,
            merger: [
                Linear::load(weights, "merger.linear_fc1", true)?,
                Linear::load(weights, "merger.linear_fc2", true)?,
            ],
        })
    }

    /// The learned positions of a grid with `side` patches across: stretched so that the corners meet.
    fn places(&self, side: usize) -> Result<Tensor> {
        let (learned, width) = (self.places.dim(0)?.isqrt(), self.places.dim(1)?);
        let step = learned.saturating_sub(1) as f32 / side.saturating_sub(1).max(1) as f32;
        let share = |index: usize| (1.0 - ((index / learned) as f32 * step - (index % learned) as f32).abs()).max(0.0);
        let shares = Tensor::from_iter((0..side * learned).map(share), &Device::Cpu)?.reshape((side, learned))?;
        let rows = shares.matmul(&self.places.reshape((learned, ()))?)?.reshape((side, learned, width))?;
        shares.broadcast_left(side)?.contiguous()?.matmul(&rows)?.reshape((side * side, width))
    }
}

impl VisionTower for Qwen {
    fn embed(&self, pixels: &Tensor) -> Result<Tensor> {
        let mut x = self.patch.apply(&patches(pixels, self.config.patch_size)?)?;
        let (count, width) = x.dims2()?;
        let (side, size) = (count.isqrt(), width / self.config.num_heads);
        x = (x + self.places(side)?)?;

        // Half of the waves follow a patch's row, and half its column.
        let waves = size / 4;
        let along = |place: usize| (0..waves).map(move |wave| place as f32 / THETA.powf(wave as f32 / waves as f32));
        let angles = (0..count).flat_map(|patch| along(patch / side).chain(along(patch % side)));
        let angles = Tensor::from_iter(angles, &Device::Cpu)?.reshape((count, 2 * waves))?;
        let place = Positions { start: 0, angles: vec![angles], mask: None };

        for ([before_attention, before_mlp], [mixed, output, up, down]) in &self.blocks {
            let mixed = mixed.apply(&before_attention.apply(&x)?)?;
            let part = |index: usize| split_heads(&mixed.narrow(1, index * width, width)?, size);
            x = (x + output.apply(&attend(&place.turn(&part(0)?)?, &place.turn(&part(1)?)?, &part(2)?, None)?)?)?;
            x = (&x + down.apply(&up.apply(&before_mlp.apply(&x)?)?.gelu()?)?)?;
        }
        let merged = squares(&self.norm.apply(&x)?, self.config.spatial_merge_size)?.flatten_from(1)?;
        self.merger[1].apply(&self.merger[0].apply(&merged)?.gelu_erf()?)
    }
}
