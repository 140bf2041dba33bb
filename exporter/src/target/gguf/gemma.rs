//! The text models of Gemma 3 and Gemma 4.

use modelcut_formats::gguf::Value;
use modelcut_manifests::export::ExportOptions;

use super::beyond_llama_cpp;
use super::contents::{Contents, Order};
use super::decoder::{self, FEED_FORWARD, Take};
use super::layer::{Attention, Layer, activates_only_by, attentions};
use crate::error::Result;
use crate::import::hf::checkpoint::{Checkpoint, Config};
use crate::ir::{Activation, Model};

const ATTENTION: [(&str, Take, &str); 5] = [
    ("attn_norm", Take::NormBefore, "self_attn.q_proj"),
    ("attn_q", Take::Matrix, "self_attn.q_proj"),
    ("attn_output", Take::Matrix, "self_attn.o_proj"),
    ("post_attention_norm", Take::NormAfter, "self_attn.o_proj"),
    ("post_ffw_norm", Take::NormAfter, "mlp.down_proj"),
];
const KEYS: [(&str, Take, &str); 3] = [
    ("attn_k", Take::Matrix, "self_attn.k_proj"),
    ("attn_k_norm", Take::NormAfter, "self_attn.k_proj"),
    ("attn_v", Take::Matrix, "self_attn.v_proj"),
];
const OWN_EMBEDDING: [(&str, Take, &str); 3] = [
    ("inp_gate", Take::Matrix, "per_layer_input_gate"),
    ("proj", Take::Matrix, "per_layer_projection"),
    ("post_norm", Take::NormAfter, "per_layer_projection"),
];

/// llama.cpp takes a Gemma 3 of this many blocks for the largest, and scales its scores as that one's.
const BLOCKS_OF_27B: usize = 62;

pub fn gemma3(checkpoint: &Checkpoint, model: &Model, options: &ExportOptions) -> Result<Contents> {
    let (config, attentions) = (&checkpoint.config, attentions(model));
    let mut file = begin("gemma3", checkpoint, model, options, &attentions)?;
    if let Some(full) = attentions.iter().find(|attention| attention.window.is_none())
        && decoder::set_rope(&mut file, full, full_base(config)?).is_some()
    {
        return refuse(checkpoint, "a Gemma 3 whose RoPE is scaled other than linearly");
    }
    // Older versions know only the period, and not a list.
    let period = attentions.iter().position(|attention| attention.window.is_none()).unwrap_or(attentions.len()) + 1;
    if attentions.iter().zip(1..).all(|(attention, number)| attention.window.is_none() == (number % period == 0)) {
        file.set("attention.sliding_window_pattern", period as u32);
    }
    for (block, attention) in attentions.iter().enumerate() {
        let assumed = if attentions.len() == BLOCKS_OF_27B {
            config.size("hidden_size")? / attention.heads
        } else {
            attention.head_size
        };
        add_block(&mut file, model, block, (assumed as f32 / attention.head_size as f32).sqrt())?;
        decoder::add_block(&mut file, model, block, &KEYS)?;
    }
    decoder::end(file, model, "output_norm")
}

pub fn gemma4(checkpoint: &Checkpoint, model: &Model, options: &ExportOptions) -> Result<Contents> {
    let (config, attentions) = (&checkpoint.decoder_config()?, attentions(model));
    let vector =
        |name: &str, length| checkpoint.tensors.vector(&format!("{}.{name}", checkpoint.decoder_prefix()), length);
    let reuses = |block: usize| attentions[..block].iter().any(|earlier| earlier.keys == attentions[block].keys);
    let with_keys = (0..attentions.len()).take_while(|&block| !reuses(block)).count();
    // llama.cpp takes the last block with keys for a full one, and the one before it for a sliding one.
    let source =
        |attention: &Attention| attentions.get(with_keys.checked_sub(1 + usize::from(attention.window.is_some()))?);
    if with_keys < 2 || attentions[with_keys..].iter().any(|it| source(it).is_none_or(|source| source.keys != it.keys))
    {
        return refuse(
            checkpoint,
            "a Gemma 4 whose shared keys are not those of a sliding block and the full one after it",
        );
    }

    let mut file = begin("gemma4", checkpoint, model, options, &attentions)?;
    let base = full_base(config)?;
    file.set("rope.freq_base", base);
    attentions.last().iter().for_each(|full| file.vector("rope_freqs.weight", decoder::rope_stretches(full, base)));
    let own_width = decoder::in_block(model, 0, "per_layer_input_gate").map_or(0, |gate| gate.rows);
    file.set_sizes([
        ("attention.shared_kv_layers", attentions.len() - with_keys),
        ("embedding_length_per_layer_input", own_width),
    ]);
    if own_width > 0 {
        file.layer("per_layer_token_embd", Layer::named(model, "embed_tokens_per_layer")?, Order::Kept);
        file.layer("per_layer_model_proj", Layer::named(model, "per_layer_model_projection")?, Order::Kept);
        file.vector("per_layer_proj_norm.weight", vector("per_layer_projection_norm.weight", own_width)?);
    }
    for (block, attention) in attentions.iter().enumerate() {
        // The graph's attention divides by the root of a head's size, and llama.cpp's does not.
        add_block(&mut file, model, block, (attention.head_size as f32).sqrt().recip())?;
        decoder::add_block(&mut file, model, block, if block < with_keys { &KEYS } else { &[] })?;
        decoder::add_block(&mut file, model, block, if own_width > 0 { &OWN_EMBEDDING } else { &[] })?;
        let scale = vector(&format!("layers.{block}.layer_scalar"), 1)?;
        file.vector(&format!("blk.{block}.layer_output_scale.weight"), scale);
    }
    decoder::end(file, model, "output_norm")
}

