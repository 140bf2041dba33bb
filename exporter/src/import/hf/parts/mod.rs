//! What several architectures read from a checkpoint in the same way.

mod generation;
mod grouped;
mod language;
mod mel;
mod patches;
mod rope;
mod sentence;
mod stack;
mod text_input;

use modelcut_manifests::export::WeightRole;

pub use generation::Generation;
pub use grouped::{Heads, gated};
pub use language::{Decoder, Language, Place};
pub use mel::log_mel;
pub use patches::{Patches, Stem};
pub use rope::{plain_frequencies, rope_frequencies, rope_parameters, scaled_frequencies};
pub use sentence::SentenceHead;
pub use stack::{Names, Stack};
pub use text_input::Text;

use crate::error::{Error, Result};
use crate::import::hf::Builder;
use crate::import::hf::checkpoint::{Checkpoint, Config};
use crate::ir::{Activation, Weight, WeightId};

pub fn activation(config: &Config, key: &str, default: &str) -> Result<Activation> {
    match config.or(key, default.to_owned())?.as_str() {
        "gelu" | "gelu_python" => Ok(Activation::Gelu),
        "gelu_new" | "gelu_pytorch_tanh" | "gelu_fast" => Ok(Activation::GeluTanh),
        "quick_gelu" => Ok(Activation::QuickGelu),
        "relu" => Ok(Activation::Relu),
        "silu" | "swish" => Ok(Activation::Silu),
        _ => Err(config.unsupported(key, "gelu, gelu_new, gelu_pytorch_tanh, quick_gelu, relu or silu")),
    }
}

/// For each layer, whether it is of the kind `special` and not of full attention. `usual` says so where no list does.
pub fn layer_types(config: &Config, special: &str, usual: impl Fn(usize) -> bool) -> Result<Vec<bool>> {
    const MOST_LAYERS: usize = 1024;
    let count = config.size("num_hidden_layers")?;
    if count > MOST_LAYERS {
        return Err(config.unsupported("num_hidden_layers", &format!("at most {MOST_LAYERS}")));
    }
    let Some(kinds) = config.optional::<Vec<String>>("layer_types")? else {
        return Ok((0..count).map(usual).collect());
    };
    if kinds.len() != count || kinds.iter().any(|kind| kind != special && kind != "full_attention") {
        return Err(
            config.unsupported("layer_types", &format!("{special} or full_attention for each of {count} layers"))
        );
    }
    Ok(kinds.iter().map(|kind| kind == special).collect())
}

/// The matrix that turns a decoder's last state into logits: the word table itself, if they are tied.
pub fn output_projection(b: &mut Builder, tied: bool, name: &str, table: WeightId) -> Result<WeightId> {
    let shape = [b.weights[table].rows, b.weights[table].columns];
    if tied {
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
pub fn length_within(checkpoint: &Checkpoint, asked: Option<usize>, default: usize, limit: usize) -> Result<usize> {
    match asked.unwrap_or(default.min(limit)) {
        length if (1..=limit).contains(&length) => Ok(length),
        length => Err(Error::new(
            &checkpoint.folder.join("config.json"),
            format!("a length of {length} tokens does not fit a model with {limit} positions"),
            format!("ask for 1 to {limit} tokens"),
        )),
    }
}
