//! Gemma 4's tower: Gemma's layers over patches, rotated by column and by row, then averaged in squares.

use std::num::NonZeroUsize;
use std::path::Path;

use candle_core::Tensor;
use serde::Deserialize;
use serde_json::json;

use super::tower::{VisionTower, patches, squares};
use crate::blocks::{Attention, GatedMlp, GemmaLayer, RmsNorm};
use crate::config::{Fault, Result, parse, section};
use crate::layers::{Activation, Linear, lookup};
use crate::rope::Rope;
use crate::weights::Weights;

#[derive(Deserialize)]
struct Config {
    num_hidden_layers: usize,
    num_attention_heads: NonZeroUsize,
    hidden_activation: Activation,
    rms_norm_eps: f32,
    patch_size: usize,
    pooling_kernel_size: usize,
    use_clipped_linears: bool,
    standardize: bool,
}

pub fn load(folder: &Path, weights: &mut Weights) -> Result<VisionTower, Fault> {
    let defaults = json!({
        "num_hidden_layers": 16, "num_attention_heads": 12, "hidden_activation": "gelu_pytorch_tanh",
        "rms_norm_eps": 1e-6, "patch_size": 16, "pooling_kernel_size": 3, "use_clipped_linears": false,
        "standardize": false,
    });
    let json = section(folder, "vision_config", defaults)?;
    let (config, rope): (Config, _) = (parse(folder, &json)?, Rope::from_config(folder, &json, 100.0)?);
    let tower = &mut weights.take_all("vision_tower.");
    let embedding = Linear::load(tower, "patch_embedder.input_proj", false)?;
    // `[2, positions, width]`: for columns, and for rows.
    let positions = tower.take_f32("patch_embedder.position_embedding_table")?;
    let layers = (0..config.num_hidden_layers).map(|index| layer(&config, tower, index)).collect::<Result<Vec<_>>>()?;
    // What is taken from the pooled values, and what they are then multiplied by.
    let [bias, scale] = ["std_bias", "std_scale"].map(|name| tower.take_f32(name));
    let standard = if config.standardize { Some([bias?, scale?]) } else { None };
    let projection = Linear::load(weights, "embed_vision.embedding_projection", false)?;

    Ok(Box::new(move |pixels: &Tensor| {
        let mut x = embedding.apply(&((patches(pixels, config.patch_size)? - 0.5)? * 2.0)?)?;
        let (count, width) = x.dims2()?;
        let across = count.isqrt() as u32;
        let axes: (Vec<u32>, Vec<u32>) = (0..count as u32).map(|patch| (patch % across, patch / across)).unzip();
        x = (x + (lookup(&positions.get(0)?, &axes.0)? + lookup(&positions.get(1)?, &axes.1)?)?)?;
        for layer in &layers {
            x = layer.apply(&x, &rope.axial([&axes.0, &axes.1], layer.attention.head_size)?, &mut None)?;
        }
        x = (squares(&x, config.pooling_kernel_size)?.mean(1)? * (width as f64).sqrt())?;
        if let Some([bias, scale]) = &standard {
            x = x.broadcast_sub(bias)?.broadcast_mul(scale)?;
        }
        projection.apply(&RmsNorm::unscaled(width, config.rms_norm_eps)?.apply(&x)?)
    }))
}

fn layer(config: &Config, weights: &mut Weights, index: usize) -> Result<GemmaLayer> {
    let path = |name: &str| format!("encoder.layers.{index}.{name}");
    let mut linear = |name: &str| {
        let mut projection = Linear::load(weights, &path(&format!("{name}_proj.linear")), false)?;
        if config.use_clipped_linears {
            let mut bound = |end| weights.take_f32(&path(&format!("{name}_proj.{end}")))?.reshape(())?.to_scalar();
            projection.bounds =
                Some([bound("input_min")?, bound("input_max")?, bound("output_min")?, bound("output_max")?]);
        }
        Ok(projection)
    };
    let mlp = GatedMlp::new(["mlp.gate", "mlp.up", "mlp.down"].map(&mut linear), config.hidden_activation)?;
    let [query, key, value, output] = ["self_attn.q", "self_attn.k", "self_attn.v", "self_attn.o"].map(linear);
    let mut attention = Attention::new(query?, Some([key?, value?]), output?, config.num_attention_heads)?;

    let mut norm = |name: &str| RmsNorm::load(weights, &path(name), config.rms_norm_eps);
    let unscaled = RmsNorm::unscaled(attention.head_size, config.rms_norm_eps)?;
    attention.norms = [norm("self_attn.q_norm")?, norm("self_attn.k_norm")?, unscaled].map(Some);
    attention.gain = (attention.head_size as f64).sqrt();
    GemmaLayer::new(attention, mlp, norm)
}
