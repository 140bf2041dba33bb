//! LFM2, most of whose layers mix tokens with a short gated convolution, and the rest with attention.

use std::num::NonZeroUsize;
use std::path::Path;

use candle_core::Tensor;
use modelcut_io::Error;
use serde::Deserialize;
use serde_json::Value;

use super::network::Network;
use crate::config::{Result, failed, parse};
use crate::layers::{Activation, KeyValues, Linear};
use crate::rope::Rope;
use crate::rotary::{Attention, GatedMlp, Projection, RmsNorm};
use crate::weights::Weights;

#[derive(Deserialize)]
struct Config {
    num_hidden_layers: usize,
    num_attention_heads: NonZeroUsize,
    norm_eps: Option<f32>,
    #[serde(default)]
    conv_bias: bool,
    layer_types: Option<Vec<String>>,
    full_attn_idxs: Option<Vec<usize>>,
}

pub struct Lfm2 {
    layers: Vec<Layer>,
    norm: RmsNorm,
    rope: Rope,
}

struct Layer {
    mixer_norm: RmsNorm,
    mixer: Mixer,
    mlp_norm: RmsNorm,
    mlp: GatedMlp,
}

enum Mixer {
    Attention(Box<Attention>, Option<KeyValues>),
    Convolution(Convolution),
}

impl Lfm2 {
    pub fn load(folder: &Path, json: &Value, weights: &mut Weights) -> Result<Self, Error> {
        let (config, rope): (Config, _) = (parse(folder, json)?, Rope::from_config(folder, json, 1e6)?);
        let epsilon = config.norm_eps.unwrap_or(1e-5);
        let assemble = || {
            let layers = (0..config.num_hidden_layers).map(|index| Layer::load(&config, epsilon, weights, index));
            let layers = layers.collect::<Result<_>>()?;
            Ok(Self { layers, norm: RmsNorm::load(weights, "embedding_norm", epsilon)?, rope })
        };
        assemble().map_err(|error| failed(folder, error))
    }
}

impl Network for Lfm2 {
    fn apply(&mut self, mut x: Tensor, tokens: &[Option<u32>], start: usize) -> Result<Tensor> {
        for Layer { mixer_norm, mixer, mlp_norm, mlp } in &mut self.layers {
            let normed = mixer_norm.apply(&x)?;
            let mixed = match mixer {
                Mixer::Convolution(convolution) => convolution.apply(&normed, start)?,
                Mixer::Attention(attention, cache) => {
                    let place = self.rope.causal(start..start + tokens.len(), attention.head_size, None)?;
                    attention.apply(&normed, &place, cache)?
                }
            };
            x = (x + mixed)?;
            x = (&x + mlp.apply(&mlp_norm.apply(&x)?)?)?;
        }
        self.norm.apply(&x)
    }
}

impl Layer {
    fn load(config: &Config, epsilon: f32, weights: &mut Weights, index: usize) -> Result<Self> {
        let path = |name: &str| format!("layers.{index}.{name}");
        let attends = match (&config.layer_types, &config.full_attn_idxs) {
            (Some(types), _) => types.get(index).is_none_or(|kind| kind != "conv"),
            (None, attending) => attending.as_ref().is_none_or(|attending| attending.contains(&index)),
        };
        let mixer = if attends {
            let [query, key, value, output] = ["q", "k", "v", "out"]
                .map(|name| Projection::load(weights, &path(&format!("self_attn.{name}_proj")), false));
            let mut attention = Attention::new(query?, Some([key?, value?]), output?, config.num_attention_heads)?;
            let mut norm = |name| RmsNorm::load(weights, &path(name), epsilon).map(Some);
            attention.norms = [norm("self_attn.q_layernorm")?, norm("self_attn.k_layernorm")?, None];
            Mixer::Attention(Box::new(attention), None)
        } else {
            let [input, taps, output] = ["conv.in_proj", "conv.conv", "conv.out_proj"]
                .map(|name| Linear::load(weights, &path(name), config.conv_bias));
            Mixer::Convolution(Convolution { input: input?, taps: taps?, output: output?, history: None })
        };
        let mlp =
            ["w1", "w3", "w2"].map(|name| Projection::load(weights, &path(&format!("feed_forward.{name}")), false));
        let [mixer_norm, mlp_norm] =
            ["operator_norm", "ffn_norm"].map(|name| RmsNorm::load(weights, &path(name), epsilon));
        Ok(Self { mixer_norm: mixer_norm?, mixer, mlp_norm: mlp_norm?, mlp: GatedMlp::new(mlp, Activation::Silu)? })
    }
}

struct Convolution {
    input: Linear,
    /// `[width, 1, length]`: each column has a filter of its own, whose last tap meets the newest token.
    taps: Linear,
    output: Linear,
    /// The filter's input at every position so far.
    history: Option<Tensor>,
}

impl Convolution {
    fn apply(&mut self, x: &Tensor, start: usize) -> Result<Tensor> {
        let ((rows, width), parts) = (x.dims2()?, self.input.apply(x)?);
        let part = |index: usize| parts.narrow(1, index * width, width);
        let mut history = (part(0)? * part(2)?)?;
        if let Some(earlier) = self.history.take().filter(|_| start > 0) {
            history = Tensor::cat(&[earlier.narrow(0, 0, start)?, history], 0)?;
        }
        let taps = self.taps.weight.to_dtype(x.dtype())?.squeeze(1)?.t()?;
        let padded = history.pad_with_zeros(0, taps.dim(0)?.saturating_sub(1), 0)?;
        self.history = Some(history);

        let mut filtered = self.taps.bias.iter().try_fold(x.zeros_like()?, |sum, bias| sum.broadcast_add(bias))?;
        for tap in 0..taps.dim(0)? {
            filtered = (filtered + padded.narrow(0, start + tap, rows)?.broadcast_mul(&taps.get(tap)?)?)?;
        }
        self.output.apply(&(part(1)? * filtered)?)
    }
}
