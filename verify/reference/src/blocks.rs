//! The parts of models with rotary positions: RMS norms, attention in groups of heads, and gated feed-forward layers.

use std::f64::consts::SQRT_2;
use std::num::NonZeroUsize;

use candle_core::cpu::erf::erf_inv;
use candle_core::{D, DType, Device, Tensor};
use candle_nn::ops::{rms_norm, sigmoid};

use super::config::Result;
use super::layers::{Activation, KeyValues, Linear, attend, extended, split_heads};
use super::rope::Positions;
use super::weights::Weights;

pub struct RmsNorm {
    pub scale: Tensor,
    epsilon: f32,
}

impl RmsNorm {
    pub fn load(weights: &mut Weights, name: &str, epsilon: f32) -> Result<Self> {
        Ok(Self { scale: weights.take_f32(&format!("{name}.weight"))?, epsilon })
    }

    /// For a scale that is stored less one.
    pub fn plus_one(self) -> Result<Self> {
        Ok(Self { scale: (self.scale + 1.0)?, ..self })
    }

    pub fn unscaled(width: usize, epsilon: f32) -> Result<Self> {
        Ok(Self { scale: Tensor::ones(width, DType::F32, &Device::Cpu)?, epsilon })
    }

    pub fn apply(&self, x: &Tensor) -> Result<Tensor> {
        rms_norm(&x.contiguous()?, &self.scale, self.epsilon)
    }
}

pub struct Attention {
    query: Linear,
    /// Absent in a layer that attends to the keys and values of an earlier one.
    key_value: Option<[Linear; 2]>,
    output: Linear,
    /// For each head of the queries, the keys and the values.
    pub norms: [Option<RmsNorm>; 3],
    /// What scores are multiplied by, besides the usual inverse root of the head's size.
    pub gain: f64,
    pub head_size: usize,
    /// Whether each head of the queries is followed by as many values, which gate that head's output.
    pub is_gated: bool,
}

impl Attention {
    pub fn new(query: Linear, key_value: Option<[Linear; 2]>, output: Linear, heads: NonZeroUsize) -> Result<Self> {
        let head_size = query.weight.dim(0)? / heads;
        Ok(Self { query, key_value, output, norms: [None, None, None], gain: 1.0, head_size, is_gated: false })
    }

    /// Adds its own keys and values to `cache`, in place of any from `place` on.
    pub fn apply(&self, x: &Tensor, place: &Positions, cache: &mut Option<KeyValues>) -> Result<Tensor> {
        let size = self.head_size;
        let normed =
            |heads: Tensor, norm: &Option<RmsNorm>| norm.iter().try_fold(heads, |heads, norm| norm.apply(&heads));
        let project = |linear: &Linear, norm| normed(split_heads(&linear.apply(x)?, size)?, norm);
        let [query_norm, key_norm, value_norm] = &self.norms;
        if let Some([key, value]) = &self.key_value {
            let new = [place.turn(&project(key, key_norm)?)?, project(value, value_norm)?];
            *cache = Some(extended(cache.take(), place.start, new)?);
        }
        let Some([keys, values]) = cache else { candle_core::bail!("a layer has no keys to attend to") };
        let heads = split_heads(&self.query.apply(x)?, if self.is_gated { 2 * size } else { size })?;
        let queries = (place.turn(&normed(heads.narrow(2, 0, size)?, query_norm)?)? * self.gain)?;
        let mut mixed = attend(&queries, keys, values, place.mask.as_ref())?;
        if self.is_gated {
            mixed = (mixed * sigmoid(&heads.narrow(2, size, size)?.transpose(0, 1)?.reshape((x.dim(0)?, ()))?)?)?;
        }
        self.output.apply(&mixed)
    }

    /// With a cache of its own.
    pub fn into_mixer(self) -> Mixer {
        let mut cache = None;
        Box::new(move |x, place| self.apply(x, place, &mut cache))
    }
}

pub struct GatedMlp {
    gate: Linear,
    up: Linear,
    down: Linear,
    activation: Activation,
    /// The share of the gate's values that is to be zero, if they were normally distributed.
    pub sparsity: f64,
}

impl GatedMlp {
    pub fn new([gate, up, down]: [Result<Linear>; 3], activation: Activation) -> Result<Self> {
        Ok(Self { gate: gate?, up: up?, down: down?, activation, sparsity: 0.0 })
    }

    pub fn apply(&self, x: &Tensor) -> Result<Tensor> {
        let mut gate = self.gate.apply(x)?;
        if self.sparsity > 0.0 {
            let mean = gate.mean_keepdim(D::Minus1)?;
            let deviation = gate.broadcast_sub(&mean)?.sqr()?.mean_keepdim(D::Minus1)?.sqrt()?;
            let cutoff = (mean + deviation * (SQRT_2 * erf_inv(2.0 * self.sparsity - 1.0)))?;
            gate = gate.broadcast_sub(&cutoff)?.relu()?;
        }
        self.down.apply(&(self.activation.apply(&gate)? * self.up.apply(x)?)?)
    }
}

/// What lets a decoder's tokens see those before them. It remembers what it has read.
pub type Mixer = Box<dyn FnMut(&Tensor, &Positions) -> Result<Tensor>>;

/// A layer of most decoders, which normalizes before each of its two parts.
pub struct Block {
    pub norms: [RmsNorm; 2],
    pub mixer: Mixer,
    /// The part of a head that turns. `None` if the mixer has no use for angles.
    pub head_size: Option<usize>,
    /// How many tokens each sees, if not all before it.
    pub window: Option<usize>,
    pub mlp: GatedMlp,
}

impl Block {
    pub fn apply(&mut self, x: &Tensor, place: &Positions) -> Result<Tensor> {
        let x = (x + (self.mixer)(&self.norms[0].apply(x)?, place)?)?;
        &x + self.mlp.apply(&self.norms[1].apply(&x)?)?
    }
}

/// A layer of Gemma, for text or for images, which normalizes before and after each part.
pub struct GemmaLayer {
    pub attention: Attention,
    pub mlp: GatedMlp,
    norms: [RmsNorm; 4],
    /// Gemma 3n's two layers of low rank beside the attention, and the norm after them.
    pub laurel: Option<(Linear, Linear, RmsNorm)>,
}

impl GemmaLayer {
    /// `norm` loads one of the layer's norms by name.
    pub fn new(attention: Attention, mlp: GatedMlp, norm: impl FnMut(&str) -> Result<RmsNorm>) -> Result<Self> {
        let names =
            ["input_layernorm", "post_attention_layernorm", "pre_feedforward_layernorm", "post_feedforward_layernorm"];
        let [first, second, third, fourth] = names.map(norm);
        Ok(Self { attention, mlp, norms: [first?, second?, third?, fourth?], laurel: None })
    }

    pub fn apply(&self, x: &Tensor, place: &Positions, cache: &mut Option<KeyValues>) -> Result<Tensor> {
        let normed = self.norms[0].apply(x)?;
        let mut x = (x + self.norms[1].apply(&self.attention.apply(&normed, place, cache)?)?)?;
        if let Some((left, right, norm)) = &self.laurel {
            x = ((x + (&normed + norm.apply(&right.apply(&left.apply(&normed)?)?)?)?)? / SQRT_2)?;
        }
        &x + self.norms[3].apply(&self.mlp.apply(&self.norms[2].apply(&x)?)?)?
    }
}
