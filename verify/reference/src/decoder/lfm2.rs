//! LFM2, most of whose layers mix tokens with a short gated convolution, and the rest with attention.

use std::num::NonZeroUsize;
use std::path::Path;

use candle_core::Tensor;
use serde::Deserialize;
use serde_json::Value;

use super::network::Stack;
use crate::blocks::{Attention, Block, GatedMlp, Mixer, RmsNorm};
use crate::config::{Fault, Result, parse};
use crate::layers::{Activation, Linear};
use crate::rope::{Positions, Rope};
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

pub fn load(folder: &Path, json: &Value, weights: &mut Weights) -> Result<Stack, Fault> {
    let (config, rope): (Config, _) = (parse(folder, json)?, Rope::from_config(folder, json, 1e6)?);
    let epsilon = config.norm_eps.unwrap_or(1e-5);
    let blocks =
        (0..config.num_hidden_layers).map(|index| block(&config, epsilon, weights, index)).collect::<Result<_>>()?;
    Ok(Stack(blocks, RmsNorm::load(weights, "embedding_norm", epsilon)?, rope))
}

fn block(config: &Config, epsilon: f32, weights: &mut Weights, index: usize) -> Result<Block> {
    let path = |name: &str| format!("layers.{index}.{name}");
    let attends = match (&config.layer_types, &config.full_attn_idxs) {
        (Some(types), _) => types.get(index).is_none_or(|kind| kind != "conv"),
        (None, attending) => attending.as_ref().is_none_or(|attending| attending.contains(&index)),
    };
    let (head_size, mixer) = if attends {
        let [query, key, value, output] =
            ["q", "k", "v", "out"].map(|name| Linear::load(weights, &path(&format!("self_attn.{name}_proj")), false));
        let mut attention = Attention::new(query?, Some([key?, value?]), output?, config.num_attention_heads)?;
        let mut norm = |name| RmsNorm::load(weights, &path(name), epsilon).map(Some);
        attention.norms = [norm("self_attn.q_layernorm")?, norm("self_attn.k_layernorm")?, None];
        (Some(attention.head_size), attention.into_mixer())
    } else {
        let [input, taps, output] = ["conv.in_proj", "conv.conv", "conv.out_proj"]
            .map(|name| Linear::load(weights, &path(name), config.conv_bias));
        (None, convolution(input?, taps?, output?))
    };
    let mlp = ["w1", "w3", "w2"].map(|name| Linear::load(weights, &path(&format!("feed_forward.{name}")), false));
    let [first, second] = ["operator_norm", "ffn_norm"].map(|name| RmsNorm::load(weights, &path(name), epsilon));
    Ok(Block { norms: [first?, second?], mixer, head_size, window: None, mlp: GatedMlp::new(mlp, Activation::Silu)? })
}

/// `taps` are `[width, 1, length]`: each column has a filter of its own, whose last tap meets the newest token.
fn convolution(input: Linear, taps: Linear, output: Linear) -> Mixer {
    // The filter's input at every position so far.
    let mut seen: Option<Tensor> = None;
    Box::new(move |x: &Tensor, &Positions { start, .. }: &Positions| {
        let ((rows, width), parts) = (x.dims2()?, input.apply(x)?);
        let part = |index: usize| parts.narrow(1, index * width, width);
        let mut history = (part(0)? * part(2)?)?;
        if let Some(earlier) = seen.take().filter(|_| start > 0) {
            history = Tensor::cat(&[earlier.narrow(0, 0, start)?, history], 0)?;
        }
        let filter = taps.weight.to_dtype(x.dtype())?.squeeze(1)?.t()?;
        let padded = history.pad_with_zeros(0, filter.dim(0)?.saturating_sub(1), 0)?;
        seen = Some(history);

        let mut filtered = taps.bias.iter().try_fold(x.zeros_like()?, |sum, bias| sum.broadcast_add(bias))?;
        for tap in 0..filter.dim(0)? {
            filtered = (filtered + padded.narrow(0, start + tap, rows)?.broadcast_mul(&filter.get(tap)?)?)?;
        }
        output.apply(&(part(1)? * filtered)?)
    })
}
