//! For each task, what turns a source's graphs into the methods that the app calls.

mod image_classification;
mod images;
mod object_detection;
mod ocr;
mod semantic_segmentation;
mod tensors;

use modelcut_manifests::export::{Interface, OnnxTask};

use super::methods::Methods;
use crate::error::{Result, refusal};

pub fn adapt(methods: &mut Methods) -> Result<Interface> {
    match methods.options.task {
        OnnxTask::Tensors => tensors::adapt(methods),
        OnnxTask::Ocr => ocr::adapt(methods),
        OnnxTask::ImageClassification => image_classification::adapt(methods),
        OnnxTask::ObjectDetection => object_detection::adapt(methods),
        OnnxTask::SemanticSegmentation => semantic_segmentation::adapt(methods),
        _ => Err(refusal(&methods.files.path, "that task is not exported", "leave `task` out")),
    }
}
