//! The pieces that the architectures share. Activations are `[tokens, width]`, with no batch.

use candle_core::{DType, Device, Tensor};
use serde::Deserialize;

use super::Result;
use super::weights::Weights;

#[derive(Clone, Copy, Debug, Deserialize)]
pub enum Activation {
    #[serde(rename = "gelu", alias = "gelu_python")]
    Gelu,
    #[serde(rename = "gelu_new", alias = "gelu_pytorch_tanh", alias = "gelu_fast")]
    GeluTanh,
    #[serde(rename = "relu")]
    Relu,
    #[serde(rename = "silu", alias = "swish")]
    Silu,
}

impl Activation {
    pub fn apply(self, x: &Tensor) -> Result<Tensor> {
        match self {
            Self::Gelu => x.gelu_erf(),
            Self::GeluTanh => x.gelu(),
            Self::Relu => x.relu(),
            Self::Silu => x.silu(),
        }
    }
}

pub struct Linear {
    pub weight: Tensor,
    pub bias: Option<Tensor>,
}

impl Linear {
    pub fn load(weights: &mut Weights, name: &str, bias: bool) -> Result<Self> {
        let bias = bias.then(|| weights.take_f32(&format!("{name}.bias"))).transpose()?;
        Ok(Self { weight: weights.take(&format!("{name}.weight"))?, bias })
    }

    pub fn apply(&self, x: &Tensor) -> Result<Tensor> {
        let y = x.matmul(&self.weight.to_dtype(DType::F32)?.t()?)?;
        match &self.bias {
            Some(bias) => y.broadcast_add(bias),
            None => Ok(y),
        }
    }
}

pub fn lookup(table: &Tensor, rows: &[u32]) -> Result<Tensor> {
    table.index_select(&Tensor::new(rows, &Device::Cpu)?, 0)?.to_dtype(DType::F32)
}

/// `[tokens, heads * size]` to `[heads, tokens, size]`.
pub fn split_heads(x: &Tensor, size: usize) -> Result<Tensor> {
    x.reshape((x.dim(0)?, (), size))?.transpose(0, 1)?.contiguous()
}

/// Scaled dot-product attention over split heads, of which `keys` and `values` may have fewer. The mask is added to
/// each head's `[queries, keys]` scores.
pub fn attend(queries: &Tensor, keys: &Tensor, values: &Tensor, mask: Option<&Tensor>) -> Result<Tensor> {
    let (heads, tokens, size) = queries.dims3()?;
    let (groups, length, _) = keys.dims3()?;
    let queries = (queries / (size as f64).sqrt())?.reshape((groups, (), size))?;
    let mut scores = queries.matmul(&keys.t()?)?;
    if let Some(mask) = mask {
        scores = scores.reshape((heads, tokens, length))?.broadcast_add(mask)?.reshape((groups, (), length))?;
    }
    let mixed = candle_nn::ops::softmax_last_dim(&scores)?.matmul(values)?;
    mixed.reshape((heads, tokens, size))?.transpose(0, 1)?.reshape((tokens, heads * size))
}
