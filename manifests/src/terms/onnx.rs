//! What an export of ONNX graphs is told besides the graphs.

use std::collections::BTreeMap;

use modelcut_io::Error;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;

use super::shape::DimRange;
use super::task_settings::TaskSettings;
use crate::reading::vocabulary::vocabulary;

vocabulary! {
    /// What ONNX graphs are for, which decides the contract that their file gets.
    #[derive(Default)]
    OnnxTask, "task" {
        /// The graph's own inputs and outputs.
        #[default]
        Tensors = "tensors",
        Ocr = "ocr",
        ImageClassification = "image-classification" | "classification",
        ObjectDetection = "object-detection" | "detection",
        SemanticSegmentation = "semantic-segmentation" | "segmentation",
        VoiceActivity = "voice-activity" | "vad" | "voice-activity-detection",
        TextToSpeech = "text-to-speech" | "tts",
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct OnnxOptions {
    pub task: OnnxTask,
    /// By the name that the graph gives a dimension.
    pub dims: BTreeMap<String, DimRange>,
    /// By the name of an input.
    pub shapes: BTreeMap<String, Vec<DimRange>>,
    /// Scalar inputs that become constants, and leave the signature.
    pub values: BTreeMap<String, f64>,
    pub settings: TaskSettings,
}

impl OnnxOptions {
    /// Refuses any other setting, which would look as if it were obeyed.
    pub fn allow_settings(&self, known: &[&str]) -> Result<(), Error> {
        let (given, unset) = (json!(self.settings), json!(TaskSettings::default()));
        let mut given = given.as_object().into_iter().flatten().filter(|(key, value)| unset[key] != **value);
        let Some((key, _)) = given.find(|(key, _)| !known.contains(&key.as_str())) else { return Ok(()) };
        let hint = match known {
            [] => "leave it out, or name another task".to_owned(),
            _ => format!("leave it out, or name another task; this one takes {}", known.join(", ")),
        };
        Err(Error::of(format!("the task `{}` has no setting `{key}`", self.task), hint))
    }
}
