//! The parts of models with rotary positions: RMS norms, attention in groups of heads, and gated feed-forward layers.

use std::num::NonZeroUsize;

use candle_core::{DType, Device, Tensor};
use candle_nn::ops::rms_norm;

use super::config::Result;
use super::layers::{Activation, KeyValues, Linear, attend, extended, split_heads};
use super::rope::Rotation;
use super::weights::Weights;

pub struct RmsNorm {
    pub scale: Tensor,
    epsilon: f32,
}

impl RmsNorm {
    pub fn load(weights: &mut Weights, name: &str, epsilon: f32) -> Result<Self> {
        Ok(Self { scale: weights.take_f32(&format!("{name}.weight"))?, epsilon })
    }

    pub fn unscaled(width: usize, epsilon: f32) -> Result<Self> {
        Ok(Self { scale: Tensor::ones(width, DType::F32, &Device::Cpu)?, epsilon })
    }

    pub fn apply(&self, x: &Tensor) -> Result<Tensor> {
        rms_norm(&x.contiguous()?, &self.scale, self.epsilon)
    }
}

/// A linear layer, whose input and output may be clamped.
pub struct Projection {
    linear: Linear,
    /// The least and the most of its input, then of its output.
    pub bounds: Option<[f32; 4]>,
}

impl Projection {
    pub fn load(weights: &mut Weights, name: &str, bias: bool) -> Result<Self> {
        Ok(Self { linear: Linear::load(weights, name, bias)?, bounds: None })
    }

    pub fn apply(&self, x: &Tensor) -> Result<Tensor> {
        match self.bounds {
            Some([low, high, least, most]) => self.linear.apply(&x.clamp(low, high)?)?.clamp(least, most),
            None => self.linear.apply(x),
        }
    }
}

/// Where some rows stand in their sequence.
pub struct Positions {
    pub start: usize,
    pub rotation: Rotation,
    pub mask: Option<Tensor>,
}

pub struct Attention {
    query: Projection,
    /// Absent in a layer that attends to the keys and values of an earlier one.
    key_value: Option<[Projection; 2]>,
    output: Projection,
    /// For each head of the queries, the keys and the values.
    pub norms: [Option<RmsNorm>; 3],
    /// What scores are multiplied by, besides the usual inverse root of the head's size.
    pub gain: f64,
    pub head_size: usize,
}

impl Attention {
    pub fn new(
        query: Projection,
        key_value: Option<[Projection; 2]>,
        output: Projection,
        heads: NonZeroUsize,
    ) -> Result<Self> {
        let head_size = query.linear.weight.dim(0)? / heads;
        Ok(Self { query, key_value, output, norms: [None, None, None], gain: 1.0, head_size })
    }

    /// Adds its own keys and values to `cache`, in place of any from `place` on.
    pub fn apply(&self, x: &Tensor, place: &Positions, cache: &mut Option<KeyValues>) -> Result<Tensor> {
        let project = |projection: &Projection, norm: &Option<RmsNorm>| {
            norm.iter().try_fold(split_heads(&projection.apply(x)?, self.head_size)?, |heads, norm| norm.apply(&heads))
        };
        let [query_norm, key_norm, value_norm] = &self.norms;
        if let Some([key, value]) = &self.key_value {
            let new = [place.rotation.apply(&project(key, key_norm)?)?, project(value, value_norm)?];
            *cache = Some(extended(cache.take(), place.start, new)?);
        }
        let Some([keys, values]) = cache else { candle_core::bail!("a layer has no keys to attend to") };
        let queries = (place.rotation.apply(&project(&self.query, query_norm)?)? * self.gain)?;
        self.output.apply(&attend(&queries, keys, values, place.mask.as_ref())?)
    }
}

pub struct GatedMlp {
    gate: Projection,
    up: Projection,
    down: Projection,
    activation: Activation,
}

impl GatedMlp {
    pub fn new([gate, up, down]: [Result<Projection>; 3], activation: Activation) -> Result<Self> {
        Ok(Self { gate: gate?, up: up?, down: down?, activation })
    }

    pub fn apply(&self, x: &Tensor) -> Result<Tensor> {
        self.down.apply(&(self.activation.apply(&self.gate.apply(x)?)? * self.up.apply(x)?)?)
    }
}

/// A layer of Gemma, for text or for images, which normalizes before and after each part.
pub struct GemmaLayer {
    pub attention: Attention,
    mlp: GatedMlp,
    norms: [RmsNorm; 4],
}

impl GemmaLayer {
    /// `norm` loads one of the layer's norms by name.
    pub fn new(attention: Attention, mlp: GatedMlp, norm: impl FnMut(&str) -> Result<RmsNorm>) -> Result<Self> {
        let names =
            ["input_layernorm", "post_attention_layernorm", "pre_feedforward_layernorm", "post_feedforward_layernorm"];
        let [first, second, third, fourth] = names.map(norm);
        Ok(Self { attention, mlp, norms: [first?, second?, third?, fourth?] })
    }

    pub fn apply(&self, x: &Tensor, place: &Positions, cache: &mut Option<KeyValues>) -> Result<Tensor> {
        let x = (x + self.norms[1].apply(&self.attention.apply(&self.norms[0].apply(x)?, place, cache)?)?)?;
        &x + self.norms[3].apply(&self.mlp.apply(&self.norms[2].apply(&x)?)?)?
    }
}
