//! Llama, and the Qwen decoders that differ from it only in biases and head norms.

use serde_json::json;

use super::Request;
use super::parts::{self, Decoder, Heads, Language, Place};
use crate::error::Result;
use crate::import::hf::Builder;
use crate::import::hf::checkpoint::{Checkpoint, Config};
use crate::ir::{Model, Op, Value};

#[derive(Default)]
pub struct Llama {
    projection_bias: bool,
    output_bias: bool,
    feed_forward_bias: bool,
    /// Queries and keys are normalized head by head.
    head_norms: bool,
}

pub fn llama(checkpoint: &Checkpoint, request: Request) -> Result<Model> {
    language(checkpoint, checkpoint.config.clone())?.text_model(checkpoint, request, &Llama::read(&checkpoint.config)?)
}

pub fn qwen2(checkpoint: &Checkpoint, request: Request) -> Result<Model> {
    let qwen = Llama { projection_bias: true, ..Llama::default() };
    language(checkpoint, checkpoint.config.clone())?.text_model(checkpoint, request, &qwen)
}

pub fn qwen3(checkpoint: &Checkpoint, request: Request) -> Result<Model> {
    let qwen = Llama { head_norms: true, feed_forward_bias: false, ..Llama::read(&checkpoint.config)? };
    language(checkpoint, checkpoint.config.with_defaults(json!({ "head_dim": 128 })))?
        .text_model(checkpoint, request, &qwen)
}

fn language(checkpoint: &Checkpoint, config: Config) -> Result<Language> {
    Ok(Language::new(checkpoint, config, checkpoint.config.or("tie_word_embeddings", false)?))
}

impl Llama {
    pub fn read(config: &Config) -> Result<Self> {
        let (bias, feed_forward_bias) = (config.or("attention_bias", false)?, config.or("mlp_bias", false)?);
        Ok(Self { projection_bias: bias, output_bias: bias, feed_forward_bias, head_norms: false })
    }
}

impl Decoder for Llama {
    fn last_state(&self, b: &mut Builder, language: &Language, mut x: Value, place: Place) -> Result<Value> {
        let config = &language.config;
        config.expect("use_sliding_window", false)?;
        config.expect("is_causal", true)?;
        if config.or("layer_types", Vec::<String>::new())?.iter().any(|kind| kind != "full_attention") {
            return Err(config.unsupported("layer_types", "\"full_attention\" throughout"));
        }
        let (width, inner, heads) = (b.width(x), config.size("intermediate_size")?, Heads::read(config)?);
        let frequencies = parts::rope_frequencies(config, heads.size)?;
        let activation = parts::activation(config, "hidden_act", "silu")?;
        let epsilon = config.positive("rms_norm_eps", Some(1e-6))?;

        for layer in 0..config.size("num_hidden_layers")? {
            let name = |part: &str| language.name(&format!("layers.{layer}.{part}"));

            let normed = b.rms_norm(&name("input_layernorm"), x, width, epsilon)?;
            let mut placed = |part: &str, count: usize| -> Result<_> {
                let mut y =
                    b.linear(&name(&format!("{part}_proj")), normed, count * heads.size, self.projection_bias)?;
                if self.head_norms {
                    y = b.rms_norm(&name(&format!("{part}_norm")), y, heads.size, epsilon)?;
                }
                Ok(b.rope(y, place.positions, &frequencies))
            };
            let (q, k) = (placed("self_attn.q", heads.queries)?, placed("self_attn.k", heads.keys)?);
            let v = b.linear(&name("self_attn.v_proj"), normed, heads.keys * heads.size, self.projection_bias)?;
            let mixed = heads.attend(b, [q, k, v], place, None);
            let update = b.linear(&name("self_attn.o_proj"), mixed, width, self.output_bias)?;
            x = b.add(x, update);

            let normed = b.rms_norm(&name("post_attention_layernorm"), x, width, epsilon)?;
            let names = ["mlp.gate_proj", "mlp.up_proj", "mlp.down_proj"].map(name);
            let linear = |b: &mut Builder, name: &str, x, width| b.linear(name, x, width, self.feed_forward_bias);
            let update = parts::gated(b, names, (normed, inner, activation), linear)?;
            x = b.add(x, update);
        }
        // Old checkpoints stored RoPE's frequencies, which the configuration gives anyway.
        b.tensors.check_all_taken(|name| name.starts_with(&language.name("layers.")) && !name.ends_with("inv_freq"))?;

        let last = b.apply(Op::LastToken, &[x]);
        b.rms_norm(&language.name("norm"), last, width, epsilon)
    }
}
