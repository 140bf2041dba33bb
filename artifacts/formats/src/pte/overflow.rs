//! Finds an fp16 constant that overflowed when it was narrowed, as a mask of -100000 does.
//!
//! An infinity is sound where it is added or compared, as in many attention masks. Multiplied by a zero, it is a NaN.

#![deny(clippy::arithmetic_side_effects)]

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use modelcut_io::{AtPath, Error};

use super::read::{Summary, Weight};

const BLOCK_BYTES: u64 = 1 << 20;
/// All of these bits are set in an infinity and in a NaN, and in nothing else.
const EXPONENT: u16 = 0x7c00;

/// The first fp16 constant of `file` that something is multiplied by, and that is not finite throughout.
pub fn infinite_factor<'a>(file: &Path, summary: &'a Summary) -> Result<Option<&'a Weight>, Error> {
    let opened = File::open(file).at(file)?;
    let (mut block, mut read_to) = (Vec::new(), 0);
    for weight in summary.weights.iter().filter(|weight| weight.is_factor && weight.dtype == "fp16") {
        let Some(extent) = &weight.extent else { continue };
        // A segment may be padded. Weights come in the file's order and may share bytes, which are read once.
        let bytes = weight.dims.iter().copied().fold(2, u64::saturating_mul);
        let end = extent.end.min(extent.start.saturating_add(bytes));
        for start in (extent.start.max(read_to)..end).step_by(BLOCK_BYTES as usize) {
            block.resize(end.saturating_sub(start).min(BLOCK_BYTES) as usize, 0);
            opened.read_exact_at(&mut block, start).at(file)?;
            let exponents = block.as_chunks().0.iter().map(|&value| u16::from_le_bytes(value) & EXPONENT);
            if exponents.fold(0, u16::max) == EXPONENT {
                return Ok(Some(weight));
            }
        }
        read_to = read_to.max(end);
    }
    Ok(None)
}
