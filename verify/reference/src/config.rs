//! Reads a checkpoint's `config.json`, and names the checkpoint in errors.

use std::path::Path;

use modelcut_io::Error;
use modelcut_text::read_json;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub type Result<T, E = candle_core::Error> = std::result::Result<T, E>;

/// Why a model could not be loaded or computed. Tensor code does not know the checkpoint, and [`within`] names it.
pub enum Fault {
    Tensor(candle_core::Error),
    Named(Error),
}

impl From<candle_core::Error> for Fault {
    fn from(error: candle_core::Error) -> Self {
        Self::Tensor(error)
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Named(error)
    }
}

pub fn within<T>(checkpoint: &Path, work: impl FnOnce() -> Result<T, Fault>) -> Result<T, Error> {
    let hint = "check that the configuration, the tokenizer and the weights are those of one model";
    work().map_err(|fault| match fault {
        Fault::Tensor(error) => {
            Error::new(checkpoint.display(), format!("the reference cannot compute this model: {error}"), hint)
        }
        Fault::Named(error) => error,
    })
}

pub fn model_type(folder: &Path) -> Result<String, Error> {
    Ok(read_json::<Value>(&folder.join("config.json"))?["model_type"].as_str().unwrap_or_default().to_owned())
}

/// The part of `config.json` under `key`, or all of it if it has none, over the defaults that `transformers` has.
pub fn section(folder: &Path, key: &str, defaults: Value) -> Result<Value, Error> {
    let config: Value = read_json(&folder.join("config.json"))?;
    Ok(with_defaults(config.get(key).unwrap_or(&config), defaults))
}

pub fn with_defaults(config: &Value, mut defaults: Value) -> Value {
    let written = config.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
    written.for_each(|(key, value)| defaults[key] = value.clone());
    defaults
}

pub fn parse<T: DeserializeOwned>(folder: &Path, config: &Value) -> Result<T, Error> {
    T::deserialize(config).map_err(|error| unsupported(&folder.join("config.json"), format!("this model: {error}")))
}

pub fn unsupported(file: &Path, what: impl std::fmt::Display) -> Error {
    let hint = "an artifact cannot be tested without a reference; docs/reference/models.md lists what is covered";
    Error::new(file.display(), format!("the reference does not implement {what}"), hint)
}
