//! A stack of layers with plain attention and layer norms, as BERT, CLIP, SigLIP, ViT and Whisper have them.

use std::num::NonZeroUsize;
use std::path::Path;

use candle_core::Tensor;
use modelcut_io::Error;
use serde::Deserialize;
use serde_json::json;

use super::config::{Result, parse, section};
use super::layers::{Activation, KeyValues, LayerNorm, Linear, attend, split_heads};
use super::weights::Weights;

/// The sizes of a stack, under the keys that most families give them.
#[derive(Clone, Copy, Deserialize)]
pub struct Settings {
    pub num_hidden_layers: usize,
    pub num_attention_heads: NonZeroUsize,
    pub hidden_act: Activation,
    pub layer_norm_eps: f64,
}

impl Settings {
    pub fn siglip(folder: &Path, heads: usize) -> Result<Self, Error> {
        let defaults = json!({
            "num_hidden_layers": 12, "num_attention_heads": heads, "hidden_act": "gelu_pytorch_tanh", "layer_norm_eps": 1e-6,
        });
        parse(folder, &section(folder, "vision_config", defaults)?)
    }
}

/// Where a family keeps its layers, and what it calls the parts of one.
#[derive(Clone, Copy)]
pub struct Names {
    pub layers: &'static str,
    /// The queries, keys, values, output and norm.
    pub attention: [&'static str; 5],
    /// Whether the queries, keys and values have one.
    pub biases: [bool; 3],
    /// The two linear layers, and the norm.
    pub mlp: [&'static str; 3],
}

pub const CLIP: Names = Names {
    layers: "encoder.layers",
    attention: ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj", "self_attn.out_proj", "layer_norm1"],
    biases: [true; 3],
    mlp: ["mlp.fc1", "mlp.fc2", "layer_norm2"],
};

pub struct Tower {
    pub layers: Vec<(Attention, Mlp)>,
    /// The one that belongs to no layer.
    pub norm: LayerNorm,
}

impl Tower {
    pub fn load(weights: &mut Weights, names: Names, norm: &str, settings: Settings) -> Result<Self> {
        let layer = |index| {
            Ok((Attention::load(weights, names, index, settings)?, Mlp::load(weights, names, index, settings)?))
        };
        let layers = (0..settings.num_hidden_layers).map(layer).collect::<Result<_>>()?;
        Ok(Self { layers, norm: LayerNorm::load(weights, norm, settings.layer_norm_eps)? })
    }

    /// Normalizes before each part, and at the end.
    pub fn apply(&self, mut x: Tensor, mask: Option<&Tensor>) -> Result<Tensor> {
        for (attention, mlp) in &self.layers {
            x = mlp.add_to(&attention.add_to(&x, &attention.remember(&attention.norm.apply(&x)?)?, mask)?)?;
        }
        self.norm.apply(&x)
    }

    /// Normalizes at the start, and after each part.
    pub fn apply_as_bert(&self, x: &Tensor, mask: Option<&Tensor>) -> Result<Tensor> {
        self.layers.iter().try_fold(self.norm.apply(x)?, |x, (attention, mlp)| {
            let x = attention.norm.apply(&(&x + attention.apply(&x, &attention.remember(&x)?, mask)?)?)?;
            mlp.norm.apply(&(&x + mlp.apply(&x)?)?)
        })
    }
}

pub struct Attention {
    pub norm: LayerNorm,
    /// Of the queries, keys, values and output.
    linears: [Linear; 4],
    head_size: usize,
}

impl Attention {
    pub fn load(weights: &mut Weights, names: Names, layer: usize, settings: Settings) -> Result<Self> {
        let [query, key, value, output, norm] = names.attention.map(|name| format!("{}.{layer}.{name}", names.layers));
        let mut linear = |name: String, bias| Linear::load(weights, &name, bias);
        let [first, second, third] = names.biases;
        let linears = [linear(query, first)?, linear(key, second)?, linear(value, third)?, linear(output, true)?];
        let head_size = linears[0].weight.dim(0)? / settings.num_attention_heads;
        Ok(Self { norm: LayerNorm::load(weights, &norm, settings.layer_norm_eps)?, linears, head_size })
    }

    /// `rows` are normalized already.
    pub fn remember(&self, rows: &Tensor) -> Result<KeyValues> {
        let project = |linear: &Linear| split_heads(&linear.apply(rows)?, self.head_size);
        Ok([project(&self.linears[1])?, project(&self.linears[2])?])
    }

    pub fn add_to(&self, x: &Tensor, memory: &KeyValues, mask: Option<&Tensor>) -> Result<Tensor> {
        x + self.apply(&self.norm.apply(x)?, memory, mask)?
    }

    fn apply(&self, x: &Tensor, [keys, values]: &KeyValues, mask: Option<&Tensor>) -> Result<Tensor> {
        let [query, .., output] = &self.linears;
        output.apply(&attend(&split_heads(&query.apply(x)?, self.head_size)?, keys, values, mask)?)
    }
}

pub struct Mlp {
    norm: LayerNorm,
    up: Linear,
    down: Linear,
    activation: Activation,
}

impl Mlp {
    fn load(weights: &mut Weights, names: Names, layer: usize, settings: Settings) -> Result<Self> {
        let [up, down, norm] = names.mlp.map(|name| format!("{}.{layer}.{name}", names.layers));
        let (up, down) = (Linear::load(weights, &up, true)?, Linear::load(weights, &down, true)?);
        Ok(Self {
            norm: LayerNorm::load(weights, &norm, settings.layer_norm_eps)?,
            up,
            down,
            activation: settings.hidden_act,
        })
    }

    pub fn add_to(&self, x: &Tensor) -> Result<Tensor> {
        x + self.apply(&self.norm.apply(x)?)?
    }

    fn apply(&self, x: &Tensor) -> Result<Tensor> {
        self.down.apply(&self.activation.apply(&self.up.apply(x)?)?)
    }
}
