//! The Llama family's decoders: Llama, Qwen2 (biased Q, K and V) and Qwen3 (normalized Q and K).

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use candle_core::Tensor;
use candle_nn::ops::rms_norm;
use modelcut_artifacts::Error;
use modelcut_runtime::text::read_json;
use modelcut_runtime::{LanguageModel, find_image};
use serde::Deserialize;
use serde_json::Value;

use super::layers::{Activation, Linear, attend, causal_mask, lookup, split_heads};
use super::rope::{Rope, Rotation};
use super::weights::Weights;
use super::{Result, failed, parse, unsupported};

/// Long inputs are read this many tokens at a time, which bounds the attention scores in memory.
const CHUNK: usize = 256;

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
    tie_word_embeddings: bool,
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

pub struct Decoder {
    folder: PathBuf,
    network: Network,
    context: usize,
    /// Starts as the `eos_token_id` of `config.json` and of `generation_config.json`.
    pub stop_tokens: Vec<u32>,
    /// The embeddings of an image, which take the place of as many of this token in a row.
    pub(super) image: Option<(u32, Tensor)>,
}

impl Decoder {
    pub fn load(folder: &Path, context: usize) -> Result<Self, Error> {
        Self::assemble(folder, &read_json(&folder.join("config.json"))?, context, || Weights::read(folder, "model."))
    }

    /// `json` is the decoder's configuration, which may be one part of a larger model's.
    pub(super) fn assemble(
        folder: &Path,
        json: &Value,
        context: usize,
        weights: impl FnOnce() -> Result<Weights, Error>,
    ) -> Result<Self, Error> {
        let (file, generation_file) = (folder.join("config.json"), folder.join("generation_config.json"));
        let config: Config = parse(folder, json)?;
        let windowed = config.use_sliding_window && config.max_window_layers.unwrap_or(0) < config.num_hidden_layers;
        if windowed && config.sliding_window.is_some_and(|window| window < context) {
            return Err(unsupported(&file, "sliding-window attention"));
        }
        let rope =
            Rope::from_config(json).map_err(|error| unsupported(&file, format!("this RoPE scaling: {error}")))?;
        let network = Network::load(&config, rope, &mut weights()?);

        let generation = if generation_file.exists() { read_json(&generation_file)? } else { Value::Null };
        let stop_tokens = [json, &generation].into_iter().flat_map(|config| token_list(&config["eos_token_id"]));
        let network = network.map_err(|error| failed(folder, error))?;
        Ok(Self { folder: folder.to_owned(), network, context, stop_tokens: stop_tokens.collect(), image: None })
    }

    /// Reads `tokens` from `position` on. Returns the logits after each length that is `wanted`, by length.
    pub fn read(
        &mut self,
        tokens: &[u32],
        position: usize,
        wanted: impl Fn(usize) -> bool,
    ) -> Result<BTreeMap<usize, Vec<f32>>, Error> {
        let embeddings = self.embed(tokens).map_err(|error| failed(&self.folder, error))?;
        let mut logits = BTreeMap::new();
        for (chunk, start) in tokens.chunks(CHUNK).zip((position..).step_by(CHUNK)) {
            let lengths = (0..).zip(start + 1..=start + chunk.len());
            let (rows, lengths): (Vec<u32>, Vec<usize>) = lengths.filter(|&(_, length)| wanted(length)).unzip();
            let chunk = embeddings.narrow(0, start - position, chunk.len());
            let predicted = chunk.and_then(|chunk| self.network.predict(chunk, start, &rows));
            let predicted = predicted.map_err(|error| failed(&self.folder, error))?;
            logits.extend(lengths.into_iter().zip(predicted));
        }
        Ok(logits)
    }

    fn embed(&self, tokens: &[u32]) -> Result<Tensor> {
        let words = lookup(&self.network.words, tokens)?;
        let Some((placeholder, image)) = &self.image else { return Ok(words) };
        let (rows, width) = image.dims2()?;
        match find_image(tokens, *placeholder, rows) {
            Some(start) => words.slice_assign(&[start..start + rows, 0..width], image),
            None => Ok(words),
        }
    }
}

impl LanguageModel for Decoder {
    type Error = Error;

    fn context(&self) -> usize {
        self.context
    }

    fn stop_tokens(&self) -> &[u32] {
        &self.stop_tokens
    }

    fn logits(&mut self, tokens: &[u32], position: usize) -> Result<Vec<f32>, Error> {
        let mut logits = self.read(tokens, position, |length| length == position + tokens.len())?;
        Ok(logits.pop_last().unwrap_or_default().1)
    }
}

/// A configuration gives one token, a list of them, or none.
fn token_list(written: &Value) -> impl Iterator<Item = u32> {
    let list = written.as_array().map_or(std::slice::from_ref(written), Vec::as_slice);
    list.iter().filter_map(|token| token.as_u64()?.try_into().ok())
}

struct Network {
    words: Tensor,
    layers: Vec<Layer>,
    norm: RmsNorm,
    head: Linear,
    rope: Rope,
}

