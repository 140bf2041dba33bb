//! A JSON configuration file, read key by key so that each error names its key.

use std::path::{Path, PathBuf};

use modelcut_text::read_json;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::error::{Error, Result, refusal};
use crate::ir::Activation;

/// Above any real model, and low enough that the product of two sizes cannot overflow.
const MAX_SIZE: usize = 1 << 24;

#[derive(Clone)]
pub struct Config {
    path: PathBuf,
    /// The keys that lead to this object, each with a dot after it.
    scope: String,
    values: Map<String, Value>,
}

impl Config {
    pub fn read(path: &Path) -> Result<Self> {
        Ok(Self { path: path.to_owned(), scope: String::new(), values: read_json(path)? })
    }

    pub fn read_if_present(path: &Path) -> Result<Self> {
        let values = if path.exists() { read_json(path)? } else { Map::new() };
        Ok(Self { path: path.to_owned(), scope: String::new(), values })
    }

    /// The object under `key`, which is empty if there is none.
    pub fn section(&self, key: &str) -> Result<Self> {
        let values = self.optional(key)?.unwrap_or_default();
        Ok(Self { path: self.path.clone(), scope: format!("{}{key}.", self.scope), values })
    }

    /// With the values that `transformers` assumes for keys that are left out.
    pub fn with_defaults(&self, defaults: Value) -> Self {
        let mut config = self.clone();
        for (key, value) in defaults.as_object().into_iter().flatten().filter(|(key, _)| self.raw(key).is_none()) {
            config.values.insert(key.clone(), value.clone());
        }
        config
    }

    /// With the keys of `other` in place of its own.
    pub fn overlaid(mut self, other: &Self) -> Self {
        if !other.is_empty() {
            self.values.extend(other.values.clone());
            self.scope.clone_from(&other.scope);
        }
        self
    }

    pub fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.values.insert(key.to_owned(), value.into());
    }

    /// Whether the key is written, if only as null.
    pub fn has(&self, key: &str) -> bool {
        self.values.contains_key(key)
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.values.keys().map(String::as_str)
    }

    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    pub fn raw(&self, key: &str) -> Option<&Value> {
        self.values.get(key).filter(|value| !value.is_null())
    }

    pub fn optional<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        let parse = |value| T::deserialize(value).map_err(|error| self.invalid(key, &format!("is wrong: {error}")));
        self.raw(key).map(parse).transpose()
    }

    pub fn required<T: DeserializeOwned>(&self, key: &str) -> Result<T> {
        self.optional(key)?.ok_or_else(|| self.invalid(key, "is missing"))
    }

    pub fn or<T: DeserializeOwned>(&self, key: &str, default: T) -> Result<T> {
        Ok(self.optional(key)?.unwrap_or(default))
    }

    /// A count or a dimension.
    pub fn size(&self, key: &str) -> Result<usize> {
        match self.required(key)? {
            size @ 1..=MAX_SIZE => Ok(size),
            size => Err(self.invalid(key, &format!("is {size}, not between 1 and {MAX_SIZE}"))),
        }
    }

    pub fn size_or(&self, key: &str, default: usize) -> Result<usize> {
        self.raw(key).map_or(Ok(default), |_| self.size(key))
    }

    /// A finite number above zero.
    pub fn positive(&self, key: &str, default: Option<f32>) -> Result<f32> {
        let number = default.map_or_else(|| self.required(key), |default| self.or(key, default))?;
        if number > 0.0 && number.is_finite() { Ok(number) } else { Err(self.invalid(key, "must be above zero")) }
    }

    pub fn activation(&self, key: &str, default: &str) -> Result<Activation> {
        match self.or(key, default.to_owned())?.as_str() {
            "gelu" | "gelu_python" => Ok(Activation::Gelu),
            "gelu_new" | "gelu_pytorch_tanh" | "gelu_fast" => Ok(Activation::GeluTanh),
            "quick_gelu" => Ok(Activation::QuickGelu),
            "relu" => Ok(Activation::Relu),
            "silu" | "swish" => Ok(Activation::Silu),
            _ => Err(self.unsupported(key, "gelu, gelu_new, gelu_pytorch_tanh, quick_gelu, relu or silu")),
        }
    }

    /// How many labels a head has.
    pub fn classes(&self) -> Result<usize> {
        match self.or("id2label", Map::new())?.len() {
            0 => self.size_or("num_labels", 2),
            named => Ok(named),
        }
    }

    /// Whether the model was saved from a class whose name has this ending.
    pub fn is_of_class(&self, ending: &str) -> Result<bool> {
        Ok(self.or("architectures", Vec::<String>::new())?.iter().any(|class| class.ends_with(ending)))
    }

    /// Refuses a model that was saved from a class whose name has none of these endings.
    pub fn expect_class(&self, endings: &[&str], implemented: &str) -> Result<()> {
        let is_known = |class: &String| endings.iter().any(|ending| class.ends_with(ending));
        let classes = self.or("architectures", Vec::new())?;
        if classes.iter().all(is_known) { Ok(()) } else { Err(self.unsupported("architectures", implemented)) }
    }

    /// Refuses any value of `key` but the one that we implement. An absent key has that value.
    pub fn expect(&self, key: &str, implemented: impl Into<Value>) -> Result<()> {
        let implemented = implemented.into();
        match self.raw(key) {
            Some(value) if *value != implemented && (!value.is_number() || value.as_f64() != implemented.as_f64()) => {
                Err(self.unsupported(key, &implemented.to_string()))
            }
            _ => Ok(()),
        }
    }

    /// The same for a word in any case.
    pub fn expect_among(&self, key: &str, implemented: &[&str]) -> Result<()> {
        let is_known = |word: String| implemented.contains(&&*word.to_lowercase());
        if self.optional(key)?.is_none_or(is_known) {
            Ok(())
        } else {
            Err(self.unsupported(key, &implemented.join(" or ")))
        }
    }

    /// The refusal of a value that would change the model's arithmetic.
    pub fn unsupported(&self, key: &str, implemented: &str) -> Error {
        let value: String = self.raw(key).unwrap_or(&Value::Null).to_string().chars().take(120).collect();
        let hint = format!("ignoring it would export a different model; use a checkpoint where it is {implemented}");
        refusal(&self.path, format!("`{}{key}` is {value}, which modelcut does not implement", self.scope), hint)
    }

    pub fn invalid(&self, key: &str, complaint: &str) -> Error {
        refusal(&self.path, format!("`{}{key}` {complaint}", self.scope), "correct it, or save the model again")
    }
}
