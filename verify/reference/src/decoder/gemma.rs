//! Gemma 3, 3n and 4, most of whose layers see only a window.
//!
//! In Gemma 3n and 4 the last layers reuse earlier keys and values, and each layer gets an embedding of its own for each token.

use std::num::NonZeroUsize;
use std::path::Path;

use candle_core::Tensor;
use serde::Deserialize;
use serde_json::{Value, json};

use self::Generation::{Fourth, Nano, Third};
use super::altup::{self, AltUp, Projections};
use super::network::Network;
use crate::blocks::{Attention, GatedMlp, GemmaLayer, RmsNorm};
use crate::config::{Fault, Result, parse, unsupported, with_defaults};
use crate::layers::{Activation, KeyValues, Linear, lookup};
use crate::rope::Rope;
use crate::weights::Weights;

#[derive(Clone, Copy, PartialEq, Deserialize)]
enum Generation {
    #[serde(rename = "gemma3_text")]
    Third,
    #[serde(rename = "gemma3n_text")]
    Nano,
    #[serde(rename = "gemma4_text")]
    Fourth,
}

#[derive(Deserialize)]
struct Config {
    model_type: Generation,
    num_hidden_layers: usize,
    num_attention_heads: NonZeroUsize,
    hidden_activation: Activation,
    rms_norm_eps: f32,
    attention_bias: bool,
    sliding_window: usize,
    sliding_window_pattern: NonZeroUsize,
    layer_types: Option<Vec<String>>,
    query_pre_attn_scalar: f64,
    final_logit_softcapping: Option<f64>,
    num_kv_shared_layers: usize,
    hidden_size_per_layer_input: usize,
    pad_token_id: u32,
    activation_sparsity_pattern: Option<Vec<f64>>,
    #[serde(flatten)]
    altup: Option<altup::Settings>,
}

impl Config {
    fn slides(&self, layer: usize) -> bool {
        let patterned = || (layer + 1) % self.sliding_window_pattern != 0;
        let listed = self.layer_types.as_ref().and_then(|types| types.get(layer));
        let is_last_of_fourth = self.model_type == Fourth && layer + 1 == self.num_hidden_layers;
        !is_last_of_fourth && listed.map_or_else(patterned, |kind| kind == "sliding_attention")
    }

    /// The layer whose keys and values `layer` attends to: itself, or the last of its kind that has its own.
    fn source(&self, layer: usize) -> usize {
        let unshared = self.num_hidden_layers.saturating_sub(self.num_kv_shared_layers).min(layer + 1);
        (0..unshared).rfind(|&other| self.slides(other) == self.slides(layer)).unwrap_or(layer)
    }

    fn sparsity(&self, layer: usize) -> f64 {
        let is_usual = self.model_type == Nano && layer < 10 && self.num_hidden_layers > 10;
        let listed = self.activation_sparsity_pattern.as_ref().and_then(|pattern| pattern.get(layer));
        listed.copied().unwrap_or(if is_usual { 0.95 } else { 0.0 })
    }

    /// Gemma 3 stores each scale less one.
    fn norm(&self, weights: &mut Weights, name: &str) -> Result<RmsNorm> {
        let norm = RmsNorm::load(weights, name, self.rms_norm_eps)?;
        if self.model_type == Third { norm.plus_one() } else { Ok(norm) }
    }
}

pub struct Gemma {
    config: Config,
    layers: Vec<Layer>,
    caches: Vec<Option<KeyValues>>,
    /// For the layers that see everything, and for those that see a window.
    ropes: [Rope; 2],
    layer_inputs: Option<LayerInputs>,
    /// Into Gemma 3n's streams, and out of them.
    projections: Option<[Projections; 2]>,
    norm: RmsNorm,
}

