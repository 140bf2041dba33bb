//! Each precision's encoder and sizes.

use std::ops::Range;

use half::f16;
use half::slice::HalfFloatSliceExt;
use modelcut_formats::gguf::TensorType;
use modelcut_manifests::Precision;

use super::formats::with_format;
use super::grouped::Grouped;
use super::int4::Int4;
use super::{Encoded, ggml, grid, int8};
use crate::error::Result;
use crate::ir::Weight;
use crate::math::{self, Matrix};

/// Reads some rows of a weight, and rounds each by itself.
pub fn encode_rows(weight: &Weight, precision: Precision, rows: Range<usize>) -> Result<Encoded> {
    encode_block(weight, precision, &weight.read(rows)?)
}

/// The same for rows that have been read.
pub fn encode_block(weight: &Weight, precision: Precision, block: &Matrix) -> Result<Encoded> {
    // GGUF's scales are fp16 too.
    if precision != Precision::Fp32 && TensorType::of(precision).is_some() {
        let largest = math::vectorized!(math::max(block.values(), f32::abs));
        if f16::from_f32(largest).is_infinite() {
            let hint = format!("set the precision of `{}` to fp32 under `layers`", weight.name);
            return Err(
                weight.error(&format!("holds a weight of {largest}, which would overflow in {precision}"), &hint)
            );
        }
    }
    let kept = weight.is_on_grid.then(|| grid::encode(block, precision)).flatten();
    Ok(kept.unwrap_or_else(|| encode(block, precision)))
}

/// Rounds each weight by itself.
pub fn encode(block: &Matrix, precision: Precision) -> Encoded {
    let unscaled = |data: &[u8]| Encoded { data: data.to_vec(), scales: Vec::new() };
    match precision {
        Precision::Fp32 => unscaled(bytemuck::cast_slice(block.values())),
        Precision::Fp16 => {
            let mut halves = vec![f16::ZERO; block.values().len()];
            halves.convert_from_f32_slice(block.values());
            unscaled(bytemuck::cast_slice(&halves))
        }
        Precision::Int8 => int8::encode(block),
        _ => with_format!(precision, block.columns(), |format| format.encode(block)),
    }
}

/// The values that a runtime reads, in rows of so many `columns`.
pub fn decode(encoded: &Encoded, precision: Precision, columns: usize) -> Matrix {
    if let Some(form) = Int4::of(precision, columns) {
        let padded = form.decode(encoded);
        return Matrix::new(columns, padded.chunks(form.columns()).flat_map(|row| &row[..columns]).copied().collect());
    }
    ggml::decode(&encoded.data, precision).map_or_else(|| int8::decode(encoded), |values| Matrix::new(columns, values))
}

/// Rounds a layer's input as the runtime does for quantized weights of `precision`.
pub fn round_activations(activations: &mut Matrix, precision: Precision) {
    match TensorType::of(precision) {
        Some(_) => ggml::round_activations(activations, precision),
        None => int8::round_activations(activations),
    }
}

/// A row's length in the file, with any padding.
pub fn stored_columns(columns: usize, precision: Precision) -> usize {
    Int4::of(precision, columns).map_or(columns, Int4::columns)
}

/// With its scales.
pub fn stored_bytes(weight: &Weight, precision: Precision) -> u64 {
    let (data, scales) = encoded_bytes(weight.rows, weight.columns, precision);
    data + scales
}

/// The lengths of [`Encoded::data`] and [`Encoded::scales`].
pub fn encoded_bytes(rows: usize, columns: usize, precision: Precision) -> (u64, u64) {
    let (rows, count) = (rows as u64, (rows * stored_columns(columns, precision)) as u64);
    if let Some(form) = Int4::of(precision, columns) {
        return (count / 2, rows * (form.groups * form.scale_bytes()) as u64);
    }
    match TensorType::of(precision).and_then(|dtype| dtype.bytes(count)) {
        Some(bytes) => (bytes, 0),
        None if precision == Precision::Int8 => (count, 4 * rows),
        None => unreachable!("no matrix is planned in {precision}"),
    }
}
