//! The stored cases of models that see or hear.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{GenerationCases, Prediction, Trial};

/// An input exactly as the model takes it, so that no later decoder or filter can move the result: a PNG file at the
/// model's size, or a 16-bit WAV file at 16 kHz.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Media {
    /// What messages call it.
    pub name: String,
    pub base64: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ImageCases {
    /// How the checkpoint's preprocessor brings an image to the model's size, in words.
    pub framing: String,
    /// A classifier's, by class.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub labels: Vec<String>,
    pub cases: Vec<ImageCase>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ImageCase {
    pub image: Media,
    /// Absent for an image with nothing in it, whose output need only be finite.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expected: Option<Vec<f32>>,
}

/// Tokens that a decoder is made to read, and what the reference expects after so many of them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    pub tokens: Vec<u32>,
    pub predictions: BTreeMap<usize, Prediction>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SpeechCases {
    pub context: usize,
    pub vocabulary: usize,
    pub max_samples: usize,
    pub recording: Media,
    /// The tokens that open the recording's transcript, and the language's among them.
    pub prompt: Vec<u32>,
    pub language: Option<u32>,
    pub clips: Vec<Clip>,
    /// What the reference writes down, if that is close to what is said.
    pub transcript: Trial<String>,
}

/// The recording, cut short or repeated.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Clip {
    pub name: String,
    pub samples: usize,
    /// How many of them are silence, before the recording begins.
    #[serde(default)]
    pub silence: usize,
    pub reading: Reading,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct VisionLanguageCases {
    pub text: GenerationCases,
    /// As for [`ImageCases`].
    pub framing: String,
    pub image_tokens: usize,
    pub views: Vec<View>,
    /// The mean KL divergence of the reference from its own readings, when it looks at the wrong image.
    pub contrast: f64,
}

/// An image, and a question about it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct View {
    pub image: Media,
    pub question: String,
    pub prompt: Vec<u32>,
    /// The prompt, and then the reference's reply.
    pub reading: Reading,
    /// Words of which a reply must hold one, if the reference's does.
    pub answer: Trial<Vec<String>>,
}
