//! The inputs and expected outputs that a bundle stores, so that its smoke test needs no checkpoint.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{ChatCases, ImageCases, OwnCase, PrebuiltCases, SpeechCases, VisionLanguageCases};

pub const CASES_VERSION: u32 = 1;

/// The cases of one model, shared by its variants.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cases {
    pub version: u32,
    /// The implementation that computed the expected outputs.
    pub reference: String,
    pub suite: Suite,
    /// Those that the manifest adds.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub own: Vec<OwnCase>,
}

impl Cases {
    pub fn new(reference: impl Into<String>, suite: Suite) -> Self {
        Self { version: CASES_VERSION, reference: reference.into(), suite, own: Vec::new() }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Suite {
    TextEmbedding(EmbeddingCases),
    TextGeneration(Box<GenerationCases>),
    ImageClassification(ImageCases),
    ImageEmbedding(ImageCases),
    SpeechToText(SpeechCases),
    VisionLanguage(Box<VisionLanguageCases>),
    #[serde(rename = "brought")]
    Prebuilt(PrebuiltCases),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EmbeddingCases {
    pub max_tokens: usize,
    pub pad_token: u32,
    pub cases: Vec<EmbeddingCase>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EmbeddingCase {
    pub name: String,
    /// What the bundled tokenizer must turn into `tokens`; absent where no text gives them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    pub tokens: Vec<u32>,
    pub expected: Vec<f32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GenerationCases {
    pub vocabulary: usize,
    pub passage: Prompt,
    /// The passage's tokens, repeated until they fill the context, which ends in the highest token ids.
    pub tokens: Vec<u32>,
    /// Quality is scored on the predictions after 1, 2, ... this many tokens.
    pub scored: usize,
    /// The lengths to prefill, each with the number of tokens at which decoding after it ends.
    pub prefills: BTreeMap<usize, usize>,
    /// What the reference expects after so many tokens.
    pub predictions: BTreeMap<usize, Prediction>,
    /// Every token that the checkpoint's files name as ending a text.
    pub stop_tokens: Vec<u32>,
    /// Questions that the reference answers correctly.
    pub questions: Trial<Vec<Question>>,
    /// An opening that the reference continues without repeating itself.
    pub story: Trial<Prompt>,
    /// Absent for a model that holds no chat, and in older bundles.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chat: Option<ChatCases>,
}

impl GenerationCases {
    pub fn scored_predictions(&self) -> impl Iterator<Item = &Prediction> {
        self.predictions.range(..=self.scored).map(|(_, prediction)| prediction)
    }
}

/// A case that is fair only if the reference itself passes it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Trial<T> {
    Fair(T),
    Unfair { reason: String },
}

/// The head of a distribution over the next token.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Prediction {
    /// The likeliest tokens with their log-probabilities, best first.
    pub top: Vec<(u32, f32)>,
    /// The log-probability of all other tokens together.
    pub rest: f32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Prompt {
    pub text: String,
    /// Whether `text` is a user's turn in the chat template, or plain text to continue.
    pub chat: bool,
    pub tokens: Vec<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Question {
    pub prompt: Prompt,
    /// A word that the reply must hold, in any letter case.
    pub answer: String,
}
