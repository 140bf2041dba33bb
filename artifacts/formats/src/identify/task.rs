//! A MediaPipe `.task` bundle: a zip of TensorFlow Lite models and what goes with them.

use std::collections::BTreeMap;
use std::io::{Read, Seek};

use super::{Outline, array};
use crate::archive::open_zip;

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

/// From its local header, which has a size at byte 22, the name's length at 26 and the name at 30.
fn first_part(file: &mut (impl Read + Seek)) -> Option<(String, u64)> {
    file.rewind().ok()?;
    if array(file).ok()? == [0; 4] {
        array::<4>(file).ok()?;
    }
    let [.., a, b, c, d, low, high, _, _] = array::<26>(file).ok()?;
    let mut name = vec![0; u16::from_le_bytes([low, high]).into()];
    file.read_exact(&mut name).ok()?;
    Some((String::from_utf8_lossy(&name).into_owned(), u32::from_le_bytes([a, b, c, d]).into()))
}