fn begin(
    architecture: &'static str,
    checkpoint: &Checkpoint,
    model: &Model,
    options: &ExportOptions,
    attentions: &[Attention],
) -> Result<Contents> {
    let config = &checkpoint.decoder_config()?;
    // The last is the cap on the logits.
    if !activates_only_by(model, &[Activation::GeluTanh, Activation::Tanh]) || config.or("attention_bias", false)? {
        return refuse(checkpoint, "a Gemma with `attention_bias`, or with another activation than gelu_pytorch_tanh");
    }
    let mut file = decoder::begin(architecture, config, model, options)?;
    let inner = (0..attentions.len()).map(|block| Ok(decoder::in_block(model, block, "mlp.up_proj")?.rows));
    file.set_each("feed_forward_length", inner.collect::<Result<Vec<_>>>()?);
    file.set_each("attention.head_count", attentions.iter().map(|attention| attention.heads));
    file.set_each("attention.head_count_kv", attentions.iter().map(|attention| attention.key_heads));
    file.set("attention.layer_norm_rms_epsilon", config.positive("rms_norm_eps", Some(1e-6))?);
    file.set("final_logit_softcapping", config.or("final_logit_softcapping", 0f32)?);

    let (sliding, full): (Vec<&Attention>, Vec<&Attention>) = attentions.iter().partition(|it| it.window.is_some());
    let base = config.section("rope_parameters")?.section("sliding_attention")?;
    let base = base.positive("rope_theta", Some(config.positive("rope_local_base_freq", Some(1e4))?))?;
    if sliding.iter().flat_map(|attention| decoder::rope_stretches(attention, base)).any(|stretch| stretch != 1.0) {
        return refuse(checkpoint, "a Gemma whose sliding blocks scale their RoPE");
    }
    for (kind, other, suffix) in [(&full, &sliding, ""), (&sliding, &full, "_swa")] {
        let Some(size) = kind.first().or(other.first()).map(|attention| attention.head_size) else { continue };
        if kind.iter().any(|attention| attention.head_size != size) {
            return refuse(checkpoint, "a Gemma whose blocks of one kind have heads of different sizes");
        }
        decoder::set_head_size(&mut file, size, suffix);
    }
    file.set("rope.freq_base_swa", base);
    file.set("attention.sliding_window", sliding.first().and_then(|it| it.window).unwrap_or(0) as u32);
    file.set(
        "attention.sliding_window_pattern",
        Value::Bools(attentions.iter().map(|it| it.window.is_some()).collect()),
    );
    Ok(file)
}

/// The graph keeps the scale of the scores in the queries' norm, so `factor` makes up for llama.cpp's own.
fn add_block(file: &mut Contents, model: &Model, block: usize, factor: f32) -> Result<()> {
    let query_norm = [("attn_q_norm", Take::ScaledNormAfter(factor), "self_attn.q_proj")];
    decoder::add_block(file, model, block, &[&ATTENTION[..], &query_norm, &FEED_FORWARD].concat())
}

fn full_base(config: &Config) -> Result<f32> {
    let rope = config.section("rope_parameters")?.section("full_attention")?;
    rope.positive("rope_theta", Some(config.positive("rope_theta", Some(1e6))?))
}

fn refuse(checkpoint: &Checkpoint, what: &str) -> Result<Contents> {
    Err(beyond_llama_cpp(checkpoint, "config.json", what))
}
