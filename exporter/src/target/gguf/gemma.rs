//! The text models of Gemma 3 and Gemma 4, and what Gemma 3n shares with them.

use modelcut_formats::gguf::Value;
use modelcut_manifests::export::ExportOptions;

use super::decoder::{self, FEED_FORWARD, Take};
use super::layer::Layer;
use super::{Contents, Order, beyond_llama_cpp};
use crate::error::Result;
use crate::ir::{Activation, Block, DecoderConfig, Model};

const ATTENTION: [(&str, Take, &str); 5] = [
    ("attn_norm", Take::NormBefore, "self_attn.q_proj"),
    ("attn_q", Take::Matrix, "self_attn.q_proj"),
    ("attn_output", Take::Matrix, "self_attn.o_proj"),
    ("post_attention_norm", Take::NormAfter, "self_attn.o_proj"),
    ("post_ffw_norm", Take::NormAfter, "mlp.down_proj"),
];
pub const KEYS: [(&str, Take, &str); 3] = [
    ("attn_k", Take::Matrix, "self_attn.k_proj"),
    ("attn_k_norm", Take::NormAfter, "self_attn.k_proj"),
    ("attn_v", Take::Matrix, "self_attn.v_proj"),
];
pub const OWN_EMBEDDING: [(&str, Take, &str); 3] = [
    ("inp_gate", Take::Matrix, "per_layer_input_gate"),
    ("proj", Take::Matrix, "per_layer_projection"),
    ("post_norm", Take::NormAfter, "per_layer_projection"),
];

/// llama.cpp takes a Gemma 3 of this many blocks for the largest, and scales its scores as that one's.
const BLOCKS_OF_27B: usize = 62;

pub fn gemma3(model: &Model, options: &ExportOptions) -> Result<Contents> {
    let (mut file, DecoderConfig { blocks, width, .. }) = begin("gemma3", model, options)?;
    set_linear_rope(&mut file, model, blocks)?;
    // Older versions know only the period, and not a list.
    let period = blocks.iter().position(|block| !slides(block)).unwrap_or(blocks.len()) + 1;
    if blocks.iter().zip(1..).all(|(block, number)| slides(block) != (number % period == 0)) {
        file.set("attention.sliding_window_pattern", period as u32);
    }
    for (index, Block { heads, .. }) in blocks.iter().enumerate() {
        let assumed = if blocks.len() == BLOCKS_OF_27B { width / heads.queries } else { heads.size };
        add_block(&mut file, model, index, (assumed as f32 / heads.size as f32).sqrt())?;
        decoder::add_block(&mut file, model, index, &KEYS)?;
    }
    decoder::end(file, model, "output_norm")
}

pub fn gemma4(model: &Model, options: &ExportOptions) -> Result<Contents> {
    let (mut file, config @ DecoderConfig { blocks, .. }) = begin("gemma4", model, options)?;
    let with_keys = blocks.iter().take_while(|it| !it.mixer.reuses()).count();
    // llama.cpp takes the last block with keys for a full one, and the one before it for a sliding one.
    let source = |block| blocks[..with_keys].iter().rev().position(|other| slides(other) == slides(block));
    if with_keys < 2 || blocks[with_keys..].iter().any(|block| source(block) != Some(slides(block).into())) {
        let what = "a Gemma 4 whose shared keys are not those of a sliding block and the full one after it";
        return Err(beyond_llama_cpp(model, what));
    }

    let full = &blocks[blocks.len() - 1].rope;
    file.set("rope.freq_base", full.base);
    file.vector("rope_freqs.weight", decoder::rope_stretches(full));
    file.set("attention.shared_kv_layers", (blocks.len() - with_keys) as u32);
    let own_width = add_own_embeddings(&mut file, model, config)?;
    for (block, Block { heads, .. }) in blocks.iter().enumerate() {
        // The graph's attention divides by the root of a head's size, and llama.cpp's does not.
        add_block(&mut file, model, block, (heads.size as f32).sqrt().recip())?;
        decoder::add_block(&mut file, model, block, if block < with_keys { &KEYS } else { &[] })?;
        decoder::add_block(&mut file, model, block, if own_width > 0 { &OWN_EMBEDDING } else { &[] })?;
        let scale = model.source.tensors.vector(&config.name(&format!("layers.{block}.layer_scalar")), 1)?;
        file.vector(&format!("blk.{block}.layer_output_scale.weight"), scale);
    }
    decoder::end(file, model, "output_norm")
}

