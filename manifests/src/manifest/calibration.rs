//! A user's own calibration text.

use std::path::Path;

use super::Complaints;
use crate::document::Document;
use crate::export::ExportOptions;
use crate::{Calibration, Precision};

/// Whether an export with `options` has any weights to calibrate.
pub fn is_calibrated(options: &ExportOptions) -> bool {
    let mut precisions = options.layers.iter().map(|layer| layer.precision).chain([options.precision]);
    options.calibration == Calibration::Auto && precisions.any(Precision::is_four_bit)
}

/// Reads a user's calibration text, and refuses one that an export with `options` would not use.
pub fn read_calibration_text(path: &Path, options: &ExportOptions) -> Result<String, Complaints> {
    let refuse = |cause, hint| Err(Complaints::of(format!("{}: {cause}\nhint: {hint}", path.display())));
    if !is_calibrated(options) {
        return refuse("would not be used: only 4-bit weights with calibration `auto` are calibrated", "leave it out");
    }
    match Document::read(path)?.text().replace("\r\n", "\n") {
        text if text.trim().is_empty() => refuse("holds no text", "fill it with text like the model's real input"),
        text => Ok(text),
    }
}
