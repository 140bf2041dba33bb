//! The BERT family's encoders: BERT, RoBERTa, XLM-RoBERTa, CamemBERT, DistilBERT and MPNet.

use std::num::NonZeroUsize;
use std::path::Path;

use candle_core::Tensor;
use modelcut_io::Error;
use modelcut_text::read_json;
use serde::Deserialize;

use super::config::{Result, failed, unsupported};
use super::layers::{Activation, LayerNorm, Linear, attend, lookup, split_heads};
use super::weights::Weights;

#[derive(Deserialize)]
struct Config {
    model_type: Family,
    #[serde(alias = "n_layers")]
    num_hidden_layers: usize,
    #[serde(alias = "n_heads")]
    num_attention_heads: NonZeroUsize,
    hidden_act: Option<Activation>,
    activation: Option<Activation>,
    layer_norm_eps: Option<f64>,
    pad_token_id: Option<u32>,
    position_embedding_type: Option<String>,
    #[serde(default)]
    is_decoder: bool,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Family {
    Bert,
    #[serde(alias = "xlm-roberta", alias = "camembert")]
    Roberta,
    Distilbert,
    Mpnet,
}

/// Where a family keeps its layers, and what it calls the parts of one.
struct Names {
    prefix: &'static str,
    layers: &'static str,
    linears: [&'static str; 6],
    norms: [&'static str; 2],
}

const BERT: Names = Names {
    prefix: "bert.",
    layers: "encoder.layer",
    linears: [
        "attention.self.query",
        "attention.self.key",
        "attention.self.value",
        "attention.output.dense",
        "intermediate.dense",
        "output.dense",
    ],
    norms: ["attention.output.LayerNorm", "output.LayerNorm"],
};

const DISTILBERT: Names = Names {
    prefix: "distilbert.",
    layers: "transformer.layer",
    linears: ["attention.q_lin", "attention.k_lin", "attention.v_lin", "attention.out_lin", "ffn.lin1", "ffn.lin2"],
    norms: ["sa_layer_norm", "output_layer_norm"],
};

const MPNET: Names = Names {
    prefix: "mpnet.",
    linears: [
        "attention.attn.q",
        "attention.attn.k",
        "attention.attn.v",
        "attention.attn.o",
        "intermediate.dense",
        "output.dense",
    ],
    norms: ["attention.LayerNorm", "output.LayerNorm"],
    ..BERT
};

pub struct Encoder {
    words: Tensor,
    positions: Tensor,
    token_types: Option<Tensor>,
    /// MPNet adds to each head's scores a value for the bucket of the distance between two tokens.
    distances: Option<Tensor>,
    norm: LayerNorm,
    layers: Vec<Layer>,
    family: Family,
    activation: Activation,
    head_size: usize,
    pub vocabulary: usize,
    pub pad_token: u32,
}

impl Encoder {
    pub fn load(folder: &Path) -> Result<Self, Error> {
        let file = folder.join("config.json");
        let config: Config = read_json(&file)?;
        if config.is_decoder || config.position_embedding_type.as_deref().is_some_and(|kind| kind != "absolute") {
            return Err(unsupported(&file, "causal attention or relative positions in an encoder"));
        }
        let names = match config.model_type {
            Family::Bert => BERT,
            Family::Roberta => Names { prefix: "roberta.", ..BERT },
            Family::Distilbert => DISTILBERT,
            Family::Mpnet => MPNET,
        };
        Self::assemble(&config, &names, &mut Weights::read(folder, names.prefix)?)
            .map_err(|error| failed(folder, error))
    }

    fn assemble(config: &Config, names: &Names, weights: &mut Weights) -> Result<Self> {
        let family = config.model_type;
        let (activation, epsilon, token_types) = match family {
            Family::Distilbert => (config.activation, None, None),
            Family::Mpnet => (config.hidden_act, config.layer_norm_eps, None),
            _ => (
                config.hidden_act,
                config.layer_norm_eps,
                Some(weights.take("embeddings.token_type_embeddings.weight")?),
            ),
        };
        let epsilon = epsilon.unwrap_or(1e-12);
        let words = weights.take("embeddings.word_embeddings.weight")?;
        let (vocabulary, width) = words.dims2()?;
        Ok(Self {
            words,
            positions: weights.take("embeddings.position_embeddings.weight")?,
            token_types,
            distances: (family == Family::Mpnet)
                .then(|| weights.take("encoder.relative_attention_bias.weight"))
                .transpose()?,
            norm: LayerNorm::load(weights, "embeddings.LayerNorm", epsilon)?,
            layers: (0..config.num_hidden_layers)
                .map(|index| Layer::load(weights, names, index, epsilon))
                .collect::<Result<_>>()?,
            family,
            activation: activation.unwrap_or(Activation::Gelu),
            head_size: width / config.num_attention_heads,
            vocabulary,
            pad_token: match family {
                Family::Mpnet => 1,
                _ => config.pad_token_id.unwrap_or(u32::from(family == Family::Roberta)),
            },
        })
    }

    /// The last hidden state of each token.
    pub fn encode(&self, tokens: &[u32]) -> Result<Tensor> {
        let mut x = (lookup(&self.words, tokens)? + lookup(&self.positions, &self.position_ids(tokens))?)?;
        if let Some(token_types) = &self.token_types {
            x = x.broadcast_add(&lookup(token_types, &[0])?)?;
        }
        let bias = self.distances.as_ref().map(|table| distance_bias(table, tokens.len())).transpose()?;
        let apply = |x, layer: &Layer| layer.apply(&x, self.head_size, self.activation, bias.as_ref());
        self.layers.iter().try_fold(self.norm.apply(&x)?, apply)
    }

    /// RoBERTa and MPNet count on from the pad token's id, and do not count pad tokens.
    fn position_ids(&self, tokens: &[u32]) -> Vec<u32> {
        if !matches!(self.family, Family::Roberta | Family::Mpnet) {
            return (0..).take(tokens.len()).collect();
        }
        let mut count = self.pad_token;
        let position = |&token| {
            if token == self.pad_token {
                return self.pad_token;
            }
            count = count.saturating_add(1);
            count
        };
        tokens.iter().map(position).collect()
    }
}

/// `[heads, queries, keys]`. Each direction has 16 buckets: 8 exact ones, then 8 that widen up to a distance of 128.
fn distance_bias(table: &Tensor, length: usize) -> Result<Tensor> {
    let bucket = |query: usize, key: usize| {
        let within = match query.abs_diff(key) {
            near @ ..8 => near as u32,
            // Eight steps for a factor of 16 are one for each doubling of the square.
            far => (8 + (far * far / 64).ilog2()).min(15),
        };
        within + if key > query { 16 } else { 0 }
    };
    let buckets: Vec<u32> = (0..length * length).map(|pair| bucket(pair / length, pair % length)).collect();
    lookup(table, &buckets)?.t()?.reshape(((), length, length))
}

struct Layer {
    query: Linear,
    key: Linear,
    value: Linear,
    output: Linear,
    attention_norm: LayerNorm,
    up: Linear,
    down: Linear,
    final_norm: LayerNorm,
}

impl Layer {
    fn load(weights: &mut Weights, names: &Names, index: usize, epsilon: f64) -> Result<Self> {
        let path = |name| format!("{}.{index}.{name}", names.layers);
        let [query, key, value, output, up, down] = names.linears.map(|name| Linear::load(weights, &path(name), true));
        let [attention_norm, final_norm] = names.norms.map(|name| LayerNorm::load(weights, &path(name), epsilon));
        Ok(Self {
            query: query?,
            key: key?,
            value: value?,
            output: output?,
            attention_norm: attention_norm?,
            up: up?,
            down: down?,
            final_norm: final_norm?,
        })
    }

    fn apply(&self, x: &Tensor, head_size: usize, activation: Activation, bias: Option<&Tensor>) -> Result<Tensor> {
        let project = |linear: &Linear| split_heads(&linear.apply(x)?, head_size);
        let attended = attend(&project(&self.query)?, &project(&self.key)?, &project(&self.value)?, bias)?;
        let x = self.attention_norm.apply(&(x + self.output.apply(&attended)?)?)?;
        let expanded = activation.apply(&self.up.apply(&x)?)?;
        self.final_norm.apply(&(&x + self.down.apply(&expanded)?)?)
    }
}
