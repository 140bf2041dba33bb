//! For each task, what turns a source's graphs into the methods that the app calls.

mod fbank;
mod image_classification;
mod images;
mod object_detection;
mod ocr;
mod semantic_segmentation;
mod speech;
mod tensors;
mod text_to_speech;
mod voice_activity;

use modelcut_manifests::export::{Interface, OnnxTask};

use super::methods::Methods;
use crate::error::Result;

pub fn adapt(methods: &mut Methods) -> Result<Interface> {
    match methods.options.task {
        OnnxTask::VoiceActivity => voice_activity::adapt(methods),
        OnnxTask::TextToSpeech => text_to_speech::adapt(methods),
        OnnxTask::Tensors => tensors::adapt(methods),
        OnnxTask::Ocr => ocr::adapt(methods),
        OnnxTask::ImageClassification => image_classification::adapt(methods),
        OnnxTask::ObjectDetection => object_detection::adapt(methods),
        OnnxTask::SemanticSegmentation => semantic_segmentation::adapt(methods),
    }
}
