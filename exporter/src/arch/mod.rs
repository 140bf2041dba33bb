//! From a checkpoint to a graph: one short file for each family, on the blocks in `parts`.

mod bert;
mod llama;
mod parts;

use modelcut_manifests::export::ExportOptions;
use serde_json::{Value, json};

use crate::checkpoint::Checkpoint;
use crate::error::Result;
use crate::graph::Model;

/// The lengths that the user asked for; all that an architecture knows of the options.
#[derive(Clone, Copy)]
pub struct Lengths {
    pub max_tokens: Option<usize>,
    pub prefill_chunk: Option<usize>,
}

type Build = fn(&Checkpoint, Lengths) -> Result<Model>;

/// By `model_type`.
const ARCHITECTURES: &[(&str, Build)] = &[
    ("bert", bert::bert),
    ("camembert", bert::roberta),
    ("distilbert", bert::distilbert),
    ("llama", llama::llama),
    ("qwen2", llama::qwen2),
    ("qwen3", llama::qwen3),
    ("roberta", bert::roberta),
    ("xlm-roberta", bert::roberta),
];

pub fn build(checkpoint: &Checkpoint, options: &ExportOptions) -> Result<Model> {
    let config = &checkpoint.config;
    let model_type: String = config.required("model_type")?;
    let Some((_, build)) = ARCHITECTURES.iter().find(|(name, _)| *name == model_type) else {
        let names: Vec<_> = ARCHITECTURES.iter().map(|(name, _)| *name).collect();
        return Err(config.unsupported("model_type", &format!("one of {}", names.join(", "))));
    };
    // `auto_map` swaps in the publisher's own code, which may compute anything.
    config.expect("auto_map", Value::Null)?;
    config.expect("quantization_config", Value::Null)?;
    config.expect("pruned_heads", json!({}))?;
    build(checkpoint, Lengths { max_tokens: options.max_tokens, prefill_chunk: options.prefill_chunk })
}
