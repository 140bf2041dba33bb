//! What a Gemma's configuration says of each layer.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::error::Result;
use crate::import::hf::parts::{self, Language};
use crate::import::hf::{Checkpoint, Config, Request};
use crate::ir::{Block, DecoderConfig, Heads, Mixer, Rope, Streams};
use crate::math;

/// Mixing them takes a few nodes for each pair.
const MOST_STREAMS: usize = 16;

pub struct Gemma {
    pub is_third: bool,
    /// Of each layer's own embedding; 0 if there is none.
    pub per_layer_width: usize,
    /// How many tokens have those. Any later token has the first's.
    per_layer_vocabulary: usize,
    /// The token whose own embeddings an image has.
    pub padding: usize,
    pub score_scale: f32,
    pub attention_bias: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Exception {
    head_dim: std::num::NonZeroU16,
}

impl Gemma {
    pub fn third<'a>(checkpoint: &'a Checkpoint, request: Request) -> Result<(Self, Language<'a>)> {
        let config = checkpoint.config.with_defaults(json!({ "sliding_window": 4096 }));
        config.expect("use_bidirectional_attention", false)?;
        config.expect("attn_logit_softcapping", Value::Null)?;
        let period = config.size_or("sliding_window_pattern", 6)?;
        let sliding = parts::layer_types(&config, Some("sliding_attention"), |layer| (layer + 1) % period != 0)?;
        let (heads, inner) = (Self::heads(&config)?, config.size("intermediate_size")?);
        let layer = |slides: bool| {
            Ok(Block { mixer: attention(&config, slides, false)?, heads, rope: rope(&config, slides, heads)?, inner })
        };
        let layers = sliding.into_iter().map(layer).collect::<Result<_>>()?;
        let score_scale = config.positive("query_pre_attn_scalar", Some(256.0))?.sqrt().recip();
        let gemma = Self { is_third: true, score_scale, ..Self::with(&config)? };
        Ok((gemma, language(checkpoint, request, &config, layers)?))
    }

