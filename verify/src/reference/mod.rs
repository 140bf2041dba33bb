//! The second opinion: each architecture computed in fp32 on candle, straight from the original checkpoint.
//!
//! Nothing here is shared with the exporter, not even the reading of `config.json`, so that one misreading cannot
//! both make an artifact and approve it.

mod bert;
mod clip;
mod idefics3;
mod images;
mod layers;
mod llama;
mod mel;
mod pixels;
mod rope;
mod sentence;
mod tower;
mod weights;
mod whisper;

use std::path::Path;

use modelcut_artifacts::Error;
use modelcut_manifests::export::Interface;
use modelcut_runtime::text::read_json;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub use self::idefics3::VisionLanguage;
pub use self::images::ImageModel;
pub use self::llama::Decoder;
pub use self::sentence::Embedder;
pub use self::whisper::Whisper;

/// What reports call the implementation that judges a task: whose code it is.
pub fn name(interface: &Interface) -> &'static str {
    match interface {
        Interface::ImageClassification { .. } => "candle-transformers' ViT, in fp32",
        Interface::VisionLanguage { .. } => {
            "candle-transformers' SigLIP under modelcut's connector and decoder, in fp32 on candle"
        }
        _ => "modelcut's fp32 reference on candle",
    }
}

/// Tensor code fails with candle's error, which gains the checkpoint's name on its way out of this module.
type Result<T, E = candle_core::Error> = std::result::Result<T, E>;

fn model_type(folder: &Path) -> Result<String, Error> {
    Ok(read_json::<Value>(&folder.join("config.json"))?["model_type"].as_str().unwrap_or_default().to_owned())
}

/// The part of `config.json` under `key`, or all of it if it has none, over the defaults that `transformers` has.
fn section(folder: &Path, key: &str, mut defaults: Value) -> Result<Value, Error> {
    let config: Value = read_json(&folder.join("config.json"))?;
    let written = config.get(key).unwrap_or(&config).as_object().into_iter().flatten();
    written.filter(|(_, value)| !value.is_null()).for_each(|(key, value)| defaults[key] = value.clone());
    Ok(defaults)
}

fn parse<T: DeserializeOwned>(folder: &Path, config: &Value) -> Result<T, Error> {
    T::deserialize(config).map_err(|error| unsupported(&folder.join("config.json"), format!("this model: {error}")))
}

fn failed(checkpoint: &Path, error: candle_core::Error) -> Error {
    let hint = "check that the configuration, the tokenizer and the weights are those of one model";
    Error::new(checkpoint.display(), format!("the reference cannot compute this model: {error}"), hint)
}

fn unsupported(file: &Path, what: impl std::fmt::Display) -> Error {
    let hint = "an artifact cannot be tested without a reference; docs/smoke.md lists what is covered";
    Error::new(file.display(), format!("the reference does not implement {what}"), hint)
}
