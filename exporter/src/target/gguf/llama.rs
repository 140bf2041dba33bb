//! Llama, Qwen2 and Qwen3.

use modelcut_manifests::export::ExportOptions;

use super::beyond_llama_cpp;
use super::contents::Contents;
use super::decoder::{self, FEED_FORWARD, Take};
use super::layer::{activates_only_by, attentions};
use crate::error::Result;
use crate::import::hf::checkpoint::Checkpoint;
use crate::ir::{Activation, Model};

pub fn llama(checkpoint: &Checkpoint, model: &Model, options: &ExportOptions) -> Result<Contents> {
    contents("llama", checkpoint, model, options)
}

pub fn qwen2(checkpoint: &Checkpoint, model: &Model, options: &ExportOptions) -> Result<Contents> {
    contents("qwen2", checkpoint, model, options)
}

pub fn qwen3(checkpoint: &Checkpoint, model: &Model, options: &ExportOptions) -> Result<Contents> {
    contents("qwen3", checkpoint, model, options)
}

fn contents(
    architecture: &'static str,
    checkpoint: &Checkpoint,
    model: &Model,
    options: &ExportOptions,
) -> Result<Contents> {
    let (config, attentions) = (&checkpoint.config, attentions(model));
    let refuse = |what: &str| Err(beyond_llama_cpp(checkpoint, "config.json", what));
    let Some(attention) = attentions.first() else { return refuse("a decoder without attention") };
    if !activates_only_by(model, &[Activation::Silu]) {
        return refuse("a decoder whose `hidden_act` is not silu");
    }
    if architecture == "qwen2" && attention.heads * attention.head_size != config.size("hidden_size")? {
        return refuse("a qwen2 whose `head_dim` is not its width over its heads");
    }
    if architecture == "qwen3" && config.or("attention_bias", false)? {
        return refuse("a qwen3 with `attention_bias`");
    }

    let mut file = decoder::begin(architecture, config, model, options)?;
    file.set_sizes([
        ("feed_forward_length", config.size("intermediate_size")?),
        ("attention.head_count", attention.heads),
        ("attention.head_count_kv", attention.key_heads),
    ]);
    decoder::set_head_size(&mut file, attention.head_size, "");
    file.set("attention.layer_norm_rms_epsilon", config.positive("rms_norm_eps", Some(1e-6))?);
    match decoder::set_rope(&mut file, attention, decoder::rope_base(config, 1e4)?) {
        None => {}
        Some(stretches) if architecture == "llama" => file.vector("rope_freqs.weight", stretches),
        Some(_) => return refuse("a Qwen whose RoPE is scaled other than linearly"),
    }

    let turned = if architecture == "llama" { Take::Interleaved(attention.head_size) } else { Take::Matrix };
    let mut block = vec![
        ("attn_norm", Take::NormBefore, "self_attn.q_proj"),
        ("attn_q", turned, "self_attn.q_proj"),
        ("attn_k", turned, "self_attn.k_proj"),
        ("attn_v", Take::Matrix, "self_attn.v_proj"),
        ("attn_output", Take::Matrix, "self_attn.o_proj"),
    ];
    if architecture == "qwen3" {
        block.extend([
            ("attn_q_norm", Take::NormAfter, "self_attn.q_proj"),
            ("attn_k_norm", Take::NormAfter, "self_attn.k_proj"),
        ]);
    }
    block.extend(FEED_FORWARD);
    (0..attentions.len()).try_for_each(|index| decoder::add_block(&mut file, model, index, &block))?;
    decoder::end(file, model, "output_norm")
}
