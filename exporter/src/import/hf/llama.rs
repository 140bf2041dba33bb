//! Llama, and the decoders that differ from it only in biases, head norms, windows and fused layers. Each may be an embedder.

use modelcut_manifests::export::WeightRole;
use serde_json::json;

use super::parts::{self, Decoder, Form, KvCache, Language, Layers, SentenceHead, TextInput};
use super::{Builder, Checkpoint, Config, Request};
use crate::error::Result;
use crate::ir::{Block, DecoderConfig, Mixer, Model, Op, Value};

/// An embedder's cache and scores grow with it, and these checkpoints would allow tens of thousands.
const DEFAULT_EMBEDDED_TOKENS: usize = 512;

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
    /// Whether the layers that read one value are stored as one.
    pub is_fused: bool,
}

pub fn llama(checkpoint: &Checkpoint, request: Request) -> Result<Model> {
    let config = &checkpoint.config;
    Llama::read(config)?.model(checkpoint, request, config, layers(config, None, 0)?)
}

pub fn mistral(checkpoint: &Checkpoint, request: Request) -> Result<Model> {
    let config = &checkpoint.config.with_defaults(json!({ "num_key_value_heads": 8 }));
    Llama::PLAIN.model(checkpoint, request, config, layers(config, window(config, Some(4096))?, 0)?)
}

pub fn phi3(checkpoint: &Checkpoint, request: Request) -> Result<Model> {
    let defaults = json!({ "rms_norm_eps": 1e-5, "original_max_position_embeddings": 4096 });
    let config = &checkpoint.config.with_defaults(defaults);
    config.expect("layer_types", serde_json::Value::Null)?;
    Llama { is_fused: true, ..Llama::PLAIN }.model(
        checkpoint,
        request,
        config,
        layers(config, window(config, None)?, 0)?,
    )
}

pub fn qwen2(checkpoint: &Checkpoint, request: Request) -> Result<Model> {
    let config = &checkpoint.config;
    Llama { biases: [true, false, false], ..Llama::PLAIN }.model(checkpoint, request, config, qwen_layers(config)?)
}

pub fn qwen3(checkpoint: &Checkpoint, request: Request) -> Result<Model> {
    let config = &checkpoint.config.with_defaults(json!({ "head_dim": 128 }));
    let bias = config.or("attention_bias", false)?;
    let qwen = Llama { head_norms: Some("norm"), biases: [bias, bias, false], ..Llama::PLAIN };
    qwen.model(checkpoint, request, config, qwen_layers(config)?)
}

pub fn language<'a>(checkpoint: &'a Checkpoint, request: Request, config: &Config) -> Result<Language<'a>> {
    let tied = checkpoint.config.or("tie_word_embeddings", false)?;
    Language::read((checkpoint, request), config, layers(config, None, 0)?, tied)
}

/// A null says that there is none, and only a missing key leaves it to the family.
fn window(config: &Config, usual: Option<usize>) -> Result<Option<usize>> {
    const KEY: &str = "sliding_window";
    if config.has(KEY) { config.raw(KEY).map(|_| config.size(KEY)).transpose() } else { Ok(usual) }
}

fn qwen_layers(config: &Config) -> Result<Layers> {
    let window = if config.or("use_sliding_window", false)? { window(config, Some(4096))? } else { None };
    layers(config, window, config.or("max_window_layers", 28)?)
}

/// Unless a list says otherwise, the layers from `first_sliding` on see only the `window`.
fn layers(config: &Config, window: Option<usize>, first_sliding: usize) -> Result<Layers> {
    config.expect("is_causal", true)?;
    let (inner, heads) = (config.size("intermediate_size")?, parts::read_heads(config)?);
    let rope = parts::read_rope(config, heads.size)?;
    let block = |slides| {
        let mixer = Mixer::Attention { window: window.filter(|_| slides), reuses: false };
        Block { mixer, heads, rope: rope.clone(), inner }
    };
    let sliding = parts::layer_types(config, window.and(Some("sliding_attention")), |layer| layer >= first_sliding)?;
    let blocks = sliding.into_iter().map(block).collect();
    Ok((blocks, config.activation("hidden_act", "silu")?, config.positive("rms_norm_eps", Some(1e-6))?))
}

impl Llama {
    pub const PLAIN: Self = Self {
        norms: ["input_layernorm", "post_attention_layernorm", "norm"],
        head_norms: None,
        output: "self_attn.o_proj",
        feed_forward: ["mlp.gate_proj", "mlp.up_proj", "mlp.down_proj"],
        biases: [false; 3],
        is_fused: false,
    };

    pub fn read(config: &Config) -> Result<Self> {
        let bias = config.or("attention_bias", false)?;
        Ok(Self { biases: [bias, bias, config.or("mlp_bias", false)?], ..Self::PLAIN })
    }