impl Gemma {
    pub fn load(folder: &Path, json: &Value, weights: &mut Weights) -> Result<Self, Fault> {
        for key in ["attn_logit_softcapping", "use_bidirectional_attention", "enable_moe_block", "attention_k_eq_v"] {
            if !matches!(json[key], Value::Null | Value::Bool(false)) {
                return Err(unsupported(&folder.join("config.json"), format!("`{key}`")).into());
            }
        }
        let own = match parse(folder, &json["model_type"])? {
            Third => json!({ "num_hidden_layers": 26, "sliding_window": 4096, "hidden_size_per_layer_input": 0 }),
            Nano => json!({
                "num_hidden_layers": 35, "num_kv_shared_layers": 15, "sliding_window_pattern": 5,
                "final_logit_softcapping": 30, "altup_num_inputs": 4, "altup_active_idx": 0, "altup_correct_scale": true,
            }),
            Fourth => json!({ "num_hidden_layers": 30 }),
        };
        let common = json!({
            "num_attention_heads": 8, "hidden_activation": "gelu_pytorch_tanh", "rms_norm_eps": 1e-6,
            "attention_bias": false, "sliding_window": 512, "sliding_window_pattern": 6, "query_pre_attn_scalar": 256,
            "num_kv_shared_layers": 0, "pad_token_id": 0, "hidden_size_per_layer_input": 256,
        });
        let config: Config = parse(folder, &with_defaults(json, with_defaults(&own, common)))?;

        let by_kind = &json["rope_parameters"];
        let mut full = json!({ "rope_parameters": by_kind["full_attention"] });
        if config.model_type == Fourth && by_kind.is_null() {
            full["rope_parameters"] = json!({ "rope_type": "proportional", "partial_rotary_factor": 0.25 });
        }
        (full["rope_scaling"], full["rope_theta"]) = (json["rope_scaling"].clone(), json["rope_theta"].clone());
        let sliding =
            json!({ "rope_parameters": by_kind["sliding_attention"], "rope_theta": json["rope_local_base_freq"] });
        let ropes = [Rope::from_config(folder, &full, 1e6)?, Rope::from_config(folder, &sliding, 1e4)?];

        let layers = (0..config.num_hidden_layers).map(|index| Layer::load(&config, weights, index));
        let layers: Vec<Layer> = layers.collect::<Result<_>>()?;
        let layer_inputs = (config.hidden_size_per_layer_input > 0).then(|| layer_inputs(&config, weights));
        let mut projections = None;
        if let Some(settings) = config.altup {
            let mut load = |name| Projections::load(weights, name, settings);
            projections = Some([load("altup_projections")?, load("altup_unembed_projections")?]);
        }
        let (norm, caches) = (config.norm(weights, "norm")?, vec![None; layers.len()]);
        Ok(Self { layers, caches, ropes, layer_inputs: layer_inputs.transpose()?, projections, norm, config })
    }
}

impl Network for Gemma {
    fn apply(&mut self, mut x: Tensor, tokens: &[Option<u32>], start: usize) -> Result<Tensor> {
        let tokens: Vec<u32> = tokens.iter().map(|token| token.unwrap_or(self.config.pad_token_id)).collect();
        let inputs = self.layer_inputs.as_ref().map(|inputs| inputs(&x, &tokens)).transpose()?;
        if let Some([projections, _]) = &self.projections {
            x = projections.apply(|_| Ok(x.clone()))?;
        }
        for (index, Layer { block, input, scalar, altup }) in self.layers.iter().enumerate() {
            let window = self.config.slides(index).then_some(self.config.sliding_window);
            let rope = &self.ropes[usize::from(window.is_some())];
            let place = rope.causal(start..start + tokens.len(), block.attention.head_size, window)?;
            let mut compute = |x: &Tensor| block.apply(x, &place, &mut self.caches[self.config.source(index)]);
            let own_input = |x: &Tensor| {
                let (Some((gate, projection, norm)), Some(inputs)) = (input, &inputs) else { return x.zeros_like() };
                let gated = (self.config.hidden_activation.apply(&gate.apply(x)?)? * inputs.get_on_dim(1, index)?)?;
                norm.apply(&projection.apply(&gated)?)
            };
            x = match altup {
                Some(altup) => altup.apply(&x, compute, own_input)?,
                None => compute(&x).and_then(|x| &x + own_input(&x)?)?,
            };
            x = scalar.iter().try_fold(x, |x, scalar| x.broadcast_mul(scalar))?;
        }
        if let Some([_, projections]) = &self.projections {
            x = projections.apply(|stream| x.get(stream))?.mean(0)?;
        }
        self.norm.apply(&x)
    }