    pub fn nano<'a>(checkpoint: &'a Checkpoint, request: Request) -> Result<(Self, Streams, Language<'a>)> {
        let config = checkpoint.decoder_config()?.with_defaults(json!({
            "vocab_size": 262_400, "hidden_size": 2048, "num_hidden_layers": 35, "max_position_embeddings": 32_768,
            "num_key_value_heads": 2, "sliding_window": 512, "num_kv_shared_layers": 15, "final_logit_softcapping": 30,
        }));
        config.expect("use_bidirectional_attention", false)?;
        config.expect("attn_logit_softcapping", Value::Null)?;
        let sliding = parts::layer_types(&config, Some("sliding_attention"), |layer| (layer + 1) % 5 != 0)?;
        let (first_reusing, heads) = (first_reusing(&config, &sliding)?, Self::heads(&config)?);
        let inner = each_layer(&config, "intermediate_size", sliding.len(), |it, key| it.size_or(key, 16_384))?;
        let layer = |(index, &slides): (usize, &bool)| {
            let mixer = attention(&config, slides, index >= first_reusing)?;
            Ok(Block { mixer, heads, rope: rope(&config, slides, heads)?, inner: inner[index] })
        };
        let layers = sliding.iter().enumerate().map(layer).collect::<Result<_>>()?;
        let gemma = Self {
            per_layer_width: config.size_or("hidden_size_per_layer_input", 256)?,
            per_layer_vocabulary: config.size_or("vocab_size_per_layer_input", 262_144)?,
            ..Self::with(&config)?
        };
        let (streams, mut language) =
            (streams(&config, sliding.len())?, language(checkpoint, request, &config, layers)?);
        language.decoder.streams = Some(streams.clone());
        Ok((gemma, streams, language))
    }

    pub fn fourth<'a>(checkpoint: &'a Checkpoint, request: Request) -> Result<(Self, Language<'a>)> {
        let config = checkpoint.decoder_config()?.with_defaults(json!({
            "sliding_window": 512, "vocab_size_per_layer_input": 262_144,
            "rope_parameters": {
                "sliding_attention": { "rope_theta": 1e4 },
                "full_attention": { "rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6 },
            },
        }));
        config.expect("use_bidirectional_attention", Value::Null)?;
        config.expect("attention_k_eq_v", false)?;
        config.expect("enable_moe_block", false)?;
        let mut sliding = parts::layer_types(&config, Some("sliding_attention"), |layer| (layer + 1) % 6 != 0)?;
        // As transformers does, whatever the list says.
        sliding.last_mut().into_iter().for_each(|last| *last = false);
        let first_reusing = first_reusing(&config, &sliding)?;

        let exceptions: Option<BTreeMap<String, Exception>> = config.optional("per_layer_config")?;
        let numbered = |(key, own): (String, Exception)| Some((key.parse::<usize>().ok()?, own));
        let exceptions = exceptions.map(|all| BTreeMap::from_iter(all.into_iter().filter_map(numbered)));
        let layer = |(index, slides): (usize, bool)| {
            let mut heads = Self::heads(&config)?;
            heads.size = match &exceptions {
                Some(all) => all.get(&index).map_or(heads.size, |own| own.head_dim.get().into()),
                None if slides => heads.size,
                None => config.size_or("global_head_dim", 512)?,
            };
            let rope = config.section("rope_parameters")?.section(kind(slides))?;
            let rope = parts::scaled_rope(&rope, rope.positive("rope_theta", None)?, heads.size)?;
            let reuses_keys = index >= first_reusing;
            let is_doubled = reuses_keys && config.or("use_double_wide_mlp", false)?;
            let inner = config.size("intermediate_size")? * if is_doubled { 2 } else { 1 };
            Ok(Block { mixer: attention(&config, slides, reuses_keys)?, heads, rope, inner })
        };
        let layers = sliding.iter().copied().enumerate().map(layer).collect::<Result<_>>()?;

        let per_layer_width = config.or::<u16>("hidden_size_per_layer_input", 256)?.into();
        let (padding, per_layer_vocabulary) = (config.or("pad_token_id", 0)?, config.size("vocab_size")?);
        if per_layer_width > 0 {
            config.expect("vocab_size_per_layer_input", per_layer_vocabulary)?;
        }
        let gemma = Self { per_layer_width, per_layer_vocabulary, padding, ..Self::with(&config)? };
        Ok((gemma, language(checkpoint, request, &config, layers)?))
    }

    /// Its name, and its shape in the checkpoint.
    pub fn per_layer_table(&self, decoder: &DecoderConfig) -> Option<(String, [usize; 2])> {
        let shape = [self.per_layer_vocabulary, decoder.blocks.len() * self.per_layer_width];
        (self.per_layer_width > 0).then(|| (decoder.name("embed_tokens_per_layer"), shape))
    }

    fn heads(config: &Config) -> Result<Heads> {
        let defaults = json!({ "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256 });
        parts::read_heads(&config.with_defaults(defaults))
    }

    fn with(config: &Config) -> Result<Self> {
        let attention_bias = config.or("attention_bias", false)?;
        Ok(Self {
            is_third: false,
            per_layer_width: 0,
            per_layer_vocabulary: 0,
            padding: 0,
            score_scale: 1.0,
            attention_bias,
        })
    }
}

fn kind(slides: bool) -> &'static str {
    if slides { "sliding_attention" } else { "full_attention" }
}

/// Of Gemma 3 and 3n, whose first checkpoints spread these settings over three keys.
fn rope(config: &Config, slides: bool, heads: Heads) -> Result<Rope> {
    let own = config.section("rope_parameters")?.section(kind(slides))?;
    let (own, theta) = match slides {
        true => (own, config.positive("rope_local_base_freq", Some(1e4))?),
        false => (own.overlaid(&config.section("rope_scaling")?), config.positive("rope_theta", Some(1e6))?),
    };
    parts::scaled_rope(&own, theta, heads.size)
}

/// The first layer that has no keys and values of its own.
fn first_reusing(config: &Config, sliding: &[bool]) -> Result<usize> {
    let first = sliding.len().saturating_sub(config.or("num_kv_shared_layers", 0)?);
    if sliding.iter().any(|kind| !sliding[..first].contains(kind)) {
        return Err(config.invalid("num_kv_shared_layers", "leaves a kind of layer with no keys to reuse"));
    }
    Ok(first)
}

/// A setting that is written once for all of so many layers, or as a list. `read` takes it as if it were one value.
fn each_layer<T>(config: &Config, key: &str, count: usize, read: fn(&Config, &str) -> Result<T>) -> Result<Vec<T>> {
    let values = match config.raw(key) {
        Some(Value::Array(list)) if list.len() == count => list.clone(),
        Some(Value::Array(_)) => {
            return Err(config.invalid(key, &format!("must have a value for each of {count} layers")));
        }
        one => vec![one.cloned().unwrap_or_default(); count],
    };
    let mut own = config.clone();
    let read = |value| {
        own.set(key, value);
        read(&own, key)
    };
    values.into_iter().map(read).collect()
}

/// `altup_coef_clip` acts only in training.
fn streams(config: &Config, layers: usize) -> Result<Streams> {
    const SPARSITY: &str = "activation_sparsity_pattern";
    let (count, active) = (config.size_or("altup_num_inputs", 4)?, config.or("altup_active_idx", 0)?);
    if !(2..=MOST_STREAMS).contains(&count) {
        return Err(config.unsupported("altup_num_inputs", &format!("2 to {MOST_STREAMS}")));
    }
    if active >= count {
        return Err(config.invalid("altup_active_idx", "is not below `altup_num_inputs`"));
    }
    let usual = Vec::from_iter((0..layers).map(|layer| if layer < 10 && layers > 10 { 0.95 } else { 0.0 }));
    let cutoff = |config: &Config, key: &str| match config.required(key)? {
        0.0 => Ok(None),
        share @ 0.0..1.0 => Ok(Some(math::normal_quantile(share))),
        _ => Err(config.invalid(key, "must be at least 0, and below 1")),
    };
    Ok(Streams {
        count,
        active,
        scales_output: config.or("altup_correct_scale", true)?,
        laurel_rank: config.size_or("laurel_rank", 64)?,
        cutoffs: each_layer(&config.with_defaults(json!({ SPARSITY: usual })), SPARSITY, layers, cutoff)?,
    })
}

fn attention(config: &Config, slides: bool, reuses: bool) -> Result<Mixer> {
    Ok(Mixer::Attention { window: slides.then(|| config.size("sliding_window")).transpose()?, reuses })
}

fn language<'a>(
    checkpoint: &'a Checkpoint,
    request: Request,
    config: &Config,
    blocks: Vec<Block>,
) -> Result<Language<'a>> {
    const CAP: &str = "final_logit_softcapping";
    let activation = config.activation("hidden_activation", "gelu_pytorch_tanh")?;
    let layers = (blocks, activation, config.positive("rms_norm_eps", Some(1e-6))?);
    let tied = checkpoint.config.or("tie_word_embeddings", true)?;
    let mut language = Language::read((checkpoint, request), config, layers, tied)?;
    language.decoder.logit_cap = config.raw(CAP).map(|_| config.positive(CAP, None)).transpose()?;
    Ok(language)
}
