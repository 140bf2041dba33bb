//! What a checkpoint's settings mean for its outputs, in one form however the files were saved.
//!
//! Ids of embedding spaces are digests of these, so a change here makes every app rebuild its index.

use std::path::Path;

use modelcut_io::Error;
use modelcut_manifests::release::TOKENIZER;
use serde_json::Value;

use crate::{settings, word_list};

/// Keys that only say how a model was trained or saved. Any key that is not known to be one of these counts.
const INCIDENTAL: &[&str] = &[
    "architectures",
    "dtype",
    "finetuning_task",
    "gradient_checkpointing",
    "id2label",
    "initializer_factor",
    "initializer_range",
    "label2id",
    "module_input_name",
    "module_output_name",
    "output_attentions",
    "output_hidden_states",
    "output_past",
    "processor_class",
    "return_dict",
    "tie_word_embeddings",
    "torch_dtype",
    "transformers_version",
    "use_cache",
];

/// The `config.json` in `folder`.
pub fn config(folder: &Path) -> Result<Value, Error> {
    settings::json(folder, settings::CONFIG).map(essentials)
}

pub fn preprocessor(folder: &Path) -> Result<Value, Error> {
    settings::preprocessor(folder).map(essentials)
}

/// What turns a text into ids. Padding and cutting are the caller's to choose.
pub fn tokenizer(folder: &Path) -> Result<Value, Error> {
    let mut file = word_list::tokenizer(folder)?.map_or_else(|| settings::json(folder, TOKENIZER), Ok)?;
    // Older files write a pair as one string.
    for merge in file.pointer_mut("/model/merges").and_then(Value::as_array_mut).into_iter().flatten() {
        if let Some((left, right)) = merge.as_str().and_then(|pair| pair.split_once(' ')) {
            *merge = [left, right].into();
        }
    }
    // Each version of the library writes the settings that it has added, switched off.
    if let Some(model) = file.get_mut("model").and_then(Value::as_object_mut) {
        model.retain(|_, value| !matches!(value, Value::Null | Value::Bool(false)));
    }
    let steps = ["added_tokens", "normalizer", "pre_tokenizer", "model", "post_processor"];
    let mut steps = Value::from_iter(steps.map(|step| file.get_mut(step).map(Value::take)));
    steps.sort_all_objects();
    Ok(steps)
}

fn essentials(settings: Value) -> Value {
    let Value::Object(mut keys) = settings else { return settings };
    let is_incidental = |key: &str| key.starts_with('_') || key.contains("dropout") || INCIDENTAL.contains(&key);
    keys.retain(|key, value| !is_incidental(key) && !is_default(key, value));
    keys.sort_keys();
    keys.into_iter().map(|(key, value)| (key, essentials(value))).collect()
}

/// Some versions of `transformers` write these, and others leave them out.
fn is_default(key: &str, value: &Value) -> bool {
    match key {
        "add_cross_attention" | "is_decoder" | "use_residual" if value == false => true,
        "position_embedding_type" if value == "absolute" => true,
        _ => value.is_null(),
    }
}