impl Network {
    fn load(config: &Config, rope: Rope, weights: &mut Weights) -> Result<Self> {
        // A tied checkpoint stores the one table under either name.
        let names = ["embed_tokens.weight", "lm_head.weight"];
        let (words, head) = match names.map(|name| weights.take(name)) {
            [Ok(table), Err(_)] | [Err(_), Ok(table)] if config.tie_word_embeddings => (table.clone(), table),
            [words, head] => (words?, head?),
        };
        Ok(Self {
            words,
            layers: (0..config.num_hidden_layers)
                .map(|index| Layer::load(config, weights, index))
                .collect::<Result<_>>()?,
            norm: RmsNorm::load(config, weights, "norm")?,
            head: Linear { weight: head, bias: None },
            rope,
        })
    }

    /// The logits after some `rows` of the embeddings `x`.
    fn predict(&mut self, mut x: Tensor, start: usize, rows: &[u32]) -> Result<Vec<Vec<f32>>> {
        let end = start + x.dim(0)?;
        let mask = causal_mask(start..end)?;
        let rotation = self.rope.at(start..end, self.layers.first().map_or(0, |layer| layer.head_size))?;
        for layer in &mut self.layers {
            x = layer.apply(&x, start, &rotation, &mask)?;
        }
        if rows.is_empty() {
            return Ok(Vec::new());
        }
        self.head.apply(&self.norm.apply(&lookup(&x, rows)?)?)?.to_vec2()
    }
}

struct Layer {
    attention_norm: RmsNorm,
    query: Linear,
    key: Linear,
    value: Linear,
    output: Linear,
    head_norms: Option<(RmsNorm, RmsNorm)>,
    mlp_norm: RmsNorm,
    gate: Linear,
    up: Linear,
    down: Linear,
    activation: Activation,
    head_size: usize,
    /// The keys and values so far, each `[heads, tokens, size]`.
    cache: Option<(Tensor, Tensor)>,
}

impl Layer {
    fn load(config: &Config, weights: &mut Weights, index: usize) -> Result<Self> {
        let mut norm = |name| RmsNorm::load(config, weights, &format!("layers.{index}.{name}"));
        let (attention_norm, mlp_norm) = (norm("input_layernorm")?, norm("post_attention_layernorm")?);
        let head_norms = match config.model_type {
            Family::Qwen3 => Some((norm("self_attn.q_norm")?, norm("self_attn.k_norm")?)),
            _ => None,
        };
        let (input_bias, output_bias, mlp_bias) = match config.model_type {
            Family::Llama => (config.attention_bias, config.attention_bias, config.mlp_bias),
            Family::Qwen2 => (true, false, false),
            Family::Qwen3 => (config.attention_bias, config.attention_bias, false),
        };
        let mut linear = |name, bias| Linear::load(weights, &format!("layers.{index}.{name}"), bias);
        let query = linear("self_attn.q_proj", input_bias)?;
        Ok(Self {
            attention_norm,
            head_size: query.weight.dim(0)? / config.num_attention_heads,
            query,
            key: linear("self_attn.k_proj", input_bias)?,
            value: linear("self_attn.v_proj", input_bias)?,
            output: linear("self_attn.o_proj", output_bias)?,
            head_norms,
            mlp_norm,
            gate: linear("mlp.gate_proj", mlp_bias)?,
            up: linear("mlp.up_proj", mlp_bias)?,
            down: linear("mlp.down_proj", mlp_bias)?,
            activation: config.hidden_act.unwrap_or(Activation::Silu),
            cache: None,
        })
    }

    fn apply(&mut self, x: &Tensor, start: usize, rotation: &Rotation, mask: &Tensor) -> Result<Tensor> {
        let normed = self.attention_norm.apply(x)?;
        let project = |linear: &Linear| split_heads(&linear.apply(&normed)?, self.head_size);
        let (mut queries, mut keys, mut values) = (project(&self.query)?, project(&self.key)?, project(&self.value)?);
        if let Some((query_norm, key_norm)) = &self.head_norms {
            (queries, keys) = (query_norm.apply(&queries)?, key_norm.apply(&keys)?);
        }
        (queries, keys) = (rotation.apply(&queries)?, rotation.apply(&keys)?);
        if let Some((old_keys, old_values)) = self.cache.take().filter(|_| start > 0) {
            keys = Tensor::cat(&[old_keys.narrow(1, 0, start)?, keys], 1)?.contiguous()?;
            values = Tensor::cat(&[old_values.narrow(1, 0, start)?, values], 1)?.contiguous()?;
        }
        let x = (x + self.output.apply(&attend(&queries, &keys, &values, Some(mask))?)?)?;
        self.cache = Some((keys, values));

        let normed = self.mlp_norm.apply(&x)?;
        let gated = (self.activation.apply(&self.gate.apply(&normed)?)? * self.up.apply(&normed)?)?;
        x + self.down.apply(&gated)?
    }
}

struct RmsNorm {
    scale: Tensor,
    epsilon: f32,
}

impl RmsNorm {
    fn load(config: &Config, weights: &mut Weights, name: &str) -> Result<Self> {
        Ok(Self { scale: weights.take_f32(&format!("{name}.weight"))?, epsilon: config.rms_norm_eps.unwrap_or(1e-6) })
    }

    fn apply(&self, x: &Tensor) -> Result<Tensor> {
        rms_norm(x, &self.scale, self.epsilon)
    }
}
