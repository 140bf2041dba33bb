//! A user's own calibration text, images and recordings.

use std::fmt::Display;
use std::fs::File;
use std::path::Path;

use modelcut_io::Error;
use walkdir::{DirEntry, WalkDir};

use crate::document::Document;
use crate::export::{ExportOptions, MediaFile};
use crate::{Calibration, Digest, Precision};

/// Whether an export with `options` has any weights to calibrate.
pub fn is_calibrated(options: &ExportOptions) -> bool {
    rounds_to(options, |precision| precision.is_low_bit() || precision == Precision::Auto)
        || !options.calibration_media.is_empty()
}

fn rounds_to(options: &ExportOptions, is_meant: fn(Precision) -> bool) -> bool {
    let mut precisions = options.layers.iter().map(|layer| layer.precision).chain([options.precision]);
    options.calibration == Calibration::Auto && precisions.any(is_meant)
}

/// Reads a user's calibration text, and refuses one that an export with `options` would not use.
pub fn read_calibration_text(path: &Path, options: &ExportOptions) -> Result<String, Error> {
    require_use(path, options)?;
    let text = Document::read(path)?.text().replace("\r\n", "\n");
    if text.trim().is_empty() {
        return Err(Error::new(path.display(), "holds no text", "fill it with text like the model's real input"));
    }
    Ok(text)
}

/// The images and recordings in a folder and below it, in the order of their digests.
///
/// ONNX graphs also take files of tensors, and are calibrated for 8 bits too.
pub fn list_calibration_media(folder: &Path, options: &ExportOptions, is_onnx: bool) -> Result<Vec<MediaFile>, Error> {
    const MOST_FILES: usize = 10_000;
    let mut extensions = vec!["png", "jpg", "jpeg", "webp", "wav", "flac", "mp3", "ogg"];
    if is_onnx {
        extensions.extend(["npy", "npz", "safetensors"]);
    }
    if !(is_onnx && rounds_to(options, |precision| precision == Precision::Int8)) {
        require_use(folder, options)?;
    }
    let unreadable = |path: &Path, error: &dyn Display| {
        Error::new(path.display(), format!("cannot be read: {error}"), "check the path")
    };
    let is_visible = |entry: &DirEntry| entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".");
    let mut files = Vec::new();
    for entry in WalkDir::new(folder).follow_links(true).into_iter().filter_entry(is_visible) {
        let path = entry.map_err(|error| unreadable(folder, &error))?.into_path();
        let extension = path.extension().unwrap_or_default();
        if !path.is_file() || !extensions.iter().any(|known| extension.eq_ignore_ascii_case(known)) {
            continue;
        }
        if files.len() == MOST_FILES {
            let hint = "keep a few dozen: no more are used";
            return Err(Error::new(folder.display(), format!("holds over {MOST_FILES} files"), hint));
        }
        let sha256 = File::open(&path).and_then(Digest::of_reader).map_err(|error| unreadable(&path, &error))?;
        files.push(MediaFile { path, sha256 });
    }
    if files.is_empty() {
        let hint = format!("add files that end in {}", extensions.join(", "));
        return Err(Error::new(folder.display(), "holds no image or recording", hint));
    }
    files.sort_by_key(|file| file.sha256);
    Ok(files)
}

fn require_use(path: &Path, options: &ExportOptions) -> Result<(), Error> {
    let unused = "would not be used: only weights of fewer than 8 bits with calibration `auto` are calibrated, and an ONNX graph's int8 on its samples";
    if is_calibrated(options) { Ok(()) } else { Err(Error::new(path.display(), unused, "leave it out")) }
}
