//! A checkpoint's `tokenizer.json`, written for an app, which obeys every setting in it and has none of its own.

use std::path::Path;

use modelcut_manifests::export::Interface;
use modelcut_manifests::release::TOKENIZER;
use serde_json::{Value, json};

use super::{casing, read_json};
use crate::Error;

/// It never pads. An embedder's cuts a text to the model's limit, and any other leaves it whole.
pub fn tokenizer(checkpoint: &Path, interface: &Interface) -> Result<Value, Error> {
    let mut file = Value::Object(read_json(&checkpoint.join(TOKENIZER))?);
    file["padding"] = Value::Null;
    file["truncation"] = match interface {
        Interface::TextEmbedding { max_tokens, .. } => {
            json!({ "direction": "Right", "max_length": max_tokens, "strategy": "LongestFirst", "stride": 0 })
        }
        _ => Value::Null,
    };
    if let Some(normalizer) = casing::lower_casing(checkpoint, &file["normalizer"])? {
        file["normalizer"] = normalizer;
    }
    Ok(file)
}
