//! The id of an embedding space.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Digest;

/// Vectors can be compared only if they were made under one id. It is the same for every variant and every tag of one
/// model, and changes with its weights, tokenizer, pooling or normalisation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct EmbeddingSpace(String);

impl From<Digest> for EmbeddingSpace {
    fn from(digest: Digest) -> Self {
        Self(format!("{digest:.16}"))
    }
}

impl fmt::Display for EmbeddingSpace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}
