//! The inputs and expected outputs that a bundle stores, so that its smoke test needs no checkpoint.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::export::Interface;

pub const CASES_VERSION: u32 = 1;

/// The cases of one model, shared by its variants.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cases {
    pub version: u32,
    /// The implementation that computed the expected outputs.
    pub reference: String,
    /// The built-in cases, under the name of their task, which alone knows their form.
    pub suite: Value,
    /// Those that the manifest adds.
    #[serde(rename = "own", default, skip_serializing_if = "Vec::is_empty")]
    pub user: Vec<UserCase>,
}

impl Cases {
    pub fn new(reference: impl Into<String>, interface: &Interface, suite: Value) -> Self {
        let suite = json!({ interface.task(): suite });
        Self { version: CASES_VERSION, reference: reference.into(), suite, user: Vec::new() }
    }

    /// Drops the user's cases, with any that a task keeps in its suite as `own`. Says whether there were any.
    pub fn withhold_own(&mut self) -> bool {
        let suites = self.suite.as_object_mut().into_iter().flat_map(|suites| suites.values_mut());
        let in_suites = suites.filter_map(|suite| suite.as_object_mut()?.remove("own")).count();
        in_suites + std::mem::take(&mut self.user).len() > 0
    }

    /// Fails if they are another task's.
    pub fn suite<T: DeserializeOwned>(&self, interface: &Interface) -> serde_json::Result<T> {
        T::deserialize(&self.suite[interface.task()])
    }
}

/// An input exactly as the model takes it, so that no later decoder or filter can move the result: a PNG file at the
/// model's size, or a 16-bit WAV file at 16 kHz.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Media {
    /// What messages call it.
    pub name: String,
    pub base64: String,
}

/// A conversation that ends with a user's turn.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Conversation {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub system: Option<String>,
    /// The user's and the assistant's, by turns.
    pub turns: Vec<String>,
    /// Whether an image opens the first.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_image: bool,
    /// The prompt that the checkpoint's template and tokenizer make of it, with one placeholder for an image.
    pub tokens: Vec<u32>,
}

/// An input, and the answer that a manifest's author expects. `M` is a file: its path there, and its contents in a bundle.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UserCase<M = Media> {
    pub input: Input<M>,
    pub expected: Expected<M>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Input<M = Media> {
    Text(String),
    Image { image: M, question: Option<String> },
    Audio { audio: M, language: Option<String> },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Expected<M = Media> {
    /// The reply, the transcript or the likeliest label holds each of these.
    Words(Vec<String>),
    /// The input's embedding is closer to that of `to` than to any other's.
    Closer { to: Input<M>, than: Vec<Input<M>> },
    /// The start and the end of each stretch of speech, in seconds.
    Speech(Vec<[f64; 2]>),
    /// The least and the most time that saying the text takes.
    Seconds([f64; 2]),
}
