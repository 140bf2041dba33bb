//! What GGUF's types share: scales in fp16, the packing of levels, and what llama.cpp does to a layer's input.

use half::f16;
use modelcut_manifests::Precision;

use crate::math::{self, Matrix};
use crate::quant::grouped::GROUP;

/// The block of the types whose names end in `_k`.
pub const SUPER_BLOCK: usize = 256;

/// fp16's smallest step, and the smallest number in which it has all its bits.
const SUBNORMAL_STEP: f32 = 1.0 / (1 << 24) as f32;
const SMALLEST_NORMAL: f32 = 1.0 / (1 << 14) as f32;

/// The nearest fp16 above zero, in a form that vectorizes.
#[inline(always)]
pub fn storable(scale: f32) -> f32 {
    let scale = scale.clamp(SUBNORMAL_STEP, f16::MAX.to_f32_const());
    if scale < SMALLEST_NORMAL {
        math::round(scale / SUBNORMAL_STEP) * SUBNORMAL_STEP
    } else {
        f32::from_bits((scale.to_bits() + 0x1000) & !0x1fff)
    }
}

/// The same with the sign kept.
#[inline(always)]
pub fn signed(scale: f32) -> f32 {
    storable(scale.abs()).copysign(scale)
}

#[inline(always)]
pub fn push_half(data: &mut Vec<u8>, scale: f32) {
    data.extend(f16::from_f32_const(scale).to_le_bytes());
}

/// The low four bits of each: the first half of the `codes` in the low halves of the bytes, and the others in the high.
#[inline(always)]
pub fn push_nibbles(data: &mut Vec<u8>, codes: &[u8]) {
    let (low, high) = codes.split_at(codes.len() / 2);
    data.extend(low.iter().zip(high).map(|(low, high)| low & 15 | high << 4));
}

/// A word of the fifth bits, and then the other four.
#[inline(always)]
pub fn push_five_bits(data: &mut Vec<u8>, codes: [u8; GROUP]) {
    data.extend((0..GROUP).map(|column| u32::from(codes[column] >> 4) << column).sum::<u32>().to_le_bytes());
    push_nibbles(data, &codes);
}

/// The weight that lies furthest from zero.
#[inline(always)]
pub fn extreme(group: &[f32]) -> f32 {
    let (above, below) = (math::max(group, |x| x), math::max(group, |x| -x));
    if above > below { above } else { -below }
}

/// Rounds a layer's input to 8 bits, in blocks as long as those of its `weights`: `q8_k`, or `q8_0` and `q8_1`.
pub fn round_activations(activations: &mut Matrix, weights: Precision) {
    let is_long = matches!(weights, Precision::Q6K | Precision::Q5K | Precision::Q4K);
    activations.update_rows(|_, row| {
        for block in row.chunks_mut(if is_long { SUPER_BLOCK } else { GROUP }) {
            let step = math::max(block, f32::abs) / 127.0;
            let step = if is_long { step.max(f32::MIN_POSITIVE) } else { storable(step) };
            let inverse = 1.0 / step;
            block.iter_mut().for_each(|x| *x = math::round(*x * inverse) * step);
        }
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_storable_scale_is_an_fp16_above_zero_and_as_near_as_any() {
        for scale in (0..400).map(|step| 1.1f32.powi(step - 250)) {
            let (ours, nearest) = (storable(scale), f16::from_f32(scale).clamp(f16::from_bits(1), f16::MAX).to_f32());
            assert_eq!(f16::from_f32(ours).to_f32(), ours);
            assert_eq!((ours - scale).abs(), (nearest - scale).abs(), "{scale}");
        }
    }
}
