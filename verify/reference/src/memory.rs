//! How much memory a reference will hold, from a checkpoint's shapes alone.

use std::path::Path;

use modelcut_io::Error;
use serde_json::json;

use super::config::section;
use super::decoder::CHUNK;
use super::weights::Weights;

const FLOAT: u64 = size_of::<f32>() as u64;
/// The tokenizer, and the activations of a few hundred tokens.
const BASE: u64 = 100_000_000;
/// About so many of a decoder's predictions are held, and those of a chunk twice.
const PREDICTIONS: u64 = 500;

/// About the most bytes at once. Only a decoder of text has a `context`.
pub fn memory(folder: &Path, context: Option<usize>) -> Result<u64, Error> {
    let weights = Weights::read(folder, "")?;
    let Some(context) = context else { return Ok(BASE + weights.bytes()) };
    let config = section(folder, "text_config", json!({}))?;
    let size = |key: &str| config[key].as_u64();
    let [layers, heads, width, vocabulary] =
        ["num_hidden_layers", "num_attention_heads", "hidden_size", "vocab_size"].map(|key| size(key).unwrap_or(1));
    let keys = size("num_key_value_heads").unwrap_or(heads) * size("head_dim").unwrap_or(width / heads.max(1));
    let (cache, scores) = (2 * layers * keys, heads * CHUNK as u64);
    Ok(BASE + weights.unwidened().bytes() + FLOAT * ((cache + scores) * context as u64 + PREDICTIONS * vocabulary))
}
