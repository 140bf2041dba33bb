//! What an export is asked for, and its record of what it made.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use super::census::{Census, WeightRole, WeightShare};
pub use super::interface::{Contract, ImageSize, Interface, OutputKind, PROJECTOR, part_path};
pub use super::onnx::{OnnxOptions, OnnxTask};
pub use super::shape::{DimRange, Dimension, TensorDtype, TensorSpec};
pub use super::source_files::{ONLY_ROLE, SourceFiles, is_onnx, side_files, side_folders};
pub use super::speech::{Detector, Synthesizer};
pub use super::supertonic;
pub use super::task_settings::{ChannelOrder, SettingFile, TaskSettings};
use super::tuning::Tuning;
pub use super::variant::{Encoder, Pooling};
pub use super::vision::{DetectionHead, OcrSizes, PixelScaling, Resize};
use crate::gpu::GpuBudget;
use crate::smoke::Floors;
use crate::{Calibration, Digest, Precision, Target};

/// Everything besides the checkpoint that decides an artifact's bytes.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct ExportOptions {
    pub backend: Target,
    pub precision: Precision,
    pub calibration: Calibration,
    /// The user's own text to calibrate on, in place of the built-in or sampled text.
    pub calibration_text: Option<String>,
    /// The user's own images, recordings or tensors to calibrate on.
    pub calibration_media: Vec<MediaFile>,
    /// The variant's own, if its layers are chosen by what they cost on those samples.
    pub floors: Floors,
    /// Exceptions to `precision`. Where several match a layer, the last wins.
    pub layers: Vec<LayerPrecision>,
    /// For the precision `auto`: what tuning chose for each matrix, by its name.
    pub tuned: BTreeMap<String, Precision>,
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
    /// Only for a source of ONNX graphs.
    pub onnx: OnnxOptions,
}

/// It is known by its contents, wherever it lies.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct MediaFile {
    #[serde(skip)]
    pub path: PathBuf,
    pub sha256: Digest,
}

impl ExportOptions {
    pub fn new(backend: Target, precision: Precision) -> Self {
        Self {
            backend,
            precision,
            calibration: Calibration::Auto,
            calibration_text: None,
            calibration_media: Vec::new(),
            floors: Floors::default(),
            layers: Vec::new(),
            tuned: BTreeMap::new(),
            max_tokens: None,
            prefill_chunk: None,
            encoder: None,
            pooling: None,
            on_cpu: Vec::new(),
            gpu: GpuBudget::default(),
            onnx: OnnxOptions::default(),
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
    /// The layers that the export left in fp32, since they would cost the floor or the backend has no such kernel.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub in_float: Vec<String>,
    /// Why some layers of a prebuilt file have another precision than its label.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mixed: Option<String>,
    pub calibration: Option<CalibrationRecord>,
    /// For the precision `auto`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tuning: Option<Tuning>,
    /// The methods of a Vulkan artifact that run on XNNPACK.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub on_cpu: Vec<String>,
    /// The last layers of its decoder, which run there too because the GPU's budget has no room for them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub layers_on_cpu: Vec<String>,
}

impl ExportRecord {
    /// Of the weights that it states.
    pub fn census(&self) -> Census {
        self.weights.iter().map(|share| (share.role, Some(share.precision), share.count)).collect()
    }

    /// Whether those bear out `label`.
    pub fn judge_label(&self, label: Precision) -> Result<String, String> {
        // A graph may be all arithmetic, or only look things up.
        if self.census().total(WeightRole::Layer) == 0 {
            let is_wide = label == Precision::Fp32 && self.weights.iter().all(|share| share.precision == label);
            return if is_wide {
                Ok("the graph has no layers".to_owned())
            } else {
                Err(format!("no layer is there to be {label}"))
            };
        }
        if label == Precision::Auto {
            return Ok(format!("the weights are as tuned: {}", self.shares()));
        }
        self.census().by_mix(label).judge(label, !(self.layers.is_empty() && self.in_float.is_empty()))
    }

    /// As in `38.0% int8, 62.0% 8da4w`.
    pub fn shares(&self) -> String {
        let shares = Precision::ALL.iter().filter_map(|&precision| {
            let share: f64 =
                self.weights.iter().filter(|part| part.precision == precision).map(|part| part.share).sum();
            (share > 0.0).then(|| format!("{:.1}% {precision}", share * 100.0))
        });
        Vec::from_iter(shares).join(", ")
    }

    /// The built-in ones of a file with this `label`.
    pub fn floors(&self, label: Precision) -> Floors {
        if let Some(tuning) = self.tuning.as_ref().filter(|_| label == Precision::Auto) {
            return tuning.goal.all_floors();
        }
        let narrowest = self.layers.iter().map(|layer| layer.precision).fold(label, Precision::max);
        Floors::standard(narrowest, self.calibration.is_some())
    }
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
        let media = self.media.iter().map(|media| format!("{} samples", media.own + media.built_in));
        media.chain(self.text.iter().map(|_| format!("{} tokens", self.tokens))).collect::<Vec<_>>().join(" and ")
    }
}

/// How many images, clips or files of tensors a model was calibrated on.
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
