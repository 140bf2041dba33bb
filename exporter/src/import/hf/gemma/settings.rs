//! What a Gemma's configuration says of each layer.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::error::Result;
use crate::import::hf::parts::{self, Language};
use crate::import::hf::{Checkpoint, Config, Request};
use crate::ir::{Block, Heads, Mixer};

pub struct Gemma {
    pub is_fourth: bool,
    /// Of each layer's own embedding; 0 if there is none.
    pub per_layer_width: usize,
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
        let defaults = json!({ "sliding_window": 4096, "rope_theta": 1e6, "rope_local_base_freq": 1e4 });
        let config = checkpoint.config.with_defaults(defaults);
        config.expect("use_bidirectional_attention", false)?;
        config.expect("attn_logit_softcapping", Value::Null)?;
        let (period, scaling) = (config.size_or("sliding_window_pattern", 6)?, config.section("rope_scaling")?);
        let sliding = parts::layer_types(&config, Some("sliding_attention"), |layer| (layer + 1) % period != 0)?;
        let (heads, inner) = (Self::heads(&config)?, config.size("intermediate_size")?);
        let layer = |slides: bool| {
            let rope = config.section("rope_parameters")?.section(kind(slides))?;
            let theta = config.positive(if slides { "rope_local_base_freq" } else { "rope_theta" }, None)?;
            let rope = if slides { rope } else { rope.overlaid(&scaling) };
            let rope = parts::scaled_rope(&rope, theta, heads.size)?;
            Ok(Block { mixer: attention(&config, slides, false)?, heads, rope, inner })
        };
        let layers = sliding.into_iter().map(layer).collect::<Result<_>>()?;
        let score_scale = config.positive("query_pre_attn_scalar", Some(256.0))?.sqrt().recip();
        Ok((Self { score_scale, ..Self::with(&config)? }, language(checkpoint, request, &config, layers)?))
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
        let first_reusing = sliding.len().saturating_sub(config.or("num_kv_shared_layers", 0)?);
        if sliding.iter().any(|kind| !sliding[..first_reusing].contains(kind)) {
            return Err(config.invalid("num_kv_shared_layers", "leaves a kind of layer with no keys to reuse"));
        }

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
        let padding = config.or("pad_token_id", 0)?;
        if per_layer_width > 0 {
            config.expect("vocab_size_per_layer_input", config.size("vocab_size")?)?;
        }
        let gemma = Self { is_fourth: true, per_layer_width, padding, ..Self::with(&config)? };
        Ok((gemma, language(checkpoint, request, &config, layers)?))
    }

    fn heads(config: &Config) -> Result<Heads> {
        let defaults = json!({ "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256 });
        parts::read_heads(&config.with_defaults(defaults))
    }

    fn with(config: &Config) -> Result<Self> {
        let attention_bias = config.or("attention_bias", false)?;
        Ok(Self { is_fourth: false, per_layer_width: 0, padding: 0, score_scale: 1.0, attention_bias })
    }
}

fn kind(slides: bool) -> &'static str {
    if slides { "sliding_attention" } else { "full_attention" }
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
