//! The cases that a manifest adds to a model's smoke test: an input, and the answer that its author expects.

use serde::{Deserialize, Serialize};

use super::Media;
use crate::export::Interface;

/// `M` is a file: its path in a manifest, and its contents in a bundle.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OwnCase<M = Media> {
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
}

impl<M> OwnCase<M> {
    /// Refuses a case that a model of this kind cannot be given, and says what it can.
    pub fn fits(&self, interface: &Interface) -> Result<(), &'static str> {
        let (is_text, is_audio) = (matches!(self.input, Input::Text(_)), matches!(self.input, Input::Audio { .. }));
        let is_image = matches!(self.input, Input::Image { question: None, .. });
        let is_question = matches!(self.input, Input::Image { question: Some(_), .. });
        let in_words = matches!(self.expected, Expected::Words(_));
        let (fits, advice) = match interface {
            Interface::TextEmbedding { .. } => {
                (is_text && !in_words, "this model embeds text; give the case `text`, `closer_to` and `than`")
            }
            Interface::TextGeneration { .. } => {
                (is_text && in_words, "this model reads only text; give the case `text` and `expect`")
            }
            Interface::ImageClassification { .. } => {
                (is_image && in_words, "this model classifies images; give the case `image` and `expect`")
            }
            Interface::ImageEmbedding { .. } => {
                (is_image && !in_words, "this model embeds images; give the case `image`, `closer_to` and `than`")
            }
            Interface::SpeechToText { .. } => {
                (is_audio && in_words, "this model transcribes speech; give the case `audio` and `expect`")
            }
            Interface::Prebuilt { .. } => (false, "a brought model has all its cases in the file that `cases` names"),
            Interface::VisionLanguage { .. } => (
                (is_text || is_question) && in_words,
                "this model answers questions; give the case `text` and `expect`, with or without an `image`",
            ),
        };
        if fits { Ok(()) } else { Err(advice) }
    }
}
