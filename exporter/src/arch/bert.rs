//! BERT and its close relatives, as sentence embedders.

use modelcut_manifests::export::{Interface, WeightRole};

use super::Lengths;
use super::parts::{self, SentenceHead};
use crate::checkpoint::Checkpoint;
use crate::error::Result;
use crate::graph::{Attention, Builder, Model, Op, Port, Sight, Weight, Weights};
use crate::math::Matrix;

/// What a family calls the same things.
struct Names {
    /// Starts every tensor's name if the model was saved with a head.
    prefix: &'static str,
    /// Configuration keys for the width, the feed-forward width, heads, layers and the activation.
    keys: [&'static str; 5],
    layers: &'static str,
    attention: [&'static str; 5],
    feed_forward: [&'static str; 3],
    token_types: bool,
}

const BERT: Names = Names {
    prefix: "bert.",
    keys: ["hidden_size", "intermediate_size", "num_attention_heads", "num_hidden_layers", "hidden_act"],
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
};

const DISTILBERT: Names = Names {
    prefix: "distilbert.",
    keys: ["dim", "hidden_dim", "n_heads", "n_layers", "activation"],
    layers: "transformer.layer",
    attention: ["attention.q_lin", "attention.k_lin", "attention.v_lin", "attention.out_lin", "sa_layer_norm"],
    feed_forward: ["ffn.lin1", "ffn.lin2", "output_layer_norm"],
    token_types: false,
};

const DEFAULT_EPSILON: f32 = 1e-12;

pub fn bert(checkpoint: &Checkpoint, lengths: Lengths) -> Result<Model> {
    let epsilon = checkpoint.config.positive("layer_norm_eps", Some(DEFAULT_EPSILON))?;
    encoder(checkpoint, lengths, &BERT, epsilon, None)
}

pub fn roberta(checkpoint: &Checkpoint, lengths: Lengths) -> Result<Model> {
    let epsilon = checkpoint.config.positive("layer_norm_eps", Some(DEFAULT_EPSILON))?;
    let padding = checkpoint.config.or("pad_token_id", 1)?;
    encoder(checkpoint, lengths, &Names { prefix: "roberta.", ..BERT }, epsilon, Some(padding))
}

pub fn distilbert(checkpoint: &Checkpoint, lengths: Lengths) -> Result<Model> {
    encoder(checkpoint, lengths, &DISTILBERT, DEFAULT_EPSILON, None)
}

/// With `padding`, positions count from just after that token's id, as RoBERTa's do.
fn encoder(
    checkpoint: &Checkpoint,
    lengths: Lengths,
    names: &Names,
    epsilon: f32,
    padding: Option<u32>,
) -> Result<Model> {
    let Checkpoint { config, tensors, .. } = checkpoint;
    config.expect("position_embedding_type", "absolute")?;
    config.expect("is_decoder", false)?;
    config.expect("is_causal", false)?;
    config.expect("add_cross_attention", false)?;
    let [width_key, inner_key, heads_key, layers_key, activation_key] = names.keys;
    let (width, inner, heads) = (config.size(width_key)?, config.size(inner_key)?, config.size(heads_key)?);
    if width % heads != 0 {
        return Err(config.invalid(heads_key, &format!("does not divide `{width_key}`")));
    }
    let activation = parts::activation(config, activation_key, "gelu")?;
    let (vocabulary, trained_positions) = (config.size("vocab_size")?, config.size("max_position_embeddings")?);
    let first_position = padding.map_or(0, |padding| padding as usize + 1);
    let head = SentenceHead::read(checkpoint)?;
    let max_tokens = head.max_tokens(checkpoint, lengths, trained_positions.saturating_sub(first_position))?;
    checkpoint.check_vocabulary(vocabulary)?;

    let prefix = if tensors.has("embeddings.word_embeddings.weight") { "" } else { names.prefix };
    let embeddings = |part: &str| format!("{prefix}embeddings.{part}");
    let position_table = tensors.take(&embeddings("position_embeddings.weight"), &[trained_positions, width])?;
    let mut position_rows = Matrix::new(width, position_table.read(0..(first_position + max_tokens) * width)?);
    if names.token_types {
        // A single sentence is all of type 0, so that row joins the positions.
        let shape = [config.size_or("type_vocab_size", 2)?, width];
        position_rows.add_to_rows(&tensors.take(&embeddings("token_type_embeddings.weight"), &shape)?.read(0..width)?);
    }

    let mut weights = Weights::default();
    let mut b = Builder::new(tensors, &mut weights);
    let (tokens, mask) = (b.input(Port::Tokens), b.input(Port::Mask));
    let positions = b.apply(padding.map_or(Op::Positions, |padding| Op::PositionsAfterPadding { padding }), &[tokens]);
    let word_table = b.matrix(&embeddings("word_embeddings"), WeightRole::Vocabulary, [vocabulary, width])?;
    let position_table = b.weights.add(Weight::auxiliary(&embeddings("position_embeddings"), position_rows));
    let (words, places) = (b.embed(tokens, word_table), b.embed(positions, position_table));
    let sum = b.add(words, places);
    let mut x = b.layer_norm(&embeddings("LayerNorm"), sum, epsilon)?;

    let attention = Attention { heads, key_heads: heads, sight: Sight::AllButPadding };
    for layer in 0..config.size(layers_key)? {
        let name = |part: &str| format!("{prefix}{}.{layer}.{part}", names.layers);

        let [query, key, value, output, norm] = names.attention.map(name);
        let [q, k, v] = [query, key, value].map(|name| b.linear(&name, x, width, true));
        let mixed = b.apply(Op::Attention(attention), &[q?, k?, v?, mask]);
        let update = b.linear(&output, mixed, width, true)?;
        let sum = b.add(x, update);
        x = b.layer_norm(&norm, sum, epsilon)?;

        let [up, down, norm] = names.feed_forward.map(name);
        let wide = b.linear(&up, x, inner, true)?;
        let active = b.activate(wide, activation);
        let update = b.linear(&down, active, width, true)?;
        let sum = b.add(x, update);
        x = b.layer_norm(&norm, sum, epsilon)?;
    }
    tensors.check_all_taken(|name| name.contains(names.layers))?;

    let embedding = head.build(&mut b, x, mask)?;
    let interface = Interface::TextEmbedding { max_tokens, width: b.width(embedding) };
    let methods = vec![b.finish("forward", max_tokens)];
    Ok(Model { architecture: config.required("model_type")?, interface, start_token: None, weights, methods })
}
