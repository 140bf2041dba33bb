//! Llama, Mistral, Phi-3, Qwen2 and Qwen3, whether they write text or embed it.

use modelcut_manifests::export::ExportOptions;

use super::decoder::{self, FEED_FORWARD, Take};
use super::{Contents, beyond_llama_cpp, other_backends, pooling};
use crate::error::Result;
use crate::ir::{Activation, Block, Extension, Model, Rope};

const FUSED: [(&str, Take, &str); 6] = [
    ("attn_norm", Take::NormBefore, "self_attn.qkv_proj"),
    ("attn_qkv", Take::Matrix, "self_attn.qkv_proj"),
    ("attn_output", Take::Matrix, "self_attn.o_proj"),
    ("ffn_norm", Take::NormBefore, "mlp.gate_up_proj"),
    ("ffn_up", Take::Matrix, "mlp.gate_up_proj"),
    ("ffn_down", Take::Matrix, "mlp.down_proj"),
];

pub fn contents(model: &Model, options: &ExportOptions) -> Result<Contents> {
    let architecture = match model.source.architecture.as_str() {
        "ministral" | "mistral" => "llama",
        same => same,
    };
    let options = ExportOptions { max_tokens: context(model, options)?, ..options.clone() };
    let (mut file, config) = decoder::begin(architecture, model, &options)?;
    let (Block { heads, rope, inner, .. }, refuse) =
        (&config.blocks[0], |what: &str| Err(beyond_llama_cpp(model, what)));
    if config.activation != Activation::Silu {
        return refuse("a decoder whose `hidden_act` is not silu");
    }
    if ["qwen2", "phi3"].contains(&architecture) && heads.queries * heads.size != config.width {
        return refuse(&format!("a {architecture} whose `head_dim` is not its width over its heads"));
    }
    if architecture == "qwen3" && decoder::has_attention_bias(model) {
        return refuse("a qwen3 with `attention_bias`");
    }

    file.set_sizes([
        ("feed_forward_length", *inner),
        ("attention.head_count", heads.queries),
        ("attention.head_count_kv", heads.keys),
    ]);
    decoder::set_head_size(&mut file, heads.size, "");
    file.set("attention.layer_norm_rms_epsilon", config.epsilon);
    match (&rope.extension, architecture) {
        (&Some(Extension::Yarn { factor, trained }), _) => {
            file.set("rope.freq_base", rope.base);
            file.set("rope.scaling.type", "yarn");
            file.set("rope.scaling.factor", factor);
            file.set_sizes([("rope.scaling.original_context_length", trained)]);
            // llama.cpp applies the paper's own factor by itself.
            file.set("rope.scaling.attn_factor", rope.magnitude / (1.0 + 0.1 * libm::logf(factor)));
        }
        (Some(Extension::Long { frequencies, trained }), "phi3") => {
            file.set("rope.freq_base", rope.base);
            file.set("rope.scaling.attn_factor", rope.magnitude);
            file.set_sizes([("rope.scaling.original_context_length", *trained)]);
            file.vector("rope_factors_short.weight", decoder::rope_stretches(rope));
            file.vector(
                "rope_factors_long.weight",
                decoder::rope_stretches(&Rope::new(rope.base, frequencies.clone())),
            );
        }
        _ => match decoder::set_rope(&mut file, rope) {
            None => {}
            Some(stretches) if architecture == "llama" => file.vector("rope_freqs.weight", stretches),
            Some(_) => {
                return refuse(&format!(
                    "a {architecture} whose RoPE is scaled other than linearly or as YaRN's paper says"
                ));
            }
        },
    }
    if model.generator().is_none() {
        pooling::describe(&mut file, model)?;
    }

    let turned = if architecture == "llama" { Take::Interleaved(heads.size) } else { Take::Matrix };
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
    if architecture == "phi3" {
        // Older builds insist on a window, and newer ones ignore it.
        file.set_sizes([("rope.dimension_count", 2 * rope.frequencies.len()), ("attention.sliding_window", 0)]);
        block = FUSED.into();
    }
    (0..config.blocks.len()).try_for_each(|index| decoder::add_block(&mut file, model, index, &block))?;
    decoder::end(file, model, "output_norm")
}

/// llama.cpp has no sliding window for these families, so the file claims no more tokens than fit in one.
fn context(model: &Model, options: &ExportOptions) -> Result<Option<usize>> {
    let Some(config) = &model.decoder else { return Ok(None) };
    let window = config.blocks.iter().filter_map(|block| block.mixer.window()).min().unwrap_or(usize::MAX);
    let tested = model.methods[0].max_tokens();
    if tested > window {
        let cause = format!("llama.cpp cannot run a `sliding_window` of {window} in a context of {tested} tokens");
        let hint = format!("set `max_tokens` (--max-tokens) to {window}, or {}", other_backends(model));
        return Err(model.source.error_in("config.json", cause, hint));
    }
    let is_open = options.max_tokens.is_none() && model.generator().is_some();
    Ok(Some(if is_open { config.positions.min(window) } else { tested }))
}
