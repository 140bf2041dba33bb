//! The Llama family: Llama, Mistral (a window), Phi-3 (fused layers), Qwen2 (biased Q, K and V) and Qwen3 (normalized Q and K).

use std::num::NonZeroUsize;
use std::path::Path;

use candle_core::Tensor;
use modelcut_text::read_json;
use serde::Deserialize;
use serde_json::{Value, json};

use super::network::Stack;
use crate::blocks::{Attention, Block, GatedMlp, RmsNorm};
use crate::config::{Fault, Result, parse, section};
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
    layer_types: Option<Vec<String>>,
    partial_rotary_factor: Option<f64>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Family {
    Llama,
    #[serde(alias = "ministral")]
    Mistral,
    Phi3,
    Qwen2,
    Qwen3,
}

pub fn load(folder: &Path, json: &Value, weights: &mut Weights) -> Result<Stack, Fault> {
    let (mut config, mut json): (Config, _) = (parse(folder, json)?, json.clone());
    let is_phi = config.model_type == Family::Phi3;
    if is_phi {
        json = section(folder, "", json!({ "original_max_position_embeddings": 4096 }))?;
        let mut nested = ["rope_scaling", "rope_parameters"].iter().map(|key| &json[key]["partial_rotary_factor"]);
        config.partial_rotary_factor = nested.find_map(Value::as_f64).or(config.partial_rotary_factor);
    } else if read_json::<Value>(&folder.join("config.json"))?.get("sliding_window").is_none() {
        config.sliding_window = config.sliding_window.or(Some(4096));
    }
    let rope = Rope::from_config(folder, &json, 1e4)?;
    let epsilon = config.rms_norm_eps.unwrap_or(if is_phi { 1e-5 } else { 1e-6 });
    let blocks =
        (0..config.num_hidden_layers).map(|index| block(&config, epsilon, weights, index)).collect::<Result<_>>()?;
    Ok(Stack(blocks, RmsNorm::load(weights, "norm", epsilon)?, rope))
}

fn block(config: &Config, epsilon: f32, weights: &mut Weights, index: usize) -> Result<Block> {
    let (input_bias, output_bias, mlp_bias) = match config.model_type {
        Family::Llama => (config.attention_bias, config.attention_bias, config.mlp_bias),
        Family::Mistral | Family::Phi3 => (false, false, false),
        Family::Qwen2 => (true, false, false),
        Family::Qwen3 => (config.attention_bias, config.attention_bias, false),
    };
    let mut linear = |name: &str, bias| Linear::load(weights, &format!("layers.{index}.{name}_proj"), bias);
    let output = linear("self_attn.o", output_bias)?;
    let ([query, key, value], [gate, up]) = if config.model_type == Family::Phi3 {
        let (all, both) = (linear("self_attn.qkv", false)?.weight, linear("mlp.gate_up", false)?.weight);
        let rows = |weight: &Tensor, first, count| Ok(Linear::new(weight.narrow(0, first, count)?, None));
        let (queries, half) = (output.weight.dim(1)?, both.dim(0)? / 2);
        let keys = all.dim(0)?.saturating_sub(queries) / 2;
        let thirds = [rows(&all, 0, queries), rows(&all, queries, keys), rows(&all, queries + keys, keys)];
        (thirds, [rows(&both, 0, half), rows(&both, half, half)])
    } else {
        let thirds = ["self_attn.q", "self_attn.k", "self_attn.v"].map(|name| linear(name, input_bias));
        (thirds, ["mlp.gate", "mlp.up"].map(|name| linear(name, mlp_bias)))
    };
    let mut attention = Attention::new(query?, Some([key?, value?]), output, config.num_attention_heads)?;
    let mlp = [gate, up, linear("mlp.down", mlp_bias)];
    let mlp = GatedMlp::new(mlp, config.hidden_act.unwrap_or(Activation::Silu))?;

    let mut norm = |name| RmsNorm::load(weights, &format!("layers.{index}.{name}"), epsilon);
    if config.model_type == Family::Qwen3 {
        attention.norms = [Some(norm("self_attn.q_norm")?), Some(norm("self_attn.k_norm")?), None];
    }
    let norms = [norm("input_layernorm")?, norm("post_attention_layernorm")?];
    let listed = config.layer_types.as_ref().and_then(|types| Some(types.get(index)? == "sliding_attention"));
    let (slides, share) = match config.model_type {
        Family::Llama => (false, None),
        Family::Mistral => (listed.unwrap_or(true), None),
        Family::Phi3 => (true, config.partial_rotary_factor),
        Family::Qwen2 | Family::Qwen3 => {
            (config.use_sliding_window && listed.unwrap_or(index >= config.max_window_layers.unwrap_or(28)), None)
        }
    };
    let head_size = Some((attention.head_size as f64 * share.unwrap_or(1.0)) as usize);
    Ok(Block { norms, head_size, window: config.sliding_window.filter(|_| slides), mixer: attention.into_mixer(), mlp })
}