pub fn begin<'a>(name: &str, model: &'a Model, options: &ExportOptions) -> Result<(Contents, &'a DecoderConfig)> {
    let (mut file, config @ DecoderConfig { blocks, .. }) = decoder::begin(name, model, options)?;
    let refuse = |what| Err(beyond_llama_cpp(model, what));
    if config.activation != Activation::GeluTanh || decoder::has_attention_bias(model) {
        return refuse("a Gemma with `attention_bias`, or with another activation than gelu_pytorch_tanh");
    }
    file.set_each("feed_forward_length", blocks.iter().map(|block| block.inner));
    file.set_each("attention.head_count", blocks.iter().map(|block| block.heads.queries));
    file.set_each("attention.head_count_kv", blocks.iter().map(|block| block.heads.keys));
    file.set("attention.layer_norm_rms_epsilon", config.epsilon);
    file.set("final_logit_softcapping", config.logit_cap.unwrap_or(0.0));

    let (sliding, full): (Vec<&Block>, Vec<&Block>) = blocks.iter().partition(|block| slides(block));
    if sliding.iter().flat_map(|block| decoder::rope_stretches(&block.rope)).any(|stretch| stretch != 1.0) {
        return refuse("a Gemma whose sliding blocks scale their RoPE");
    }
    for (kind, suffix) in [(&full, ""), (&sliding, "_swa")] {
        let size = kind.first().unwrap_or(&&blocks[0]).heads.size;
        if kind.iter().any(|block| block.heads.size != size) {
            return refuse("a Gemma whose blocks of one kind have heads of different sizes");
        }
        decoder::set_head_size(&mut file, size, suffix);
    }
    let Block { rope, mixer, .. } = sliding.first().copied().unwrap_or(&blocks[0]);
    file.set("rope.freq_base_swa", rope.base);
    file.set("attention.sliding_window", mixer.window().unwrap_or(0) as u32);
    file.set("attention.sliding_window_pattern", Value::Bools(blocks.iter().map(slides).collect()));
    Ok((file, config))
}

/// Of the full blocks.
pub fn set_linear_rope(file: &mut Contents, model: &Model, blocks: &[Block]) -> Result<()> {
    match blocks.iter().find(|block| !slides(block)).and_then(|block| decoder::set_rope(file, &block.rope)) {
        Some(_) => Err(beyond_llama_cpp(model, "a Gemma 3 whose RoPE is scaled other than linearly")),
        None => Ok(()),
    }
}

/// What gives each block an embedding of its own. Returns the width of that, which is 0 if they have none.
pub fn add_own_embeddings(file: &mut Contents, model: &Model, config: &DecoderConfig) -> Result<usize> {
    let width = decoder::in_block(model, 0, "per_layer_input_gate").map_or(0, |gate| gate.rows);
    file.set("embedding_length_per_layer_input", width as u32);
    if width > 0 {
        file.layer("per_layer_token_embd", Layer::named(model, "embed_tokens_per_layer")?, Order::Kept);
        file.layer("per_layer_model_proj", Layer::named(model, "per_layer_model_projection")?, Order::Kept);
        let gain = model.source.tensors.vector(&config.name("per_layer_projection_norm.weight"), width)?;
        file.vector("per_layer_proj_norm.weight", gain);
    }
    Ok(width)
}

pub fn slides(block: &Block) -> bool {
    block.mixer.window().is_some()
}

/// The graph keeps the scale of the scores in the queries' norm, so `factor` makes up for llama.cpp's own.
pub fn add_block(file: &mut Contents, model: &Model, block: usize, factor: f32) -> Result<()> {
    let query_norm = [("attn_q_norm", Take::ScaledNormAfter(factor), "self_attn.q_proj")];
    decoder::add_block(file, model, block, &[&ATTENTION[..], &query_norm, &FEED_FORWARD].concat())
}
