//! The Llama family: Llama, Qwen2 (biased Q, K and V) and Qwen3 (normalized Q and K).

use std::num::NonZeroUsize;
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

use super::network::Stack;
use crate::blocks::{Attention, Block, GatedMlp, RmsNorm};
use crate::config::{Fault, Result, parse, unsupported};
use crate::layers::{Activation, Linear};
use crate::rope::Rope;
use crate::weights::Weights;

#[derive(Deserialize)]
struct Config {
    model_type: Family,
    num_hidden_layers: usize,
    num_attention_heads: NonZeroUsize,
    hidden_act: Option<Activation>,
    rms_norm_eps: Option<f32>,
    #[serde(default)]
    attention_bias: bool,
    #[serde(default)]
    mlp_bias: bool,
    #[serde(default)]
    use_sliding_window: bool,
    sliding_window: Option<usize>,
    max_window_layers: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Family {
    Llama,
    Qwen2,
    Qwen3,
}

pub fn load(folder: &Path, json: &Value, context: usize, weights: &mut Weights) -> Result<Stack, Fault> {
    let (config, rope): (Config, _) = (parse(folder, json)?, Rope::from_config(folder, json, 1e4)?);
    let windowed = config.use_sliding_window && config.max_window_layers.unwrap_or(0) < config.num_hidden_layers;
    if windowed && config.sliding_window.is_some_and(|window| window < context) {
        return Err(unsupported(&folder.join("config.json"), "sliding-window attention").into());
    }
    let epsilon = config.rms_norm_eps.unwrap_or(1e-6);
    let blocks =
        (0..config.num_hidden_layers).map(|index| block(&config, epsilon, weights, index)).collect::<Result<_>>()?;
    Ok(Stack(blocks, RmsNorm::load(weights, "norm", epsilon)?, rope))
}

fn block(config: &Config, epsilon: f32, weights: &mut Weights, index: usize) -> Result<Block> {
    let (input_bias, output_bias, mlp_bias) = match config.model_type {
        Family::Llama => (config.attention_bias, config.attention_bias, config.mlp_bias),
        Family::Qwen2 => (true, false, false),
        Family::Qwen3 => (config.attention_bias, config.attention_bias, false),
    };
    let mut linear = |name: &str, bias| Linear::load(weights, &format!("layers.{index}.{name}_proj"), bias);
    let [query, key, value] = ["self_attn.q", "self_attn.k", "self_attn.v"].map(|name| linear(name, input_bias));
    let output = linear("self_attn.o", output_bias)?;
    let mut attention = Attention::new(query?, Some([key?, value?]), output, config.num_attention_heads)?;
    let mlp = ["mlp.gate", "mlp.up", "mlp.down"].map(|name| linear(name, mlp_bias));
    let mlp = GatedMlp::new(mlp, config.hidden_act.unwrap_or(Activation::Silu))?;

    let mut norm = |name| RmsNorm::load(weights, &format!("layers.{index}.{name}"), epsilon);
    if config.model_type == Family::Qwen3 {
        attention.norms = [Some(norm("self_attn.q_norm")?), Some(norm("self_attn.k_norm")?), None];
    }
    let norms = [norm("input_layernorm")?, norm("post_attention_layernorm")?];
    Ok(Block { norms, head_size: Some(attention.head_size), mixer: attention.into_mixer(), mlp })
}