    fn model(&self, checkpoint: &Checkpoint, request: Request, config: &Config, layers: Layers) -> Result<Model> {
        if request.pooling.is_none() && !checkpoint.folder.join("modules.json").exists() {
            let tied = config.or("tie_word_embeddings", false)?;
            return Language::read((checkpoint, request), config, layers, tied)?.text_model(self);
        }
        let (head, mut b) = (SentenceHead::read(checkpoint, request.pooling)?, Builder::new(checkpoint));
        let decoder = parts::read_decoder(checkpoint, config, layers)?;
        if checkpoint.require_tokenizer()?.opening_of_template.is_some() {
            let cause = "its chat template starts a text with a token that the tokenizer itself does not add";
            return Err(checkpoint.error_in(
                "tokenizer_config.json",
                cause,
                "remove the template, which no embedder uses",
            ));
        }
        let usual = head.usual_length(checkpoint)?.min(DEFAULT_EMBEDDED_TOKENS);
        let text = TextInput::declare(&mut b, request, Form::Text(&head.prompt), usual, decoder.positions)?;
        let start = b.apply(Op::Indices([0].into()), &[]);
        let cache = KvCache { positions: b.apply(Op::Positions, &[text.tokens, start]), context: text.max_tokens };
        let table =
            b.matrix(&decoder.name("embed_tokens"), WeightRole::Vocabulary, [decoder.vocabulary, decoder.width])?;
        let words = b.embed(text.tokens, table);
        let x = self.states(&mut b, &decoder, words, cache)?;
        let model = head.finish(b, request, (x, text), |b, x| self.last_norm(b, &decoder, x))?;
        Ok(Model { decoder: Some(decoder), ..model })
    }

    /// Of every token, before the last norm.
    fn states(&self, b: &mut Builder, decoder: &DecoderConfig, mut x: Value, cache: KvCache) -> Result<Value> {
        let &DecoderConfig { width, activation, epsilon, .. } = decoder;
        for (layer, block @ &Block { inner, .. }) in decoder.blocks.iter().enumerate() {
            let name = |part: &str| decoder.name(&format!("layers.{layer}.{part}"));

            let normed = b.rms_norm(&name(self.norms[0]), x, width, epsilon)?;
            let update = if let Mixer::Convolution { taps, biased } = block.mixer {
                parts::convolve(b, &name("conv"), (taps, biased), normed, cache)?
            } else {
                let placed = self.project(b, &name("self_attn"), (block, epsilon), normed, cache)?;
                let mixed = cache.attend(b, block, placed);
                b.linear(&name(self.output), mixed, width, self.biases[1])?
            };
            x = b.add(x, update);

            let normed = b.rms_norm(&name(self.norms[1]), x, width, epsilon)?;
            let update = if self.is_fused {
                let halves = b.linear_parts(&name("mlp.gate_up_proj"), normed, &[inner; 2], false)?;
                let gate = b.activate(halves[0], activation);
                let product = b.multiply(gate, halves[1]);
                b.linear(&name(self.feed_forward[2]), product, width, false)?
            } else {
                let linear = |b: &mut Builder, name: &str, x, width| b.linear(name, x, width, self.biases[2]);
                parts::gated(b, self.feed_forward.map(name), (normed, inner, activation), linear)?
            };
            x = b.add(x, update);
        }
        // Old checkpoints stored RoPE's frequencies, which the configuration gives anyway.
        b.tensors.check_all_taken(|name| name.starts_with(&decoder.name("layers.")) && !name.ends_with("inv_freq"))?;
        Ok(x)
    }

    /// The queries, keys and values of the attention `name`, at their positions.
    fn project(
        &self,
        b: &mut Builder,
        name: &str,
        (block, epsilon): (&Block, f32),
        x: Value,
        cache: KvCache,
    ) -> Result<[Value; 3]> {
        let (size, biased) = (block.heads.size, self.biases[0]);
        let [queries, keys] = [block.heads.queries, block.heads.keys].map(|heads| heads * size);
        if self.is_fused {
            let parts = b.linear_parts(&format!("{name}.qkv_proj"), x, &[queries, keys, keys], biased)?;
            return Ok([cache.turn(b, block, parts[0]), cache.turn(b, block, parts[1]), parts[2]]);
        }
        let mut placed = |part: &str, width: usize| -> Result<_> {
            let mut y = b.linear(&format!("{name}.{part}_proj"), x, width, biased)?;
            if let Some(norm) = self.head_norms {
                y = b.rms_norm(&format!("{name}.{part}_{norm}"), y, size, epsilon)?;
            }
            Ok(cache.turn(b, block, y))
        };
        Ok([placed("q", queries)?, placed("k", keys)?, b.linear(&format!("{name}.v_proj"), x, keys, biased)?])
    }

    fn last_norm(&self, b: &mut Builder, decoder: &DecoderConfig, x: Value) -> Result<Value> {
        b.rms_norm(&decoder.name(self.norms[2]), x, decoder.width, decoder.epsilon)
    }
}

impl Decoder for Llama {
    fn last_state(&self, b: &mut Builder, decoder: &DecoderConfig, x: Value, cache: KvCache) -> Result<Value> {
        let x = self.states(b, decoder, x, cache)?;
        let last = b.apply(Op::LastToken, &[x]);
        self.last_norm(b, decoder, last)
    }
}
