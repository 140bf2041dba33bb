//! What an export is asked for, and its record of what it made.

use serde::{Deserialize, Serialize};

use crate::gpu::GpuBudget;
pub use crate::interface::{ImageSize, Interface};
use crate::{Backend, Calibration, Digest, Precision};

/// Everything besides the checkpoint that decides an artifact's bytes.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ExportOptions {
    pub backend: Backend,
    pub precision: Precision,
    pub calibration: Calibration,
    /// The user's own text to calibrate on, in place of the built-in or sampled text.
    pub calibration_text: Option<String>,
    /// Exceptions to `precision`. Where several match a layer, the last wins.
    pub layers: Vec<LayerPrecision>,
    /// An embedder's longest input or a decoder's context, if not the checkpoint's default.
    pub max_tokens: Option<usize>,
    /// The most tokens that a decoder takes in one call, if not the default.
    pub prefill_chunk: Option<usize>,
    /// Only Vulkan artifacts are held to it.
    pub gpu: GpuBudget,
}

impl ExportOptions {
    pub fn new(backend: Backend, precision: Precision) -> Self {
        Self {
            backend,
            precision,
            calibration: Calibration::Auto,
            calibration_text: None,
            layers: Vec::new(),
            max_tokens: None,
            prefill_chunk: None,
            gpu: GpuBudget::default(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LayerPrecision {
    /// A layer's name in the checkpoint, without `.weight`; `*` matches any run of characters.
    pub pattern: String,
    pub precision: Precision,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ExportRecord {
    /// The checkpoint's `model_type`.
    pub architecture: String,
    pub interface: Interface,
    pub weights: Vec<WeightShare>,
    /// The exceptions to the variant's precision that the user asked for.
    pub layers: Vec<LayerPrecision>,
    pub calibration: Option<CalibrationRecord>,
}

/// How many of a file's matrix weights have one role and one precision.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WeightShare {
    pub role: WeightRole,
    pub precision: Precision,
    pub count: u64,
    /// `count` as a fraction of all the matrix weights in the file.
    pub share: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum WeightRole {
    /// The checkpoint's linear layers: what a variant's precision names.
    Layer,
    /// Tables with a row for each token: the word table and a decoder's output projection.
    Vocabulary,
    /// Position tables, and matrices that the exporter adds, such as a rotation.
    Auxiliary,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CalibrationRecord {
    pub text: CalibrationText,
    pub tokens: usize,
    /// Calibrated bytes repeat on this kind of CPU; another may round sums differently.
    pub cpu: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "source", rename_all = "kebab-case")]
pub enum CalibrationText {
    BuiltIn,
    /// Written by the model itself.
    Sampled {
        seed: u64,
    },
    User {
        sha256: Digest,
    },
}
