//! What a Gemma's configuration says of each layer.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::error::Result;
use crate::import::hf::checkpoint::{Checkpoint, Config};
use crate::import::hf::parts::{self, Heads, Language};
use crate::ir::Activation;

pub struct Gemma {
    pub is_fourth: bool,
    pub width: usize,
    pub vocabulary: usize,
    pub layers: Vec<Layer>,
    /// Of each layer's own embedding; 0 if there is none.
    pub per_layer_width: usize,
    pub score_scale: f32,
    pub logit_cap: Option<f32>,
    pub attention_bias: bool,
    pub activation: Activation,
    pub epsilon: f32,
}

pub struct Layer {
    pub heads: Heads,
    pub frequencies: Vec<f32>,
    pub window: Option<usize>,
    /// It attends to the keys and values of the last layer of its kind that has any.
    pub reuses_keys: bool,
    pub inner: usize,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Exception {
    head_dim: std::num::NonZeroU16,
}

impl Gemma {
    pub fn third(checkpoint: &Checkpoint) -> Result<(Self, Language)> {
        let config = checkpoint
            .config
            .with_defaults(json!({ "sliding_window": 4096, "rope_theta": 1e6, "rope_local_base_freq": 1e4 }));
        config.expect("use_bidirectional_attention", false)?;
        config.expect("attn_logit_softcapping", Value::Null)?;
        let (period, scaling) = (config.size_or("sliding_window_pattern", 6)?, config.section("rope_scaling")?);
        let sliding = parts::layer_types(&config, "sliding_attention", |layer| (layer + 1) % period != 0)?;
        let (heads, inner) = (Self::heads(&config)?, config.size("intermediate_size")?);
        let layer = |slides: bool| {
            let rope = config.section("rope_parameters")?.section(kind(slides))?;
            let theta = config.positive(if slides { "rope_local_base_freq" } else { "rope_theta" }, None)?;
            let rope = if slides { rope } else { rope.overlaid(&scaling) };
            let frequencies = parts::scaled_frequencies(&rope, theta, heads.size)?;
            Ok(Layer { heads, frequencies, window: window(&config, slides)?, reuses_keys: false, inner })
        };
        let layers = sliding.into_iter().map(layer).collect::<Result<_>>()?;
        let score_scale = config.positive("query_pre_attn_scalar", Some(256.0))?.sqrt().recip();
        let gemma = Self { score_scale, ..Self::with(&config, layers)? };
        Ok((gemma, language(checkpoint, config)?))
    }

    pub fn fourth(checkpoint: &Checkpoint) -> Result<(Self, Language)> {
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
        let mut sliding = parts::layer_types(&config, "sliding_attention", |layer| (layer + 1) % 6 != 0)?;
        // As transformers does, whatever the list says.
        sliding.last_mut().into_iter().for_each(|last| *last = false);
        let first_reusing = sliding.len().saturating_sub(config.or("num_kv_shared_layers", 0)?);
        if sliding.iter().any(|kind| !sliding[..first_reusing].contains(kind)) {
            return Err(config.invalid("num_kv_shared_layers", "leaves a kind of layer with no keys to reuse"));
        }

        let exceptions: Option<BTreeMap<String, Exception>> = config.optional("per_layer_config")?;
        let layer = |(index, slides): (usize, bool)| {
            let mut heads = Self::heads(&config)?;
            heads.size = match &exceptions {
                Some(all) => all
                    .iter()
                    .find(|(key, _)| key.parse() == Ok(index))
                    .map_or(heads.size, |(_, own)| own.head_dim.get().into()),
                None if slides => heads.size,
                None => config.size_or("global_head_dim", 512)?,
            };
            let rope = config.section("rope_parameters")?.section(kind(slides))?;
            let frequencies = parts::scaled_frequencies(&rope, rope.positive("rope_theta", None)?, heads.size)?;
            let reuses_keys = index >= first_reusing;
            let is_doubled = reuses_keys && config.or("use_double_wide_mlp", false)?;
            let inner = config.size("intermediate_size")? * if is_doubled { 2 } else { 1 };
            Ok(Layer { heads, frequencies, window: window(&config, slides)?, reuses_keys, inner })
        };
        let layers = sliding.iter().copied().enumerate().map(layer).collect::<Result<_>>()?;

        let per_layer_width = config.or::<u16>("hidden_size_per_layer_input", 256)?.into();
        let gemma = Self { is_fourth: true, per_layer_width, ..Self::with(&config, layers)? };
        if per_layer_width > 0 {
            config.expect("vocab_size_per_layer_input", gemma.vocabulary)?;
        }
        Ok((gemma, language(checkpoint, config)?))
    }

    fn heads(config: &Config) -> Result<Heads> {
        Heads::read(
            &config.with_defaults(json!({ "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256 })),
        )
    }

    fn with(config: &Config, layers: Vec<Layer>) -> Result<Self> {
        const CAP: &str = "final_logit_softcapping";
        Ok(Self {
            is_fourth: false,
            width: config.size("hidden_size")?,
            vocabulary: config.size("vocab_size")?,
            layers,
            per_layer_width: 0,
            score_scale: 1.0,
            logit_cap: config.raw(CAP).map(|_| config.positive(CAP, None)).transpose()?,
            attention_bias: config.or("attention_bias", false)?,
            activation: parts::activation(config, "hidden_activation", "gelu_pytorch_tanh")?,
            epsilon: config.positive("rms_norm_eps", Some(1e-6))?,
        })
    }
}

fn kind(slides: bool) -> &'static str {
    if slides { "sliding_attention" } else { "full_attention" }
}

fn window(config: &Config, slides: bool) -> Result<Option<usize>> {
    slides.then(|| config.size("sliding_window")).transpose()
}

fn language(checkpoint: &Checkpoint, config: Config) -> Result<Language> {
    Ok(Language::new(checkpoint, config, checkpoint.config.or("tie_word_embeddings", true)?))
}
