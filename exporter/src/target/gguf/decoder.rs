//! What every decoder's file has, and the words in which a family lists its blocks.

use modelcut_manifests::export::ExportOptions;

use super::layer::Layer;
use super::{Contents, Order, beyond_llama_cpp};
use crate::error::Result;
use crate::ir::{DecoderConfig, Model, Op, Rope};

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
pub fn begin<'a>(name: &str, model: &'a Model, options: &ExportOptions) -> Result<(Contents, &'a DecoderConfig)> {
    let decoder = model.decoder.as_ref().ok_or_else(|| beyond_llama_cpp(model, "a decoder that generates no text"))?;
    let mut file = Contents::new(name, "model", options.precision);
    file.set_sizes([
        ("block_count", decoder.blocks.len()),
        // An app chooses its context when it loads the file, and takes this one if it does not.
        ("context_length", options.max_tokens.unwrap_or(decoder.positions)),
        ("embedding_length", decoder.width),
        ("vocab_size", decoder.vocabulary),
    ]);
    // Of two tied tables a checkpoint may have kept either.
    let table = Layer::named(model, "embed_tokens").or_else(|_| Layer::named(model, "lm_head"))?;
    file.layer("token_embd", table, Order::Kept);
    Ok((file, decoder))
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
            Take::ScaledNormAfter(by) => file.vector(&norm, layer.gain_after.iter().map(|gain| gain * by).collect()),
        }
    }
    Ok(())
}

pub fn in_block(model: &Model, block: usize, name: &str) -> Result<Layer> {
    Layer::named(model, &format!("layers.{block}.{name}"))
}

pub fn has_attention_bias(model: &Model) -> bool {
    Layer::find(model, "self_attn.q_proj").is_some_and(|layer| !layer.bias.is_empty())
}

/// The last norm, under the name `norm`, and the output projection.
pub fn end(mut file: Contents, model: &Model, norm: &str) -> Result<Contents> {
    let mut nodes = model.methods.iter().flat_map(|graph| &graph.nodes);
    let last = nodes.rfind(|node| matches!(node.op, Op::Norm(_))).map(|node| &node.op);
    if let Some(Op::Norm(last)) = last {
        file.vector(&format!("{norm}.weight"), last.gain.clone());
    }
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

/// How many times slower than plain RoPE's each of its waves turns.
pub fn rope_stretches(rope: &Rope) -> Vec<f32> {
    /// For a wave that stands still.
    const ENDLESS: f32 = 1e30;
    let plain = |pair: usize| 1.0 / libm::powf(rope.base, pair as f32 / rope.frequencies.len() as f32);
    rope.frequencies.iter().enumerate().map(|(pair, frequency)| (plain(pair) / frequency).min(ENDLESS)).collect()
}

/// Sets RoPE's base, and its scale if all waves have one. Otherwise returns their stretches, for which only some
/// architectures have a tensor.
pub fn set_rope(file: &mut Contents, rope: &Rope) -> Option<Vec<f32>> {
    file.set("rope.freq_base", rope.base);
    if rope.magnitude != 1.0 {
        file.set("rope.scaling.attn_factor", rope.magnitude);
    }
    let stretches = rope_stretches(rope);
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
