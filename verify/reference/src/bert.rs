//! The BERT family's encoders: BERT, RoBERTa, XLM-RoBERTa, CamemBERT, DistilBERT and MPNet.

use std::num::NonZeroUsize;
use std::path::Path;

use candle_core::Tensor;
use modelcut_text::read_json;
use serde::Deserialize;

use super::config::{Fault, Result, unsupported};
use super::layers::{Activation, lookup};
use super::tower::{Names, Settings, Tower};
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

const BERT: Names = Names {
    layers: "encoder.layer",
    attention: [
        "attention.self.query",
        "attention.self.key",
        "attention.self.value",
        "attention.output.dense",
        "attention.output.LayerNorm",
    ],
    biases: [true; 3],
    mlp: ["intermediate.dense", "output.dense", "output.LayerNorm"],
};

const DISTILBERT: Names = Names {
    layers: "transformer.layer",
    attention: ["attention.q_lin", "attention.k_lin", "attention.v_lin", "attention.out_lin", "sa_layer_norm"],
    mlp: ["ffn.lin1", "ffn.lin2", "output_layer_norm"],
    ..BERT
};

const MPNET: Names = Names {
    attention: ["attention.attn.q", "attention.attn.k", "attention.attn.v", "attention.attn.o", "attention.LayerNorm"],
    ..BERT
};

pub struct Encoder {
    words: Tensor,
    positions: Tensor,
    token_types: Option<Tensor>,
    /// MPNet adds to each head's scores a value for the bucket of the distance between two tokens.
    distances: Option<Tensor>,
    tower: Tower,
    family: Family,
    pub vocabulary: usize,
    pub pad_token: u32,
}

impl Encoder {
    pub fn load(folder: &Path) -> Result<Self, Fault> {
        let file = folder.join("config.json");
        let config: Config = read_json(&file)?;
        if config.is_decoder || config.position_embedding_type.as_deref().is_some_and(|kind| kind != "absolute") {
            return Err(unsupported(&file, "causal attention or relative positions in an encoder").into());
        }
        let Config { model_type: family, num_hidden_layers, num_attention_heads, .. } = config;
        let (prefix, names, activation, epsilon) = match family {
            Family::Bert => ("bert.", BERT, config.hidden_act, config.layer_norm_eps),
            Family::Roberta => ("roberta.", BERT, config.hidden_act, config.layer_norm_eps),
            Family::Distilbert => ("distilbert.", DISTILBERT, config.activation, None),
            Family::Mpnet => ("mpnet.", MPNET, config.hidden_act, config.layer_norm_eps),
        };
        let (hidden_act, layer_norm_eps) = (activation.unwrap_or(Activation::Gelu), epsilon.unwrap_or(1e-12));
        let settings = Settings { num_hidden_layers, num_attention_heads, hidden_act, layer_norm_eps };
        let (weights, has_types) =
            (&mut Weights::read(folder, prefix)?, matches!(family, Family::Bert | Family::Roberta));
        let words = weights.take("embeddings.word_embeddings.weight")?;
        Ok(Self {
            vocabulary: words.dim(0)?,
            words,
            positions: weights.take("embeddings.position_embeddings.weight")?,
            token_types: has_types.then(|| weights.take("embeddings.token_type_embeddings.weight")).transpose()?,
            distances: (family == Family::Mpnet)
                .then(|| weights.take("encoder.relative_attention_bias.weight"))
                .transpose()?,
            tower: Tower::load(weights, names, "embeddings.LayerNorm", settings)?,
            family,
            pad_token: match family {
                Family::Mpnet => 1,
                _ => config.pad_token_id.unwrap_or(u32::from(family == Family::Roberta)),
            },
        })
    }

    /// The last hidden state of each token. Without `types`, all are of the first.
    pub fn encode(&self, tokens: &[u32], types: &[u32]) -> Result<Tensor> {
        let mut x = (lookup(&self.words, tokens)? + lookup(&self.positions, &self.position_ids(tokens))?)?;
        if let Some(token_types) = &self.token_types {
            x = x.broadcast_add(&lookup(token_types, if types.is_empty() { &[0] } else { types })?)?;
        }
        let bias = self.distances.as_ref().map(|table| distance_bias(table, tokens.len())).transpose()?;
        self.tower.apply_as_bert(&x, bias.as_ref())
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
