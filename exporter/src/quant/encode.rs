//! Each precision's encoder and sizes.

use std::ops::Range;

use half::f16;
use half::slice::HalfFloatSliceExt;
use modelcut_manifests::Precision;

use super::grouped::Grouped;
use super::int4::Int4;
use super::{Encoded, GROUP, grid, int8, q4_0, q6_k, q8_0};
use crate::error::Result;
use crate::ir::Weight;
use crate::math::{self, Matrix};

/// Reads some rows of a weight, and rounds each by itself.
pub fn encode_rows(weight: &Weight, precision: Precision, rows: Range<usize>) -> Result<Encoded> {
    let block = &weight.read(rows)?;
    // GGUF's scales are fp16 too.
    if matches!(precision, Precision::Fp16 | Precision::Q8_0 | Precision::Q6K | Precision::Q4_0) {
        let largest = math::vectorized!(math::max(block.values(), f32::abs));
        if f16::from_f32(largest).is_infinite() {
            let hint = format!("set the precision of `{}` to fp32 under `layers`", weight.name);
            return Err(
                weight.error(&format!("holds a weight of {largest}, which would overflow in {precision}"), &hint)
            );
        }
    }
    if let Some(kept) = weight.is_on_grid.then(|| grid::encode(block, precision)).flatten() {
        return Ok(kept);
    }
    let unscaled = |data: &[u8]| Encoded { data: data.to_vec(), scales: Vec::new() };
    Ok(match precision {
        Precision::Fp32 => unscaled(bytemuck::cast_slice(block.values())),
        Precision::Fp16 => {
            let mut halves = vec![f16::ZERO; block.values().len()];
            halves.convert_from_f32_slice(block.values());
            unscaled(bytemuck::cast_slice(&halves))
        }
        Precision::Int8 => int8::encode(block),
        Precision::Q8_0 => q8_0::encode(block),
        Precision::Q6K => q6_k::encode(block),
        Precision::Q4_0 => q4_0::Q4_0.encode(block),
        _ => Int4::of(precision, weight.columns).expect("no matrix is planned in any other").encode(block),
    })
}

/// Rounds a layer's input as the runtime does for weights of `precision`, which has four bits.
pub fn round_activations(activations: &mut Matrix, precision: Precision) {
    let round = if precision == Precision::Q4_0 { q8_0::round_activations } else { int8::round_activations };
    round(activations)
}

/// A row's length must be a multiple of this.
pub fn group_length(precision: Precision) -> usize {
    match precision {
        Precision::Q8_0 | Precision::Q4_0 => GROUP,
        Precision::Q6K | Precision::Q5K | Precision::Q4K => q6_k::BLOCK,
        _ => 1,
    }
}

/// A row's length in the file, with any padding.
pub fn stored_columns(columns: usize, precision: Precision) -> usize {
    Int4::of(precision, columns).map_or(columns, Int4::columns)
}

/// The lengths of [`Encoded::data`] and [`Encoded::scales`].
pub fn encoded_bytes(rows: usize, columns: usize, precision: Precision) -> (u64, u64) {
    let (rows, count) = (rows as u64, (rows * stored_columns(columns, precision)) as u64);
    if let Some(form) = Int4::of(precision, columns) {
        return (count / 2, rows * (form.groups * form.scale_bytes()) as u64);
    }
    match precision {
        Precision::Fp32 => (4 * count, 0),
        Precision::Fp16 => (2 * count, 0),
        Precision::Int8 => (count, 4 * rows),
        Precision::Q8_0 => (count / GROUP as u64 * q8_0::BLOCK_BYTES as u64, 0),
        Precision::Q6K => (count / q6_k::BLOCK as u64 * q6_k::BLOCK_BYTES as u64, 0),
        Precision::Q4_0 => (count / GROUP as u64 * q4_0::BLOCK_BYTES as u64, 0),
        _ => unreachable!("no matrix is planned in {precision}"),
    }
}
