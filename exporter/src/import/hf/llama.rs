//! Llama, and the Qwen decoders that differ from it only in biases and head norms.

use serde_json::json;

use super::parts::{self, Decoder, KvCache, Language};
use super::{Builder, Checkpoint, Config, Request};
use crate::error::Result;
use crate::ir::{Block, DecoderConfig, Mixer, Model, Op, Value};

/// What a family calls the parts of a block, and which of them it has.
pub struct Llama {
    /// Before the mixing of tokens, before the feed-forward layers, and after the last block.
    pub norms: [&'static str; 3],
    /// Queries and keys are normalized head by head, by norms whose names end in this.
    pub head_norms: Option<&'static str>,
    pub output: &'static str,
    pub feed_forward: [&'static str; 3],
    /// Of the queries, keys and values; of the output; and of the feed-forward layers.
    pub biases: [bool; 3],
}

pub fn llama(checkpoint: &Checkpoint, request: Request) -> Result<Model> {
    language(checkpoint, request, &checkpoint.config)?.text_model(&Llama::read(&checkpoint.config)?)
}

pub fn qwen2(checkpoint: &Checkpoint, request: Request) -> Result<Model> {
    let qwen = Llama { biases: [true, false, false], ..Llama::PLAIN };
    language(checkpoint, request, &checkpoint.config)?.text_model(&qwen)
}

pub fn qwen3(checkpoint: &Checkpoint, request: Request) -> Result<Model> {
    let bias = checkpoint.config.or("attention_bias", false)?;
    let qwen = Llama { head_norms: Some("norm"), biases: [bias, bias, false], ..Llama::PLAIN };
    language(checkpoint, request, &checkpoint.config.with_defaults(json!({ "head_dim": 128 })))?.text_model(&qwen)
}

pub fn language<'a>(checkpoint: &'a Checkpoint, request: Request, config: &Config) -> Result<Language<'a>> {
    config.expect("use_sliding_window", false)?;
    config.expect("is_causal", true)?;
    let (inner, heads) = (config.size("intermediate_size")?, parts::read_heads(config)?);
    let block = Block { mixer: Mixer::FULL_ATTENTION, heads, rope: parts::read_rope(config, heads.size)?, inner };
    let blocks = vec![block; parts::layer_types(config, None, |_| false)?.len()];
    let layers = (blocks, config.activation("hidden_act", "silu")?, config.positive("rms_norm_eps", Some(1e-6))?);
    Language::read((checkpoint, request), config, layers, checkpoint.config.or("tie_word_embeddings", false)?)
}

impl Llama {
    pub const PLAIN: Self = Self {
        norms: ["input_layernorm", "post_attention_layernorm", "norm"],
        head_norms: None,
        output: "self_attn.o_proj",
        feed_forward: ["mlp.gate_proj", "mlp.up_proj", "mlp.down_proj"],
        biases: [false; 3],
    };

    pub fn read(config: &Config) -> Result<Self> {
        let bias = config.or("attention_bias", false)?;
        Ok(Self { biases: [bias, bias, config.or("mlp_bias", false)?], ..Self::PLAIN })
    }
}

impl Decoder for Llama {
    fn last_state(&self, b: &mut Builder, decoder: &DecoderConfig, mut x: Value, cache: KvCache) -> Result<Value> {
        let &DecoderConfig { width, activation, epsilon, .. } = decoder;
        let [projection_bias, output_bias, feed_forward_bias] = self.biases;
        for (layer, block @ &Block { heads, inner, .. }) in decoder.blocks.iter().enumerate() {
            let name = |part: &str| decoder.name(&format!("layers.{layer}.{part}"));

            let normed = b.rms_norm(&name(self.norms[0]), x, width, epsilon)?;
            let update = if let Mixer::Convolution { taps, biased } = block.mixer {
                parts::convolve(b, &name("conv"), (taps, biased), normed, cache)?
            } else {
                let mut placed = |part: &str, count: usize| -> Result<_> {
                    let mut y =
                        b.linear(&name(&format!("{part}_proj")), normed, count * heads.size, projection_bias)?;
                    if let Some(norm) = self.head_norms {
                        y = b.rms_norm(&name(&format!("{part}_{norm}")), y, heads.size, epsilon)?;
                    }
                    Ok(b.rope(y, cache.positions, &block.rope.frequencies))
                };
                let (q, k) = (placed("self_attn.q", heads.queries)?, placed("self_attn.k", heads.keys)?);
                let v = b.linear(&name("self_attn.v_proj"), normed, heads.keys * heads.size, projection_bias)?;
                let mixed = cache.attend(b, block, [q, k, v]);
                b.linear(&name(self.output), mixed, width, output_bias)?
            };
            x = b.add(x, update);

            let normed = b.rms_norm(&name(self.norms[1]), x, width, epsilon)?;
            let linear = |b: &mut Builder, name: &str, x, width| b.linear(name, x, width, feed_forward_bias);
            let update = parts::gated(b, self.feed_forward.map(name), (normed, inner, activation), linear)?;
            x = b.add(x, update);
        }
        // Old checkpoints stored RoPE's frequencies, which the configuration gives anyway.
        b.tensors.check_all_taken(|name| name.starts_with(&decoder.name("layers.")) && !name.ends_with("inv_freq"))?;

        let last = b.apply(Op::LastToken, &[x]);
        b.rms_norm(&decoder.name(self.norms[2]), last, width, epsilon)
    }
}
