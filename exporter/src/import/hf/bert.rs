//! BERT and its close relatives: the encoder, which any head can follow, and the sentence embedder.

use modelcut_manifests::export::{Interface, WeightRole};

use super::parts::{SentenceHead, Stack, TextInput};
use super::{Builder, Checkpoint, Request};
use crate::error::Result;
use crate::ir::{Attention, AttentionMask, DistanceBias, Model, Op, Tensors, Value};
use crate::math::Matrix;

/// What a family calls the same things, and the little else in which it differs.
pub struct Family {
    /// Starts every tensor's name if the model was saved with a head.
    pub prefix: &'static str,
    /// Configuration keys for the width, the feed-forward width, heads, layers and the activation.
    pub keys: [&'static str; 5],
    pub layers: &'static str,
    pub attention: [&'static str; 5],
    pub feed_forward: [&'static str; 3],
    pub token_types: bool,
    /// For norms that ignore the configuration.
    pub epsilon: Option<f32>,
    /// Positions count from just after this token's id, as RoBERTa's do.
    pub padding: Option<u32>,
    pub bias: Option<ReadBias>,
}

/// Given the tensors, their prefix, the number of heads and the most tokens.
type ReadBias = fn(&Tensors, &str, usize, usize) -> Result<DistanceBias>;

pub const BERT: Family = Family {
    prefix: "bert.",
    keys: Stack::KEYS,
    layers: "encoder.layer",
    attention: [
        "attention.self.query",
        "attention.self.key",
        "attention.self.value",
        "attention.output.dense",
        "attention.output.LayerNorm",
    ],
    feed_forward: ["intermediate.dense", "output.dense", "output.LayerNorm"],
    token_types: true,
    epsilon: None,
    padding: None,
    bias: None,
};

pub const DISTILBERT: Family = Family {
    prefix: "distilbert.",
    keys: ["dim", "hidden_dim", "n_heads", "n_layers", "activation"],
    layers: "transformer.layer",
    attention: ["attention.q_lin", "attention.k_lin", "attention.v_lin", "attention.out_lin", "sa_layer_norm"],
    feed_forward: ["ffn.lin1", "ffn.lin2", "output_layer_norm"],
    token_types: false,
    epsilon: Some(1e-12),
    ..BERT
};

pub fn bert(checkpoint: &Checkpoint, request: Request) -> Result<Model> {
    BERT.embedder(checkpoint, request)
}

pub fn roberta(checkpoint: &Checkpoint, request: Request) -> Result<Model> {
    let padding = Some(checkpoint.config.or("pad_token_id", 1)?);
    Family { prefix: "roberta.", padding, ..BERT }.embedder(checkpoint, request)
}

pub fn distilbert(checkpoint: &Checkpoint, request: Request) -> Result<Model> {
    DISTILBERT.embedder(checkpoint, request)
}

impl Family {
    pub fn embedder(&self, checkpoint: &Checkpoint, request: Request) -> Result<Model> {
        let (head, mut b) = (SentenceHead::read(checkpoint, request.pooling)?, Builder::new(checkpoint));
        let (x, TextInput { tokens, max_tokens }) = self.encode(&mut b, request, head.usual_length(checkpoint)?)?;
        let embedding = head.build(&mut b, x, tokens)?;
        let interface = Interface::TextEmbedding { max_tokens, width: b.width(embedding), pooling: request.pooling };
        b.method("forward", embedding);
        Ok(b.finish(interface))
    }

    /// Declares the ids and the mask, and gives the last state of each token.
    /// The longest text is `usual_length` unless the user says otherwise, and never passes the model's positions.
    pub fn encode(&self, b: &mut Builder, request: Request, usual_length: usize) -> Result<(Value, TextInput)> {
        let (config, tensors) = (&b.checkpoint.config, b.tensors);
        config.expect("position_embedding_type", "absolute")?;
        config.expect("is_decoder", false)?;
        config.expect("is_causal", false)?;
        config.expect("add_cross_attention", false)?;
        let Stack { width, inner, heads, layers, activation, epsilon } = Stack::read(config, self.keys, "gelu", 1e-12)?;
        let (epsilon, padding) = (self.epsilon.unwrap_or(epsilon), self.padding);
        let (vocabulary, trained_positions) = (config.size("vocab_size")?, config.size("max_position_embeddings")?);
        let first_position = padding.map_or(0, |padding| padding as usize + 1);
        let text =
            TextInput::declare(b, request, usual_length, trained_positions.saturating_sub(first_position), true)?;
        let TextInput { tokens, max_tokens } = text;
        b.checkpoint.check_vocabulary(vocabulary, None)?;

        let prefix = if tensors.has("embeddings.word_embeddings.weight") { "" } else { self.prefix };
        let embeddings = |part: &str| format!("{prefix}embeddings.{part}");
        let position_table = tensors.take(&embeddings("position_embeddings.weight"), &[trained_positions, width])?;
        let mut position_rows = Matrix::new(width, position_table.read(0..(first_position + max_tokens) * width)?);
        if self.token_types {
            // A single sentence is all of type 0, so that row joins the positions.
            let shape = [config.size_or("type_vocab_size", 2)?, width];
            position_rows
                .add_to_rows(&tensors.take(&embeddings("token_type_embeddings.weight"), &shape)?.read(0..width)?);
        }

        let positions = b.apply(padding.map_or(Op::Positions, Op::PositionsAfterPadding), &[tokens]);
        let word_table = b.matrix(&embeddings("word_embeddings"), WeightRole::Vocabulary, [vocabulary, width])?;
        let sum = b.embed_at([tokens, positions], word_table, &embeddings("position_embeddings"), position_rows);
        let mut x = b.layer_norm(&embeddings("LayerNorm"), sum, epsilon)?;

        let bias = self.bias.map(|read| read(tensors, prefix, heads, max_tokens)).transpose()?;
        let attention = Attention { bias, ..Attention::new(heads, AttentionMask::None) };
        for layer in 0..layers {
            let name = |part: &str| format!("{prefix}{}.{layer}.{part}", self.layers);

            let [query, key, value, output, norm] = self.attention.map(name);
            let [q, k, v] = [query, key, value].map(|name| b.linear(&name, x, width, true));
            let mixed = b.apply(Op::Attention(attention.clone()), &[q?, k?, v?, tokens]);
            let update = b.linear(&output, mixed, width, true)?;
            let sum = b.add(x, update);
            x = b.layer_norm(&norm, sum, epsilon)?;

            let [up, down, norm] = self.feed_forward.map(name);
            let wide = b.linear(&up, x, inner, true)?;
            let active = b.activate(wide, activation);
            let update = b.linear(&down, active, width, true)?;
            let sum = b.add(x, update);
            x = b.layer_norm(&norm, sum, epsilon)?;
        }
        tensors.check_all_taken(|name| name.contains(self.layers))?;
        Ok((x, text))
    }
}
