//! What an export is asked for, and its record of what it made.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use super::interface::{Contract, ImageSize, Interface, OutputKind};
pub use super::variant::{Encoder, Pooling};
use crate::gpu::GpuBudget;
use crate::{Backend, Calibration, Digest, Precision};

/// Everything besides the checkpoint that decides an artifact's bytes.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct ExportOptions {
    pub backend: Backend,
    pub precision: Precision,
    pub calibration: Calibration,
    /// The user's own text to calibrate on, in place of the built-in or sampled text.
    pub calibration_text: Option<String>,
    /// The user's own images or recordings to calibrate on.
    pub calibration_media: Vec<MediaFile>,
    /// Exceptions to `precision`. Where several match a layer, the last wins.
    pub layers: Vec<LayerPrecision>,
    /// An embedder's longest input or a decoder's context, if not the checkpoint's default.
    pub max_tokens: Option<usize>,
    /// The most tokens that a decoder reads at once, if not the default.
    pub prefill_chunk: Option<usize>,
    /// For a checkpoint that holds two.
    pub encoder: Option<Encoder>,
    /// For an encoder whose checkpoint names none.
    pub pooling: Option<Pooling>,
    /// The methods of a Vulkan artifact that run on XNNPACK.
    pub on_cpu: Vec<String>,
    /// Only Vulkan artifacts are held to it.
    pub gpu: GpuBudget,
}

/// It is known by its contents, wherever it lies.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct MediaFile {
    #[serde(skip)]
    pub path: PathBuf,
    pub sha256: Digest,
}

impl ExportOptions {
    pub fn new(backend: Backend, precision: Precision) -> Self {
        Self {
            backend,
            precision,
            calibration: Calibration::Auto,
            calibration_text: None,
            calibration_media: Vec::new(),
            layers: Vec::new(),
            max_tokens: None,
            prefill_chunk: None,
            encoder: None,
            pooling: None,
            on_cpu: Vec::new(),
            gpu: GpuBudget::default(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LayerPrecision {
    /// A layer's name in the checkpoint, without `.weight`; `*` matches any run of characters.
    pub pattern: String,
    pub precision: Precision,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ExportRecord {
    /// The checkpoint's `model_type`.
    pub architecture: String,
    pub interface: Interface,
    pub weights: Vec<WeightShare>,
    /// The exceptions to the variant's precision that the user asked for.
    pub layers: Vec<LayerPrecision>,
    /// Why some layers of a prebuilt file have another precision than its label.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mixed: Option<String>,
    pub calibration: Option<CalibrationRecord>,
    /// The methods of a Vulkan artifact that run on XNNPACK.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub on_cpu: Vec<String>,
}

impl ExportRecord {
    /// Whether the weights that it states bear out `label`, as [`judge_label`] has it.
    pub fn judge_label(&self, label: Precision) -> Result<String, String> {
        let layers = || self.weights.iter().filter(|share| share.role == WeightRole::Layer);
        let labelled = layers().filter(|share| share.precision == label).map(|share| u128::from(share.count)).sum();
        judge_label(label, labelled, layers().map(|share| u128::from(share.count)).sum(), !self.layers.is_empty())
    }
}

/// The rule for a label: all the layers' weights have its precision or, where exceptions were declared, most do.
pub fn judge_label(label: Precision, labelled: u128, total: u128, has_exceptions: bool) -> Result<String, String> {
    let share = format!("{labelled} of {total} layer weights are {label}");
    if labelled * 2 > total && (labelled == total || has_exceptions) { Ok(share) } else { Err(format!("only {share}")) }
}

/// How many of a file's matrix weights have one role and one precision.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct WeightShare {
    pub role: WeightRole,
    pub precision: Precision,
    pub count: u64,
    /// `count` as a fraction of all the matrix weights in the file.
    pub share: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum WeightRole {
    /// The checkpoint's linear layers: what a variant's precision names.
    Layer,
    /// Tables with a row for each token: the word table, a decoder's output projection, and a classifier's.
    Vocabulary,
    /// Position tables, the convolutions that first read an image or sound, and matrices that the exporter adds, such as a rotation.
    Auxiliary,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CalibrationRecord {
    /// `None` for a model that takes no text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub text: Option<CalibrationText>,
    pub tokens: usize,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub media: Option<CalibrationMedia>,
    /// Calibrated bytes repeat on this kind of CPU; another may round sums differently.
    pub cpu: String,
}

impl CalibrationRecord {
    /// As in "calibrated on …".
    pub fn amount(&self) -> String {
        let media = self.media.iter().map(|media| format!("{} images or clips", media.own + media.built_in));
        media.chain(self.text.iter().map(|_| format!("{} tokens", self.tokens))).collect::<Vec<_>>().join(" and ")
    }
}

/// How many images or clips a tower was calibrated on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CalibrationMedia {
    pub own: usize,
    pub built_in: usize,
    /// Of the digests of the user's files, if there were any.
    pub sha256: Option<Digest>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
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
