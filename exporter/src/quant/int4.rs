//! ExecuTorch's four bits: a positive bf16 scale for each group, kept apart from the levels.

use half::bf16;

use super::Encoded;
use super::four_bits::{FourBits, GROUP, nibbles, search_among};
use super::int8::SMALLEST_SCALE;

pub struct Int4;

impl FourBits for Int4 {
    #[inline(always)]
    fn search_scale(group: &[f32; GROUP], importance: &[f32; GROUP]) -> f32 {
        search_among(group, importance, storable)
    }

    /// Two levels to a byte, the even column in the low half.
    #[inline(always)]
    fn push_group(encoded: &mut Encoded, group: &[f32; GROUP], scale: f32) {
        encoded.data.extend(nibbles(group, scale).as_chunks::<2>().0.iter().map(|[even, odd]| even | odd << 4));
        encoded.scales.extend(bf16::from_f32(scale).to_le_bytes());
    }
}

/// The nearest scale that a file can hold.
#[inline(always)]
pub fn storable(scale: f32) -> f32 {
    f32::from_bits((scale.max(SMALLEST_SCALE).to_bits() + 0x8000) & 0xffff_0000)
}

#[cfg(test)]
/// Reads the bytes as the format describes them.
pub fn decode(encoded: &Encoded) -> Vec<f32> {
    let scales = encoded.scales.as_chunks::<2>().0.iter().map(|&bytes| bf16::from_le_bytes(bytes).to_f32());
    let groups = encoded.data.chunks(GROUP / 2).zip(scales);
    let nibbles = |byte: &u8| [byte & 15, byte >> 4];
    groups
        .flat_map(|(bytes, scale)| bytes.iter().flat_map(nibbles).map(move |n| (f32::from(n) - 8.0) * scale))
        .collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::math::Matrix;

    #[test]
    fn weights_on_the_grid_come_back_exactly() {
        let weights: Vec<f32> = (0..GROUP).map(|column| (column % 16) as f32 * 0.25 - 2.0).collect();
        let encoded = Int4::encode(&Matrix::new(GROUP, weights.clone()));
        assert_eq!(encoded.data[..2], [0x10, 0x32]);
        assert_eq!(decode(&encoded), weights);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn scales_are_positive_and_the_error_is_under_half_a_step(
            group in prop::array::uniform32(-1f32..1.0),
            size in prop::sample::select(vec![0.0, 1e-6, 1.0, 1e5]),
        ) {
            let group = group.map(|weight| weight * size);
            let encoded = Int4::encode(&Matrix::new(GROUP, group.to_vec()));
            prop_assert!(bf16::from_le_bytes([encoded.scales[0], encoded.scales[1]]).to_f32() > 0.0);
            let squares: f32 = decode(&encoded).iter().zip(group).map(|(a, b)| (a - b).powi(2)).sum();
            prop_assert!((squares / GROUP as f32).sqrt() <= size / 7.0 / 2.0);
        }
    }
}
