//! A MediaPipe `.task` bundle: a zip of TensorFlow Lite models and what goes with them.

use std::collections::BTreeMap;
use std::io::{Read, Seek};

use super::Outline;
use crate::archive::{head, open_zip, zip_member_name};

/// `None` for any other zip. It is read from its directory, because it may start with padding.
pub fn outline(mut file: impl Read + Seek, file_bytes: u64) -> Option<Outline> {
    let listed = parts(&mut file);
    let is_exact = listed.is_some();
    // A zip that is cut has lost its directory, so its first member must speak for it.
    let parts = listed.or_else(|| Some(vec![first_part(&mut file)?]))?;
    let is_language_model = parts.iter().any(|(name, _)| name.starts_with("TF_LITE_"));
    let is_vision_task = !parts.is_empty()
        && parts.iter().all(|(name, _)| [".tflite", ".task", ".binarypb"].iter().any(|ending| name.ends_with(ending)));
    (is_language_model || is_vision_task).then(|| Outline {
        format: "task",
        runtime: "MediaPipe",
        properties: BTreeMap::new(),
        parts,
        file_bytes,
        expected_bytes: file_bytes.saturating_add(u64::from(!is_exact)),
        is_exact,
    })
}

fn parts(file: impl Read + Seek) -> Option<Vec<(String, u64)>> {
    let archive = open_zip(file).ok()?;
    let part = |index| {
        let entry = archive.by_index_data(index).ok()?;
        Some((String::from_utf8_lossy(entry.name_raw()).into_owned(), entry.size()))
    };
    (0..archive.len()).map(part).collect()
}

/// From its local header, which has a size at byte 22.
fn first_part(file: &mut (impl Read + Seek)) -> Option<(String, u64)> {
    let head = file.rewind().and_then(|()| head(file)).ok()?;
    let header = head.strip_prefix(&[0; 4]).unwrap_or(&head);
    Some((zip_member_name(header)?, u32::from_le_bytes(*header.get(22..)?.first_chunk()?).into()))
}
