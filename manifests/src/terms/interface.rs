//! How an artifact is called: one contract for each task, as apps and upstream's runners expect it.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::variant::Pooling;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "task", rename_all = "kebab-case")]
pub enum Interface {
    /// `forward(i64[1,L] ids, i64[1,L] mask) -> f32[1,width]`, with `L` up to `max_tokens`.
    TextEmbedding {
        max_tokens: usize,
        width: usize,
        /// What the user chose, where the checkpoint names none.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pooling: Option<Pooling>,
    },
    /// `forward(i64[1,n] tokens, i64[1] position) -> f32[1,vocabulary]`, which reads `prefill_chunk` tokens at once.
    TextGeneration { context: usize, prefill_chunk: usize, vocabulary: usize, stop_tokens: Vec<u32> },
    /// `forward(f32[1,3,H,W] from 0 to 1) -> f32[1,classes]`, the logits.
    ImageClassification { image: ImageSize, classes: usize },
    /// `forward(f32[1,3,H,W] from 0 to 1) -> f32[1,width]`, of unit length.
    ImageEmbedding { image: ImageSize, width: usize },
    /// `encode(f32[T] samples at 16 kHz) -> f32[1,frames,width]`, with `T` from 201 to `max_samples`, and
    /// `decode(i64[1,1] token, i64[1] position, f32[1,frames,width]) -> f32[1,1,vocabulary]`, from position 0 on.
    SpeechToText { max_samples: usize, frames: usize, width: usize, context: usize, vocabulary: usize },
    /// `vision_encoder(f32[1,3,H,W] from 0 to 255) -> f32[1,image_tokens,width]`,
    /// `token_embedding(i64[1,n]) -> f32[1,n,width]`, with `n` up to `context`, and
    /// `text_decoder(f32[1,n,width], i64[1 or n] positions) -> f32[1,vocabulary]`, in such chunks.
    VisionLanguage {
        image: ImageSize,
        image_tokens: usize,
        width: usize,
        context: usize,
        prefill_chunk: usize,
        vocabulary: usize,
        stop_tokens: Vec<u32>,
    },
    /// A file that was exported elsewhere, of which only the signatures are known.
    #[serde(rename = "brought")]
    Prebuilt { methods: Vec<String> },
}

impl Interface {
    /// The shortest recording that `encode` takes: its first window is mirrored about the first sample.
    pub const MIN_SAMPLES: usize = 201;

    /// An embedder's longest input or a decoder's context. A model without one has no tokenizer either.
    pub fn max_tokens(&self) -> Option<usize> {
        match *self {
            Self::TextEmbedding { max_tokens, .. } => Some(max_tokens),
            Self::TextGeneration { context, .. }
            | Self::SpeechToText { context, .. }
            | Self::VisionLanguage { context, .. } => Some(context),
            _ => None,
        }
    }

    pub fn is_embedder(&self) -> bool {
        matches!(self, Self::TextEmbedding { .. } | Self::ImageEmbedding { .. })
    }

    pub fn pooling(&self) -> Option<Pooling> {
        if let Self::TextEmbedding { pooling, .. } = self { *pooling } else { None }
    }

    pub fn prefill_chunk(&self) -> Option<usize> {
        match *self {
            Self::TextGeneration { prefill_chunk, .. } | Self::VisionLanguage { prefill_chunk, .. } => {
                Some(prefill_chunk)
            }
            _ => None,
        }
    }

    pub fn image(&self) -> Option<ImageSize> {
        match *self {
            Self::ImageClassification { image, .. }
            | Self::ImageEmbedding { image, .. }
            | Self::VisionLanguage { image, .. } => Some(image),
            _ => None,
        }
    }
}

/// In pixels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ImageSize {
    pub height: usize,
    pub width: usize,
}

impl fmt::Display for ImageSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}", self.width, self.height)
    }
}
