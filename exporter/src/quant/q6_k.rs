//! GGUF's six bits: blocks of 256 levels from -32 to 31, in runs of 16 whose scales are multiples of one fp16.

use std::array;

use half::f16;

use super::{Encoded, q8_0};
use crate::math::{self, LANES, Matrix, vectorized};

pub const BLOCK: usize = 256;
pub const BLOCK_BYTES: usize = BLOCK / 2 + BLOCK / 4 + BLOCK / RUN + 2;
const RUN: usize = 16;

/// Scales to try, as multiples of the one that just spans a run. A coarser grid may happen to lie nearer its weights.
const CANDIDATES: [f32; LANES] = [0.985, 1.0, 1.015, 1.03, 1.045, 1.06, 1.08, 1.1];

pub fn encode(block: &Matrix) -> Encoded {
    let mut encoded = Encoded::default();
    vectorized!({
        for weights in block.values().as_chunks::<BLOCK>().0 {
            push_block(&mut encoded.data, weights.as_chunks::<RUN>().0);
        }
    });
    encoded
}

#[inline(always)]
fn push_block(data: &mut Vec<u8>, runs: &[[f32; RUN]]) {
    let spanning: [f32; BLOCK / RUN] = array::from_fn(|index| {
        let (above, below) = (math::max(&runs[index], |x| x), math::max(&runs[index], |x| -x));
        if above > below { above / -32.0 } else { below / 32.0 }
    });
    let unit = q8_0::storable(math::max(&spanning, f32::abs) * CANDIDATES[LANES - 1] / 127.0);
    let (mut multiples, mut levels) = ([0; BLOCK / RUN], [[0; RUN]; BLOCK / RUN]);
    for (index, run) in runs.iter().enumerate() {
        let multiple = search_multiple(run, spanning[index], unit);
        let inverse = 1.0 / (multiple * unit);
        multiples[index] = math::round_to_byte(multiple);
        levels[index] = run.map(|weight| math::round_to_byte(level(weight * inverse) + 32.0));
    }

    // Each half of the block is four quarters. They pair up for their low four bits, and share a byte for the others.
    let halves = levels.as_flattened().as_chunks::<128>().0;
    for half in halves {
        data.extend((0..64).map(|column| half[column] & 15 | half[column + 64] << 4));
    }
    for half in halves {
        data.extend((0..32).map(|column| (0..4).map(|q| half[column + 32 * q] >> 4 << (2 * q)).sum::<u8>()));
    }
    data.extend(multiples);
    data.extend(f16::from_f32_const(unit).to_le_bytes());
}

/// The multiple of `unit`, never zero, that gives a run the least squared error.
#[inline(always)]
fn search_multiple(run: &[f32; RUN], spanning: f32, unit: f32) -> f32 {
    let multiple = |factor: f32| math::round((spanning.abs() * factor / unit).clamp(1.0, 127.0)).copysign(spanning);
    let multiples = CANDIDATES.map(multiple);
    let scales = multiples.map(|multiple| multiple * unit);
    let (inverses, mut errors) = (scales.map(f32::recip), [0.0; LANES]);
    for weight in run {
        for lane in 0..LANES {
            errors[lane] += (weight - level(weight * inverses[lane]) * scales[lane]).powi(2);
        }
    }
    multiples[(1..LANES).fold(0, |best, lane| if errors[lane] < errors[best] { lane } else { best })]
}

#[inline(always)]
fn level(steps: f32) -> f32 {
    math::round(steps.clamp(-32.0, 31.0))
}
