//! A value of a TOML file with its place there.

use std::ops::Range;

use schemars::JsonSchema;
use serde::Deserialize;

// `toml::Spanned`, which has no JSON Schema, with that of its value. A doc comment would become its description.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(transparent)]
#[schemars(inline)]
pub struct Spanned<T>(#[schemars(with = "T")] toml::Spanned<T>);

impl<T> Spanned<T> {
    pub fn new(span: Range<usize>, value: T) -> Self {
        Self(toml::Spanned::new(span, value))
    }

    pub fn span(&self) -> Range<usize> {
        self.0.span()
    }

    pub fn get_ref(&self) -> &T {
        self.0.get_ref()
    }

    pub fn into_inner(self) -> T {
        self.0.into_inner()
    }
}

pub type Word = Spanned<String>;
