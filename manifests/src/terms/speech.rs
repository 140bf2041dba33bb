//! The families of models that detect speech and that speak, each with its own contract.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::supertonic;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "family", rename_all = "kebab-case")]
pub enum Detector {
    /// The app's: `forward(f32[F,fft] windowed frames) -> f32[1,F,classes]`, the probabilities, of which the first is
    /// that of no speech. `F` is from 100 to `max_frames`.
    Fsmn { max_frames: usize, fft: usize, classes: usize },
    /// `forward(f32[1,576] 64 old and 512 new samples, f32[2,1,128] state) -> f32[1,1] speech, f32[2,1,128] state`.
    Silero,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "family", rename_all = "kebab-case")]
pub enum Synthesizer {
    /// `forward(i64[1,P] ids, f32[3] scales) -> f32[1,max_samples], i64[1]`: the sound, padded with zeros, and its
    /// length. `P` is up to `max_ids`. With several `speakers`, a third input `i64[1]` chooses one.
    Piper { max_ids: usize, max_samples: usize, sample_rate: usize, speakers: usize },
    /// The app's four files, of which the variant's own is the vector estimator.
    Supertonic { max_ids: usize, max_latents: usize, voices: Vec<String> },
}

impl Detector {
    /// The samples in one of FSMN's frames, and the share of its predecessor that the app takes from each.
    pub const FRAME: usize = 400;
    pub const PREEMPHASIS: f64 = 0.97;
    /// The app adds rows of zeros to a call with fewer.
    pub const MIN_FRAMES: usize = 100;
    /// What version 0.9 sends, without asking the file.
    pub const USUAL_FRAMES: usize = 1000;
    pub const USUAL_FFT: usize = 512;
}

impl Synthesizer {
    /// Piper's ids for one phoneme: the start, the phoneme and the end, with pauses between.
    pub const FEWEST_IDS: usize = 5;

    /// Samples a second.
    pub fn rate(&self) -> usize {
        if let Self::Piper { sample_rate, .. } = *self { sample_rate } else { supertonic::RATE }
    }

    pub(super) fn roles(&self) -> &'static [&'static str] {
        if let Self::Supertonic { .. } = self { &supertonic::ROLES } else { &[] }
    }
}
