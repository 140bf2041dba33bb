//! The text models of LFM2 and LFM2.5.

use modelcut_manifests::export::ExportOptions;

use super::beyond_llama_cpp;
use super::contents::Contents;
use super::decoder::{self, Take};
use super::layer::attentions;
use crate::error::Result;
use crate::import::hf::checkpoint::Checkpoint;
use crate::ir::Model;

const CONVOLUTION: [(&str, Take, &str); 3] = [
    ("attn_norm", Take::NormBefore, "conv.in_proj"),
    ("shortconv.in_proj", Take::Matrix, "conv.in_proj"),
    ("shortconv.out_proj", Take::Matrix, "conv.out_proj"),
];
const ATTENTION: [(&str, Take, &str); 7] = [
    ("attn_norm", Take::NormBefore, "self_attn.q_proj"),
    ("attn_q", Take::Matrix, "self_attn.q_proj"),
    ("attn_q_norm", Take::NormAfter, "self_attn.q_proj"),
    ("attn_k", Take::Matrix, "self_attn.k_proj"),
    ("attn_k_norm", Take::NormAfter, "self_attn.k_proj"),
    ("attn_v", Take::Matrix, "self_attn.v_proj"),
    ("attn_output", Take::Matrix, "self_attn.out_proj"),
];
const FEED_FORWARD: [(&str, Take, &str); 4] = [
    ("ffn_norm", Take::NormBefore, "feed_forward.w1"),
    ("ffn_gate", Take::Matrix, "feed_forward.w1"),
    ("ffn_up", Take::Matrix, "feed_forward.w3"),
    ("ffn_down", Take::Matrix, "feed_forward.w2"),
];

pub fn lfm2(checkpoint: &Checkpoint, model: &Model, options: &ExportOptions) -> Result<Contents> {
    let (config, attentions) = (&checkpoint.decoder_config()?, attentions(model));
    let (width, taps) = (config.size("hidden_size")?, config.size_or("conv_L_cache", 3)?);
    let refuse = |what: &str| Err(beyond_llama_cpp(checkpoint, "config.json", what));
    let Some(attention) = attentions.first().filter(|it| it.heads * it.head_size == width) else {
        return refuse("an LFM2 without attention, or whose `head_dim` is not its width over its heads");
    };
    if config.or("conv_bias", false)? || taps < 2 {
        return refuse("an LFM2 with `conv_bias`, or with a `conv_L_cache` of 1");
    }

    let mut file = decoder::begin("lfm2", config, model, options)?;
    let blocks = 0..config.size("num_hidden_layers")?;
    let convolves: Vec<bool> = blocks.map(|block| decoder::in_block(model, block, "conv.in_proj").is_ok()).collect();
    file.set_sizes([
        ("feed_forward_length", decoder::in_block(model, 0, "feed_forward.w1")?.rows),
        ("attention.head_count", attention.heads),
        ("shortconv.l_cache", taps),
    ]);
    // llama.cpp knows a convolution by its lack of heads.
    file.set_each("attention.head_count_kv", convolves.iter().map(|&it| if it { 0 } else { attention.key_heads }));
    file.set("attention.layer_norm_rms_epsilon", config.positive("norm_eps", Some(1e-5))?);
    if decoder::set_rope(&mut file, attention, decoder::rope_base(config, 1e6)?).is_some() {
        return refuse("an LFM2 whose RoPE is scaled other than linearly");
    }

    for (block, convolves) in convolves.into_iter().enumerate() {
        decoder::add_block(&mut file, model, block, if convolves { &CONVOLUTION } else { &ATTENTION })?;
        if convolves {
            let name = format!("{}.layers.{block}.conv.conv.weight", checkpoint.decoder_prefix());
            let filter = checkpoint.tensors.values(&name, &[width, 1, taps])?;
            file.floats(&format!("blk.{block}.shortconv.conv.weight"), &[taps, width], filter);
        }
        decoder::add_block(&mut file, model, block, &FEED_FORWARD)?;
    }
    // The name is llama.cpp's, though the norm comes last.
    decoder::end(file, model, "token_embd_norm")
}
