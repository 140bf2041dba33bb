//! From floats to the bytes of each precision.

mod compensated;
mod four_bits;
mod int4;
mod int8;
mod plan;
mod q4_0;
mod q6_k;
mod q8_0;

use std::collections::BTreeMap;
use std::ops::Range;

use half::f16;
use half::slice::HalfFloatSliceExt;
use modelcut_manifests::Precision;

pub use compensated::Hessian;
pub use four_bits::GROUP;
pub use plan::Plan;

use self::four_bits::FourBits;
use crate::ir::{Model, Weight, WeightId};
use crate::math::{self, Matrix};

/// A model with every decision made.
pub struct Quantized {
    pub model: Model,
    pub plan: Plan,
    /// The matrices that calibration has rounded. The others are rounded as they are written.
    pub rounded: BTreeMap<WeightId, Encoded>,
}

/// Rows of a matrix as a file stores them. Blocks of rows concatenate. GGUF keeps its scales among the data.
#[derive(Clone, Default)]
pub struct Encoded {
    pub data: Vec<u8>,
    pub scales: Vec<u8>,
}

/// Reads some rows of a weight, and rounds each by itself.
pub fn encode_rows(weight: &Weight, precision: Precision, rows: Range<usize>) -> crate::error::Result<Encoded> {
    encode(&weight.read(rows)?, precision).map_err(|magnitude| {
        weight.error(
            &format!("holds a weight of {magnitude}, which would overflow in {precision}"),
            &format!("set the precision of `{}` to fp32 under `layers`", weight.name),
        )
    })
}

/// Rounds each weight by itself. The error is the magnitude of a weight too large for the precision.
fn encode(block: &Matrix, precision: Precision) -> Result<Encoded, f32> {
    let unscaled = |data: &[u8]| Encoded { data: data.to_vec(), scales: Vec::new() };
    // GGUF's scales are fp16 too.
    if matches!(precision, Precision::Fp16 | Precision::Q8_0 | Precision::Q6K | Precision::Q4_0) {
        let largest = math::vectorized(|| math::max(block.values(), f32::abs));
        if f16::from_f32(largest).is_infinite() {
            return Err(largest);
        }
    }
    Ok(match precision {
        Precision::Fp32 => unscaled(bytemuck::cast_slice(block.values())),
        Precision::Fp16 => {
            let mut halves = vec![f16::ZERO; block.values().len()];
            halves.convert_from_f32_slice(block.values());
            unscaled(bytemuck::cast_slice(&halves))
        }
        Precision::Int8 => int8::encode(block),
        Precision::Int4 => int4::Int4::encode(block),
        Precision::Q8_0 => q8_0::encode(block),
        Precision::Q6K => q6_k::encode(block),
        Precision::Q4_0 => q4_0::Q4_0::encode(block),
        Precision::Q5K | Precision::Q4K => unreachable!("no backend exports these"),
    })
}

/// Rounds a layer's input as the runtime does for weights of `precision`, which has four bits.
pub fn round_activations(activations: &mut Matrix, precision: Precision) {
    if precision == Precision::Q4_0 {
        q8_0::round_activations(activations)
    } else {
        int8::round_activations(activations)
    }
}

/// A row's length must be a multiple of this.
fn group_length(precision: Precision) -> usize {
    match precision {
        Precision::Fp32 | Precision::Fp16 | Precision::Int8 => 1,
        Precision::Q8_0 | Precision::Int4 | Precision::Q4_0 => GROUP,
        Precision::Q6K | Precision::Q5K | Precision::Q4K => q6_k::BLOCK,
    }
}

/// The lengths of [`Encoded::data`] and [`Encoded::scales`].
pub fn encoded_bytes(rows: usize, columns: usize, precision: Precision) -> (u64, u64) {
    let (rows, count) = (rows as u64, (rows * columns) as u64);
    match precision {
        Precision::Fp32 => (4 * count, 0),
        Precision::Fp16 => (2 * count, 0),
        Precision::Int8 => (count, 4 * rows),
        Precision::Int4 => (count / 2, 2 * count / GROUP as u64),
        Precision::Q8_0 => (count / GROUP as u64 * q8_0::BLOCK_BYTES as u64, 0),
        Precision::Q6K => (count / q6_k::BLOCK as u64 * q6_k::BLOCK_BYTES as u64, 0),
        Precision::Q4_0 => (count / GROUP as u64 * q4_0::BLOCK_BYTES as u64, 0),
        Precision::Q5K | Precision::Q4K => unreachable!("no backend exports these"),
    }
}
