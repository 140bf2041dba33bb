//! From floats to the bytes of each precision.

mod compensated;
mod equalize;
mod int4;
mod int8;
mod plan;

use half::f16;
use half::slice::HalfFloatSliceExt;
use modelcut_manifests::Precision;

pub use compensated::Curvature;
pub use equalize::equalize_columns;
pub use int4::GROUP;
pub use int8::round_activations;
pub use plan::Plan;

use crate::math::{self, Matrix};

/// Rows of a matrix as a file stores them. Blocks of rows concatenate.
#[derive(Clone, Default)]
pub struct Encoded {
    pub data: Vec<u8>,
    pub scales: Vec<u8>,
}

/// Rounds each weight by itself. The error is the magnitude of a weight too large for the precision.
pub fn encode(block: &Matrix, precision: Precision) -> Result<Encoded, f32> {
    let unscaled = |data: &[u8]| Encoded { data: data.to_vec(), scales: Vec::new() };
    Ok(match precision {
        Precision::Fp32 => unscaled(bytemuck::cast_slice(block.values())),
        Precision::Fp16 => {
            let largest = math::max(block.values(), f32::abs);
            if f16::from_f32(largest).is_infinite() {
                return Err(largest);
            }
            let mut halves = vec![f16::ZERO; block.values().len()];
            halves.convert_from_f32_slice(block.values());
            unscaled(bytemuck::cast_slice(&halves))
        }
        Precision::Int8 => int8::encode(block),
        Precision::Int4 => int4::encode(block),
    })
}

/// The lengths of [`Encoded::data`] and [`Encoded::scales`].
pub fn encoded_bytes(rows: usize, columns: usize, precision: Precision) -> (u64, u64) {
    let (rows, count) = (rows as u64, (rows * columns) as u64);
    match precision {
        Precision::Fp32 => (4 * count, 0),
        Precision::Fp16 => (2 * count, 0),
        Precision::Int8 => (count, 4 * rows),
        Precision::Int4 => (count / 2, 2 * count / GROUP as u64),
    }
}
