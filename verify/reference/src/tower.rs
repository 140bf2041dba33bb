//! A stack of layers that normalize before each part, as CLIP, SigLIP, ViT and Whisper have them.

use std::num::NonZeroUsize;
use std::path::Path;

use candle_core::Tensor;
use modelcut_io::Error;
use serde::Deserialize;
use serde_json::json;

use super::config::{Result, parse, section};
use super::layers::{Activation, KeyValues, LayerNorm, Linear, attend, split_heads};
use super::weights::Weights;

pub const PROJECTIONS: [&str; 4] = ["q_proj", "k_proj", "v_proj", "out_proj"];

/// What a family calls the parts of a layer, and how it computes them.
#[derive(Clone, Copy)]
pub struct LayerSpec {
    pub attention_norm: &'static str,
    /// Below the attention's own name: those of the queries, keys, values and output.
    pub projections: [&'static str; 4],
    pub mlp_norm: &'static str,
    pub mlp: [&'static str; 2],
    /// Whether the queries, keys and values have one.
    pub biases: [bool; 3],
    pub heads: NonZeroUsize,
    pub activation: Activation,
    pub epsilon: f64,
}

/// The configuration of a tower with CLIP's keys.
#[derive(Deserialize)]
pub struct ClipStack {
    num_hidden_layers: usize,
    num_attention_heads: NonZeroUsize,
    hidden_act: Activation,
    pub layer_norm_eps: f64,
}

impl ClipStack {
    pub fn siglip(folder: &Path, heads: usize) -> Result<Self, Error> {
        let defaults = json!({
            "num_hidden_layers": 12, "num_attention_heads": heads, "hidden_act": "gelu_pytorch_tanh", "layer_norm_eps": 1e-6,
        });
        parse(folder, &section(folder, "vision_config", defaults)?)
    }

    fn spec(&self) -> LayerSpec {
        LayerSpec {
            attention_norm: "layer_norm1",
            projections: PROJECTIONS,
            mlp_norm: "layer_norm2",
            mlp: ["mlp.fc1", "mlp.fc2"],
            biases: [true; 3],
            heads: self.num_attention_heads,
            activation: self.hidden_act,
            epsilon: self.layer_norm_eps,
        }
    }

    pub fn load(&self, weights: &mut Weights) -> Result<Tower> {
        Tower::load(weights, "encoder.layers", "self_attn", self.num_hidden_layers, self.spec())
    }

    pub fn load_vit(&self, weights: &mut Weights, has_biases: bool) -> Result<Tower> {
        let spec = LayerSpec {
            attention_norm: "layernorm_before",
            projections: ["attention.query", "attention.key", "attention.value", "output.dense"],
            mlp_norm: "layernorm_after",
            mlp: ["intermediate.dense", "output.dense"],
            biases: [has_biases; 3],
            ..self.spec()
        };
        Tower::load(weights, "encoder.layer", "attention", self.num_hidden_layers, spec)
    }
}

pub struct Tower(Vec<(Attention, Mlp)>);

impl Tower {
    /// Its layers are named `prefix.0` and so on.
    pub fn load(weights: &mut Weights, prefix: &str, attention: &str, layers: usize, spec: LayerSpec) -> Result<Self> {
        let layer = |index| {
            let layer = format!("{prefix}.{index}");
            let attention = Attention::load(weights, &layer, attention, spec)?;
            Ok((attention, Mlp::load(weights, &layer, spec)?))
        };
        (0..layers).map(layer).collect::<Result<_>>().map(Self)
    }

    pub fn apply(&self, x: Tensor, mask: Option<&Tensor>) -> Result<Tensor> {
        self.0.iter().try_fold(x, |x, (attention, mlp)| {
            let memory = attention.remember(&attention.norm.apply(&x)?)?;
            mlp.add_to(&attention.add_to(&x, &memory, mask)?)
        })
    }
}

pub struct Attention {
    pub norm: LayerNorm,
    query: Linear,
    key: Linear,
    value: Linear,
    output: Linear,
    head_size: usize,
}

impl Attention {
    pub fn load(weights: &mut Weights, layer: &str, name: &str, spec: LayerSpec) -> Result<Self> {
        let norm = LayerNorm::load(weights, &format!("{layer}.{}", spec.attention_norm), spec.epsilon)?;
        let mut linear = |part, bias| Linear::load(weights, &format!("{layer}.{name}.{part}"), bias);
        let ([query, key, value, output], biases) = (spec.projections, spec.biases);
        let query = linear(query, biases[0])?;
        Ok(Self {
            norm,
            head_size: query.weight.dim(0)? / spec.heads,
            query,
            key: linear(key, biases[1])?,
            value: linear(value, biases[2])?,
            output: linear(output, true)?,
        })
    }

    /// `rows` are normalized already.
    pub fn remember(&self, rows: &Tensor) -> Result<KeyValues> {
        let project = |linear: &Linear| split_heads(&linear.apply(rows)?, self.head_size);
        Ok([project(&self.key)?, project(&self.value)?])
    }

    pub fn add_to(&self, x: &Tensor, [keys, values]: &KeyValues, mask: Option<&Tensor>) -> Result<Tensor> {
        let queries = split_heads(&self.query.apply(&self.norm.apply(x)?)?, self.head_size)?;
        x + self.output.apply(&attend(&queries, keys, values, mask)?)?
    }
}

pub struct Mlp {
    norm: LayerNorm,
    up: Linear,
    down: Linear,
    activation: Activation,
}

impl Mlp {
    pub fn load(weights: &mut Weights, layer: &str, spec: LayerSpec) -> Result<Self> {
        let norm = LayerNorm::load(weights, &format!("{layer}.{}", spec.mlp_norm), spec.epsilon)?;
        let [up, down] = spec.mlp.map(|name| Linear::load(weights, &format!("{layer}.{name}"), true));
        Ok(Self { norm, up: up?, down: down?, activation: spec.activation })
    }

    pub fn add_to(&self, x: &Tensor) -> Result<Tensor> {
        x + self.down.apply(&self.activation.apply(&self.up.apply(&self.norm.apply(x)?)?)?)?
    }
}
