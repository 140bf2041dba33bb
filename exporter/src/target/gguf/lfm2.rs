//! The text models of LFM2 and LFM2.5.

use modelcut_manifests::export::ExportOptions;

use super::decoder::{self, Take};
use super::{Contents, beyond_llama_cpp};
use crate::error::Result;
use crate::ir::{Block, Mixer, Model};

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

pub fn contents(model: &Model, options: &ExportOptions) -> Result<Contents> {
    let (mut file, config) = decoder::begin("lfm2", model, options)?;
    let (Block { heads, rope, inner, .. }, refuse) = (&config.blocks[0], |what| Err(beyond_llama_cpp(model, what)));
    let convolution = |block: &Block| match block.mixer {
        Mixer::Convolution { taps, biased } => Some((taps, biased)),
        _ => None,
    };
    let convolves = Vec::from_iter(config.blocks.iter().map(|block| convolution(block).is_some()));
    if !convolves.contains(&false) || heads.queries * heads.size != config.width {
        return refuse("an LFM2 without attention, or whose `head_dim` is not its width over its heads");
    }
    // The key is needed even where no block convolves.
    let (taps @ 2.., false) = config.blocks.iter().find_map(convolution).unwrap_or((3, false)) else {
        return refuse("an LFM2 with `conv_bias`, or with a `conv_L_cache` of 1");
    };

    file.set_sizes([
        ("feed_forward_length", *inner),
        ("attention.head_count", heads.queries),
        ("shortconv.l_cache", taps),
    ]);
    // llama.cpp knows a convolution by its lack of heads.
    file.set_each("attention.head_count_kv", convolves.iter().map(|&it| if it { 0 } else { heads.keys }));
    file.set("attention.layer_norm_rms_epsilon", config.epsilon);
    if decoder::set_rope(&mut file, rope).is_some() {
        return refuse("an LFM2 whose RoPE is scaled other than linearly");
    }

    for (block, convolves) in convolves.into_iter().enumerate() {
        decoder::add_block(&mut file, model, block, if convolves { &CONVOLUTION } else { &ATTENTION })?;
        if convolves {
            let name = config.name(&format!("layers.{block}.conv.conv.weight"));
            let filter = model.source.tensors.values(&name, &[config.width, 1, taps])?;
            file.floats(&format!("blk.{block}.shortconv.conv.weight"), &[taps, config.width], filter);
        }
        decoder::add_block(&mut file, model, block, &FEED_FORWARD)?;
    }
    // The name is llama.cpp's, though the norm comes last.
    decoder::end(file, model, "token_embd_norm")
}
