//! The inputs and expected outputs that come with a file which was exported elsewhere.

use serde::{Deserialize, Serialize};

use crate::Digest;
use crate::release::EmbeddingSpace;

/// In the model's folder: the tensors that its cases name.
pub const STORED_TENSORS: &str = "smoke.safetensors";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PrebuiltCases {
    /// Whether a call changes what the next one gives, so that a repeat may differ.
    pub stateful: bool,
    /// They run in this order, on one loaded file.
    pub cases: Vec<PrebuiltCase>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PrebuiltCase {
    pub name: String,
    pub exchange: Exchange,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Exchange {
    /// Any method of a `.pte`. The file's own signature gives each tensor its type.
    Call {
        method: String,
        inputs: Vec<Operand>,
        outputs: Vec<Operand>,
    },
    Embedding {
        text: String,
        embedding: Array,
    },
    Reply {
        prompt: String,
        /// Whether `prompt` is a user's turn in the chat template, or plain text to continue.
        chat: bool,
        /// The reply holds each of these.
        expect: Vec<String>,
        /// Whether it must also end by itself.
        stops: bool,
        max_tokens: usize,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Operand {
    Given(Array),
    /// By its name in [`STORED_TENSORS`].
    Stored(String),
}

/// A tensor of no particular type.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Array {
    pub shape: Vec<usize>,
    pub values: Vec<f64>,
}

impl Array {
    pub fn new(shape: impl Into<Vec<usize>>, values: impl IntoIterator<Item = impl Into<f64>>) -> Self {
        Self { shape: shape.into(), values: values.into_iter().map(Into::into).collect() }
    }

    pub fn floats(&self) -> Vec<f32> {
        self.values.iter().map(|&value| value as f32).collect()
    }
}

impl PrebuiltCases {
    /// There is no checkpoint to go by, so the first embedding stands for the space, and more may follow it.
    pub fn embedding_space(&self) -> Option<EmbeddingSpace> {
        let (text, values) = self.embeddings().next()?;
        Some(Digest::of(serde_json::json!([text, values]).to_string()).into())
    }

    pub fn embeddings(&self) -> impl Iterator<Item = (&str, &[f64])> {
        self.cases.iter().filter_map(|case| match &case.exchange {
            Exchange::Embedding { text, embedding } => Some((&**text, &*embedding.values)),
            _ => None,
        })
    }

    /// Whether any case is judged by its cosine, as opposed to its words.
    pub fn has_numbers(&self) -> bool {
        self.cases.iter().any(|case| !matches!(case.exchange, Exchange::Reply { .. }))
    }
}
