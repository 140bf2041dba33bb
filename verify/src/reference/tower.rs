//! A stack of layers that normalize before each part, as CLIP, SigLIP and Whisper have them.

use std::num::NonZeroUsize;

use candle_core::Tensor;
use serde::Deserialize;

use super::Result;
use super::layers::{Activation, LayerNorm, Linear, Memory, attend, split_heads};
use super::weights::Weights;

/// What a family calls the parts of a layer, and how it computes them.
#[derive(Clone, Copy)]
pub struct Design {
    pub attention_norm: &'static str,
    pub mlp_norm: &'static str,
    pub mlp: [&'static str; 2],
    pub has_key_bias: bool,
    pub heads: NonZeroUsize,
    pub activation: Activation,
    pub epsilon: f64,
}

/// The configuration of a tower whose parts have CLIP's names.
#[derive(Deserialize)]
pub struct ClipStack {
    num_hidden_layers: usize,
    num_attention_heads: NonZeroUsize,
    hidden_act: Activation,
    pub layer_norm_eps: f64,
}

impl ClipStack {
    pub fn load(&self, weights: &mut Weights) -> Result<Tower> {
        let design = Design {
            attention_norm: "layer_norm1",
            mlp_norm: "layer_norm2",
            mlp: ["mlp.fc1", "mlp.fc2"],
            has_key_bias: true,
            heads: self.num_attention_heads,
            activation: self.hidden_act,
            epsilon: self.layer_norm_eps,
        };
        Tower::load(weights, "encoder.layers", self.num_hidden_layers, design)
    }
}

pub struct Tower(Vec<(Attention, Mlp)>);

impl Tower {
    /// Its layers are named `prefix.0` and so on.
    pub fn load(weights: &mut Weights, prefix: &str, layers: usize, design: Design) -> Result<Self> {
        let layer = |index| {
            let layer = format!("{prefix}.{index}");
            let attention = Attention::load(weights, &layer, "self_attn", design)?;
            Ok((attention, Mlp::load(weights, &layer, design)?))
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
    pub fn load(weights: &mut Weights, layer: &str, name: &str, design: Design) -> Result<Self> {
        let norm = LayerNorm::load(weights, &format!("{layer}.{}", design.attention_norm), design.epsilon)?;
        let mut linear = |part, bias| Linear::load(weights, &format!("{layer}.{name}.{part}"), bias);
        let query = linear("q_proj", true)?;
        Ok(Self {
            norm,
            head_size: query.weight.dim(0)? / design.heads,
            query,
            key: linear("k_proj", design.has_key_bias)?,
            value: linear("v_proj", true)?,
            output: linear("out_proj", true)?,
        })
    }

    /// `rows` are normalized already.
    pub fn remember(&self, rows: &Tensor) -> Result<Memory> {
        let project = |linear: &Linear| split_heads(&linear.apply(rows)?, self.head_size);
        Ok([project(&self.key)?, project(&self.value)?])
    }

    pub fn add_to(&self, x: &Tensor, [keys, values]: &Memory, mask: Option<&Tensor>) -> Result<Tensor> {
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
    pub fn load(weights: &mut Weights, layer: &str, design: Design) -> Result<Self> {
        let norm = LayerNorm::load(weights, &format!("{layer}.{}", design.mlp_norm), design.epsilon)?;
        let [up, down] = design.mlp.map(|name| Linear::load(weights, &format!("{layer}.{name}"), true));
        Ok(Self { norm, up: up?, down: down?, activation: design.activation })
    }

    pub fn add_to(&self, x: &Tensor) -> Result<Tensor> {
        x + self.down.apply(&self.activation.apply(&self.up.apply(&self.norm.apply(x)?)?)?)?
    }
}
