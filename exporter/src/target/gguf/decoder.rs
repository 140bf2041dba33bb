//! What every decoder's file has, and the words in which a family lists its blocks.

use modelcut_manifests::export::ExportOptions;

use super::contents::{Contents, Order};
use super::layer::{Attention, Layer};
use crate::error::Result;
use crate::import::hf::checkpoint::Config;
use crate::import::hf::rope_parameters;
use crate::ir::Model;

/// What the file takes from one of the checkpoint's layers.
#[derive(Clone, Copy)]
pub enum Take {
    /// With its bias, if it has one.
    Matrix,
    Interleaved(usize),
    NormBefore,
    NormAfter,
    /// The norm after it, times this.
    ScaledNormAfter(f32),
}

/// A gated feed-forward network under the names that most checkpoints give it.
pub const FEED_FORWARD: [(&str, Take, &str); 4] = [
    ("ffn_norm", Take::NormBefore, "mlp.gate_proj"),
    ("ffn_gate", Take::Matrix, "mlp.gate_proj"),
    ("ffn_up", Take::Matrix, "mlp.up_proj"),
    ("ffn_down", Take::Matrix, "mlp.down_proj"),
];

/// The sizes that all have, and the word table.
pub fn begin(architecture: &'static str, config: &Config, model: &Model, options: &ExportOptions) -> Result<Contents> {
    let mut file = Contents::new(architecture, "model", options.precision);
    file.set_sizes([
        ("block_count", config.size("num_hidden_layers")?),
        // An app chooses its context when it loads the file, and takes this one if it does not.
        ("context_length", options.max_tokens.unwrap_or(config.size("max_position_embeddings")?)),
        ("embedding_length", config.size("hidden_size")?),
        ("vocab_size", config.size("vocab_size")?),
    ]);
    // Of two tied tables a checkpoint may have kept either.
    let table = Layer::named(model, "embed_tokens").or_else(|_| Layer::named(model, "lm_head"))?;
    file.layer("token_embd", table, Order::Kept);
    Ok(file)
}

/// Each row is llama.cpp's name for a tensor, what it is, and the checkpoint's name for that layer.
pub fn add_block(file: &mut Contents, model: &Model, block: usize, rows: &[(&str, Take, &str)]) -> Result<()> {
    for &(name, take, source) in rows {
        let (name, layer) = (format!("blk.{block}.{name}"), in_block(model, block, source)?);
        let norm = format!("{name}.weight");
        match take {
            Take::Matrix => file.layer(&name, layer, Order::Kept),
            Take::Interleaved(head) => file.layer(&name, layer, Order::Interleaved(head)),
            Take::NormBefore => file.vector(&norm, layer.gain_before),
            Take::NormAfter => file.vector(&norm, layer.gain_after),
            Take::ScaledNormAfter(factor) => {
                file.vector(&norm, layer.gain_after.iter().map(|gain| gain * factor).collect())
            }
        }
    }
    Ok(())
}

pub fn in_block(model: &Model, block: usize, name: &str) -> Result<Layer> {
    Layer::named(model, &format!(".layers.{block}.{name}"))
}

/// The last norm, under the name `norm`, and the output projection.
pub fn end(mut file: Contents, model: &Model, norm: &str) -> Result<Contents> {
    let head = Layer::named(model, "lm_head").or_else(|_| Layer::named(model, "embed_tokens"))?;
    file.vector(&format!("{norm}.weight"), head.gain_before);
    add_output(&mut file, model);
    Ok(file)
}

/// Without an output projection, llama.cpp uses the word table.
pub fn add_output(file: &mut Contents, model: &Model) {
    if let Some(head) = Layer::find(model, "embed_tokens").and(Layer::find(model, "lm_head")) {
        file.layer("output", head, Order::Kept);
    }
}

/// `suffix` is `_swa` for the layers that see only a window, where their heads differ.
pub fn set_head_size(file: &mut Contents, size: usize, suffix: &str) {
    for key in ["attention.key_length", "attention.value_length", "rope.dimension_count"] {
        file.set(&format!("{key}{suffix}"), size as u32);
    }
}

/// transformers 5 keeps it with the other settings of RoPE, and earlier versions beside them.
pub fn rope_base(config: &Config, default: f32) -> Result<f32> {
    let rope = rope_parameters(config)?;
    rope.positive("rope_theta", Some(config.positive("rope_theta", Some(default))?))
}

/// How many times slower than plain RoPE's each of an attention's waves turns.
pub fn rope_stretches(attention: &Attention, base: f32) -> Vec<f32> {
    /// For a wave that stands still.
    const ENDLESS: f32 = 1e30;
    let plain = |pair: usize| 1.0 / libm::powf(base, (2 * pair) as f32 / attention.head_size as f32);
    attention.frequencies.iter().enumerate().map(|(pair, frequency)| (plain(pair) / frequency).min(ENDLESS)).collect()
}

/// Sets RoPE's base, and its scale if all waves have one. Otherwise returns their stretches, for which only some
/// architectures have a tensor.
pub fn set_rope(file: &mut Contents, attention: &Attention, base: f32) -> Option<Vec<f32>> {
    file.set("rope.freq_base", base);
    let stretches = rope_stretches(attention, base);
    let first = *stretches.first()?;
    if stretches.iter().any(|other| (other / first - 1.0).abs() > 1e-6) {
        return Some(stretches);
    }
    if first != 1.0 {
        file.set("rope.scaling.type", "linear");
        file.set("rope.scaling.factor", first);
    }
    None
}
