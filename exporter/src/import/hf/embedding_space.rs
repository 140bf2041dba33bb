//! The id of an embedder's space: a digest of all that decides its vectors, and of nothing else.
//!
//! No arithmetic goes into it, so every machine finds the same. Apps store it, so its definition must never change.

use std::collections::BTreeMap;
use std::path::Path;

use modelcut_formats::canonical;
use modelcut_manifests::export::Interface;
use modelcut_manifests::release::EmbeddingSpace;
use modelcut_manifests::{Digest, Hasher};
use serde_json::{Value, json};

use super::checkpoint::{Checkpoint, read_tensors};
use super::parts::SentenceHead;
use crate::error::Result;
use crate::ir::Tensors;

/// What an encoder's tensors begin with if it was saved with a head for training.
const PREFIXES: [&str; 4] = ["bert.", "distilbert.", "mpnet.", "roberta."];
/// Those heads, which no vector passes through.
const HEADS: [&str; 4] = ["cls.", "lm_head.", "pooler.", "vocab_"];
const ELEMENTS_AT_ONCE: usize = 1 << 18;

/// `None` for a model that is no embedder. Both halves of a CLIP checkpoint have one id, since they share a space.
pub fn embedding_space(folder: &Path, interface: &Interface) -> Result<Option<EmbeddingSpace>> {
    if !interface.is_embedder() {
        return Ok(None);
    }
    let checkpoint = Checkpoint::open(folder)?;
    let mut parts = vec![canonical::config(folder)?, weights(&checkpoint.tensors)?, canonical::tokenizer(folder)?];
    parts.extend(checkpoint.source.tokenizer.iter().flat_map(|tokenizer| tokenizer.overruled.clone()));
    if checkpoint.architecture.starts_with("clip") {
        parts.push(canonical::preprocessor(folder)?);
    } else {
        let dense = |folder: &Path| Ok(json!([canonical::config(folder)?, weights(&read_tensors(folder)?)?]));
        parts.extend(SentenceHead::read(&checkpoint, interface.pooling())?.outline(dense)?);
    }
    Ok(Some(Digest::of(Value::from(parts).to_string()).into()))
}

/// Each tensor's values as fp32, whatever its type, its shard and the age of its name.
fn weights(tensors: &Tensors) -> Result<Value> {
    let mut digests = BTreeMap::new();
    for (stored, shape) in tensors.of_floats() {
        let name = PREFIXES.iter().find_map(|prefix| stored.strip_prefix(prefix)).unwrap_or(stored);
        if HEADS.iter().any(|head| name.starts_with(head)) || name.ends_with("position_ids") {
            continue;
        }
        let (tensor, count, mut hasher) = (tensors.take(stored, shape)?, shape.iter().product(), Hasher::default());
        for start in (0..count).step_by(ELEMENTS_AT_ONCE) {
            hasher.update(bytemuck::cast_slice::<_, u8>(&tensor.read(start..(start + ELEMENTS_AT_ONCE).min(count))?));
        }
        digests.insert(name.replace(".gamma", ".weight").replace(".beta", ".bias"), (shape, hasher.finish()));
    }
    Ok(json!(digests))
}
