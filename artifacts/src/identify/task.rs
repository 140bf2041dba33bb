//! A MediaPipe `.task` bundle: a zip of TensorFlow Lite models and what goes with them.

use std::collections::BTreeMap;
use std::io::{Read, Seek};

use super::Outline;

/// `None` for any other zip. It is read from its directory, because it may start with padding.
pub fn outline(file: impl Read + Seek, file_bytes: u64) -> Option<Outline> {
    let archive = zip::ZipArchive::new(file).ok()?;
    let part = |index| {
        archive
            .by_index_data(index)
            .ok()
            .map(|entry| (String::from_utf8_lossy(entry.name_raw()).into_owned(), entry.size()))
    };
    let parts: Vec<(String, u64)> = (0..archive.len()).map(part).collect::<Option<_>>()?;
    let is_language_model = parts.iter().any(|(name, _)| name.starts_with("TF_LITE_"));
    let is_vision_task = !parts.is_empty()
        && parts.iter().all(|(name, _)| [".tflite", ".task", ".binarypb"].iter().any(|ending| name.ends_with(ending)));
    (is_language_model || is_vision_task).then(|| Outline {
        format: "task",
        runtime: "MediaPipe",
        properties: BTreeMap::new(),
        parts,
        file_bytes,
        expected_bytes: file_bytes,
    })
}
