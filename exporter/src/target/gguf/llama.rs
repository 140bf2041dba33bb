//! Llama, Qwen2 and Qwen3.

use modelcut_manifests::export::ExportOptions;

use super::decoder::{self, FEED_FORWARD, Take};
use super::{Contents, beyond_llama_cpp};
use crate::error::Result;
use crate::ir::{Activation, Block, Model};

pub fn contents(model: &Model, options: &ExportOptions) -> Result<Contents> {
    let architecture = model.source.architecture.as_str();
    let (mut file, config) = decoder::begin(architecture, model, options)?;
    let (Block { heads, rope, inner, .. }, refuse) = (&config.blocks[0], |what| Err(beyond_llama_cpp(model, what)));
    if config.activation != Activation::Silu {
        return refuse("a decoder whose `hidden_act` is not silu");
    }
    if architecture == "qwen2" && heads.queries * heads.size != config.width {
        return refuse("a qwen2 whose `head_dim` is not its width over its heads");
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
    match decoder::set_rope(&mut file, rope) {
        None => {}
        Some(stretches) if architecture == "llama" => file.vector("rope_freqs.weight", stretches),
        Some(_) => return refuse("a Qwen whose RoPE is scaled other than linearly"),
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
    (0..config.blocks.len()).try_for_each(|index| decoder::add_block(&mut file, model, index, &block))?;
    decoder::end(file, model, "output_norm")
}
