//! The pieces that the architectures share. Activations are `[tokens, width]`, with no batch.

use std::ops::Range;

use candle_core::{D, DType, Device, Tensor};
use serde::Deserialize;

use super::config::Result;
use super::kernels;
use super::weights::Weights;

#[derive(Clone, Copy, Debug, Deserialize)]
pub enum Activation {
    #[serde(rename = "gelu", alias = "gelu_python")]
    Gelu,
    #[serde(rename = "gelu_new", alias = "gelu_pytorch_tanh", alias = "gelu_fast")]
    GeluTanh,
    #[serde(rename = "quick_gelu")]
    QuickGelu,
    #[serde(rename = "relu")]
    Relu,
    #[serde(rename = "silu", alias = "swish")]
    Silu,
}

impl Activation {
    pub fn apply(self, x: &Tensor) -> Result<Tensor> {
        kernels::map(x, |x| match self {
            Self::Gelu => x.gelu_erf(),
            Self::GeluTanh => x.gelu(),
            Self::QuickGelu => x * candle_nn::ops::sigmoid(&(x * 1.702)?)?,
            Self::Relu => x.relu(),
            Self::Silu => x.silu(),
        })
    }
}

pub struct Linear {
    pub weight: Tensor,
    pub bias: Option<Tensor>,
    /// The least and the most of its input and then of its output, if those are clamped.
    pub bounds: Option<[f32; 4]>,
}

impl Linear {
    pub fn new(weight: Tensor, bias: Option<Tensor>) -> Self {
        Self { weight, bias, bounds: None }
    }

    pub fn load(weights: &mut Weights, name: &str, bias: bool) -> Result<Self> {
        let bias = bias.then(|| weights.take_f32(&format!("{name}.bias"))).transpose()?;
        Ok(Self::new(weights.take(&format!("{name}.weight"))?, bias))
    }

    pub fn apply(&self, x: &Tensor) -> Result<Tensor> {
        let multiply = |x: &Tensor| self.shift(kernels::project(x, &self.weight)?);
        let Some([low, high, least, most]) = self.bounds else { return multiply(x) };
        multiply(&x.clamp(low, high)?)?.clamp(least, most)
    }

    /// As a convolution whose stride is its size: a row for each patch of `pixels`, which are `[1, 3, height, width]`.
    pub fn convolve(&self, pixels: &Tensor) -> Result<Tensor> {
        let kernel = self.weight.to_dtype(DType::F32)?;
        self.shift(pixels.conv2d(&kernel, 0, kernel.dim(3)?, 1, 1)?.squeeze(0)?.flatten_from(1)?.t()?)
    }

    fn shift(&self, y: Tensor) -> Result<Tensor> {
        self.bias.iter().try_fold(y, |y, bias| y.broadcast_add(bias))
    }
}

pub struct LayerNorm {
    scale: Tensor,
    shift: Tensor,
    epsilon: f64,
}

impl LayerNorm {
    pub fn load(weights: &mut Weights, name: &str, epsilon: f64) -> Result<Self> {
        let scale = weights.take_f32(&format!("{name}.weight"))?;
        Ok(Self { scale, shift: weights.take_f32(&format!("{name}.bias"))?, epsilon })
    }

    /// Centres before it squares, which keeps the digits that a one-pass variance would lose.
    pub fn apply(&self, x: &Tensor) -> Result<Tensor> {
        let centred = x.broadcast_sub(&x.mean_keepdim(D::Minus1)?)?;
        let deviation = (centred.sqr()?.mean_keepdim(D::Minus1)? + self.epsilon)?.sqrt()?;
        centred.broadcast_div(&deviation)?.broadcast_mul(&self.scale)?.broadcast_add(&self.shift)
    }
}

/// Each row at a length of one.
pub fn normalize(x: &Tensor) -> Result<Tensor> {
    x.broadcast_div(&x.sqr()?.sum_keepdim(1)?.sqrt()?.maximum(1e-12)?)
}

/// Hides from the token at each of these positions those that follow it, and those a whole `window` before it.
pub fn causal_mask(positions: Range<usize>, window: Option<usize>) -> Result<Tensor> {
    let (queries, keys) = (positions.len(), positions.end);
    let is_seen = move |query: usize, key| key <= query && window.is_none_or(|window| query - key < window);
    let visible = |query| (0..keys).map(move |key| if is_seen(query, key) { 0.0 } else { f32::NEG_INFINITY });
    Tensor::from_vec(positions.flat_map(visible).collect(), (queries, keys), &Device::Cpu)
}

pub fn lookup(table: &Tensor, rows: &[u32]) -> Result<Tensor> {
    table.index_select(&Tensor::new(rows, &Device::Cpu)?, 0)?.to_dtype(DType::F32)
}

/// `[tokens, heads * size]` to `[heads, tokens, size]`.
pub fn split_heads(x: &Tensor, size: usize) -> Result<Tensor> {
    x.reshape((x.dim(0)?, (), size))?.transpose(0, 1)?.contiguous()
}

/// Keys and values, each `[heads, tokens, size]`.
pub type KeyValues = [Tensor; 2];

/// The first `start` tokens of `old`, and then `new`.
pub fn extended(old: Option<KeyValues>, start: usize, mut new: KeyValues) -> Result<KeyValues> {
    for (new, old) in new.iter_mut().zip(old.into_iter().flatten().filter(|_| start > 0)) {
        *new = Tensor::cat(&[&old.narrow(1, 0, start)?, &*new], 1)?.contiguous()?;
    }
    Ok(new)
}

/// Scaled dot-product attention over split heads, of which `keys` and `values` may have fewer. The mask is added to
/// each head's `[queries, keys]` scores.
pub fn attend(queries: &Tensor, keys: &Tensor, values: &Tensor, mask: Option<&Tensor>) -> Result<Tensor> {
    let (heads, tokens, size) = queries.dims3()?;
    let (groups, length, _) = keys.dims3()?;
    let queries = (queries / (size as f64).sqrt())?.reshape((groups, (), size))?;
    let scores = queries.matmul(&keys.t()?)?.reshape((heads, tokens, length))?;
    kernels::softmax(&scores, &mask.cloned().map_or_else(|| Tensor::zeros(length, DType::F32, &Device::Cpu), Ok)?)?;
    let mixed = scores.reshape((groups, (), length))?.matmul(values)?;
    mixed.reshape((heads, tokens, size))?.transpose(0, 1)?.reshape((tokens, heads * size))
}