    fn word_scale(&self) -> f64 {
        (self.norm.scale.elem_count() as f64).sqrt()
    }

    fn soft_cap(&self) -> Option<f64> {
        self.config.final_logit_softcapping
    }
}

struct Layer {
    block: GemmaLayer,
    /// The gate, the projection and the norm through which it takes its own embedding.
    input: Option<(Linear, Linear, RmsNorm)>,
    scalar: Option<Tensor>,
    altup: Option<AltUp>,
}

impl Layer {
    fn load(config: &Config, weights: &mut Weights, index: usize) -> Result<Self> {
        let (path, has_keys) = (|name: &str| format!("layers.{index}.{name}"), config.source(index) == index);
        let mut linear = |name: &str, bias| Linear::load(weights, &path(&format!("{name}_proj")), bias);
        let mlp = ["mlp.gate", "mlp.up", "mlp.down"].map(|name| linear(name, false));
        let [query, key, value, output] = ["self_attn.q", "self_attn.k", "self_attn.v", "self_attn.o"]
            .map(|name| linear(name, config.attention_bias));
        let key_value = if has_keys { Some([key?, value?]) } else { None };
        let mut attention = Attention::new(query?, key_value, output?, config.num_attention_heads)?;

        let (size, is_third) = (attention.head_size, config.model_type == Third);
        // The others do not scale their scores down at all.
        attention.gain = (size as f64 / if is_third { config.query_pre_attn_scalar } else { 1.0 }).sqrt();
        let mut norm = |name: &str| config.norm(weights, &path(name));
        attention.norms = [
            Some(norm("self_attn.q_norm")?),
            has_keys.then(|| norm("self_attn.k_norm")).transpose()?,
            (!is_third).then(|| RmsNorm::unscaled(size, config.rms_norm_eps)).transpose()?,
        ];
        let mut block = GemmaLayer::new(attention, GatedMlp::new(mlp, config.hidden_activation)?, norm)?;
        block.mlp.sparsity = config.sparsity(index);
        if config.model_type == Nano {
            let [left, right] =
                ["left", "right"].map(|side| Linear::load(weights, &path(&format!("laurel.linear_{side}")), false));
            block.laurel = Some((left?, right?, config.norm(weights, &path("laurel.post_laurel_norm"))?));
        }

        let mut input = None;
        if config.hidden_size_per_layer_input > 0 {
            let [gate, projection] =
                ["per_layer_input_gate", "per_layer_projection"].map(|name| Linear::load(weights, &path(name), false));
            input = Some((gate?, projection?, config.norm(weights, &path("post_per_layer_input_norm"))?));
        }
        let scalar = (config.model_type == Fourth).then(|| weights.take_f32(&path("layer_scalar"))).transpose()?;
        let altup = config.altup.map(|settings| AltUp::load(weights, &path("altup"), settings, config.rms_norm_eps));
        Ok(Self { block, input, scalar, altup: altup.transpose()? })
    }
}

/// From the tokens and their main embeddings to `[tokens, layers, size]`.
type LayerInputs = Box<dyn Fn(&Tensor, &[u32]) -> Result<Tensor>>;

/// Each layer's own embedding of a token: a row of a table, and a projection of the token's main embedding.
fn layer_inputs(config: &Config, weights: &mut Weights) -> Result<LayerInputs> {
    let table = weights.take("embed_tokens_per_layer.weight")?;
    let projection = Linear::load(weights, "per_layer_model_projection", false)?;
    let norm = config.norm(weights, "per_layer_projection_norm")?;
    Ok(Box::new(move |x: &Tensor, tokens: &[u32]| {
        let (size, rows) = (norm.scale.elem_count(), table.dim(0)?);
        // Gemma 3n's table ends before the tokens of images and sound.
        let tokens = &Vec::from_iter(tokens.iter().map(|&token| if (token as usize) < rows { token } else { 0 }));
        let by_layer = |rows: Tensor| rows.reshape((tokens.len(), (), size));
        let projected = norm.apply(&by_layer((projection.apply(x)? / (x.dim(1)? as f64).sqrt())?)?)?;
        (projected + by_layer((lookup(&table, tokens)? * (size as f64).sqrt())?)?)? / 2_f64.sqrt()
    }))
}
