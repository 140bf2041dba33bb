//! What several architectures read from a checkpoint in the same way.

mod generation;
mod rope;
mod sentence;

use modelcut_manifests::export::WeightRole;

pub use generation::Generation;
pub use rope::rope_frequencies;
pub use sentence::SentenceHead;

use crate::checkpoint::{Checkpoint, Config};
use crate::error::{Error, Result};
use crate::graph::{Activation, Builder, Weight, WeightId};

pub fn activation(config: &Config, key: &str, default: &str) -> Result<Activation> {
    match config.or(key, default.to_owned())?.as_str() {
        "gelu" | "gelu_python" => Ok(Activation::Gelu),
        "gelu_new" | "gelu_pytorch_tanh" | "gelu_fast" => Ok(Activation::GeluTanh),
        "relu" => Ok(Activation::Relu),
        "silu" | "swish" => Ok(Activation::Silu),
        _ => Err(config.unsupported(key, "gelu, gelu_new, gelu_pytorch_tanh, relu or silu")),
    }
}

/// The matrix that turns a decoder's last state into logits: the word table itself, if they are tied.
pub fn output_projection(b: &mut Builder, config: &Config, name: &str, table: WeightId) -> Result<WeightId> {
    let shape = [b.weights[table].rows, b.weights[table].columns];
    if config.or("tie_word_embeddings", false)? {
        let tensor = format!("{name}.weight");
        if !b.tensors.has(&tensor) {
            return Ok(table);
        }
        // Some checkpoints store both. If they differ, transformers unties them, and so do we.
        let own = Weight::stored(name, WeightRole::Vocabulary, b.tensors.take(&tensor, &shape)?, shape);
        if equal(&own, &b.weights[table])? {
            return Ok(table);
        }
    }
    b.matrix(name, WeightRole::Vocabulary, shape)
}

fn equal(a: &Weight, b: &Weight) -> Result<bool> {
    for rows in a.blocks() {
        if a.read(rows.clone())? != b.read(rows)? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// The length that the user asked for, or else `default`; neither may pass `limit`.
fn length_within(checkpoint: &Checkpoint, asked: Option<usize>, default: usize, limit: usize) -> Result<usize> {
    match asked.unwrap_or(default.min(limit)) {
        length if (1..=limit).contains(&length) => Ok(length),
        length => Err(Error::new(
            &checkpoint.folder.join("config.json"),
            format!("a length of {length} tokens does not fit a model with {limit} positions"),
            format!("ask for 1 to {limit} tokens"),
        )),
    }
}
