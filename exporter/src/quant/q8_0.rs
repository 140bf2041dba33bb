//! GGUF's eight bits: blocks of an fp16 scale and 32 symmetric levels.

use half::f16;

use super::{Encoded, GROUP};
use crate::math::{self, Matrix, vectorized};

pub const BLOCK_BYTES: usize = 2 + GROUP;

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

pub fn encode(block: &Matrix) -> Encoded {
    encode_with(block, |_| None)
}

/// Some groups may have a `known` scale.
pub fn encode_with(block: &Matrix, known: impl Fn(&[f32]) -> Option<f32>) -> Encoded {
    let groups = block.values().as_chunks::<GROUP>().0;
    let mut data = vec![0; groups.len() * BLOCK_BYTES];
    vectorized!({
        for (group, bytes) in groups.iter().zip(data.as_chunks_mut::<BLOCK_BYTES>().0) {
            let scale = storable(known(group).unwrap_or(math::max(group, f32::abs) / 127.0));
            let (inverse, (head, levels)) = (1.0 / scale, bytes.split_at_mut(2));
            head.copy_from_slice(&f16::from_f32_const(scale).to_le_bytes());
            for (level, weight) in levels.iter_mut().zip(group) {
                *level = math::round_to_byte((weight * inverse).clamp(-127.0, 127.0));
            }
        }
    });
    Encoded { data, scales: Vec::new() }
}

/// Rounds each 32 columns by themselves, as llama.cpp does to the input of a quantized layer.
pub fn round_activations(activations: &mut Matrix) {
    activations.update_rows(|_, row| {
        for group in row.chunks_mut(GROUP) {
            let step = storable(math::max(group, f32::abs) / 127.0);
            let inverse = 1.0 / step;
            group.iter_mut().for_each(|x| *x = math::round(*x * inverse) * step);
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
