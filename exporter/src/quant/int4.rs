//! Four bits: levels -8 to 7, with a positive bf16 scale for each group of columns.

use half::bf16;

use super::Encoded;
use super::int8::SMALLEST_SCALE;
use crate::math::{self, LANES, Matrix, vectorized};

pub const GROUP: usize = 32;

/// Scales to try, as fractions of the one that just spans a group. Clipping its extremes often pays.
const CANDIDATES: [f32; 16] =
    [1.09, 1.06, 1.03, 1.0, 0.98, 0.96, 0.94, 0.92, 0.90, 0.88, 0.86, 0.83, 0.80, 0.76, 0.71, 0.65];

#[inline(always)]
pub fn level(steps: f32) -> f32 {
    math::round(steps.clamp(-8.0, 7.0))
}

/// The nearest scale that a file can hold.
#[inline(always)]
pub fn storable(scale: f32) -> f32 {
    f32::from_bits((scale.max(SMALLEST_SCALE).to_bits() + 0x8000) & 0xffff_0000)
}

/// The scale with the least squared error, where each column's error counts as `importance` says.
#[inline(always)]
pub fn search_scale(group: &[f32; GROUP], importance: &[f32; GROUP]) -> f32 {
    search_among(group, importance, storable)
}

/// The same among the positive scales that `storable` gives.
#[inline(always)]
pub fn search_among(group: &[f32; GROUP], importance: &[f32; GROUP], storable: impl Fn(f32) -> f32) -> f32 {
    let spanning = math::max(group, |x| if x < 0.0 { x * (-1.0 / 8.0) } else { x * (1.0 / 7.0) });
    let mut best = (f32::INFINITY, storable(spanning));
    // One candidate to a lane, so that no sum crosses lanes.
    for fractions in CANDIDATES.as_chunks::<LANES>().0 {
        let scales = fractions.map(|fraction| storable(spanning * fraction));
        let inverses = scales.map(|scale| 1.0 / scale);
        let mut errors = [0.0; LANES];
        for (weight, importance) in group.iter().zip(importance) {
            for lane in 0..LANES {
                let miss = weight - level(weight * inverses[lane]) * scales[lane];
                errors[lane] += importance * miss * miss;
            }
        }
        for (error, scale) in errors.into_iter().zip(scales) {
            if error < best.0 {
                best = (error, scale);
            }
        }
    }
    best.1
}

pub fn encode(block: &Matrix) -> Encoded {
    let mut encoded = Encoded::default();
    vectorized(
        #[inline(always)]
        || {
            for group in block.values().as_chunks::<GROUP>().0 {
                push_group(&mut encoded, group, search_scale(group, &[1.0; GROUP]));
            }
        },
    );
    encoded
}

/// Each level with 8 added.
#[inline(always)]
pub fn nibbles(group: &[f32; GROUP], scale: f32) -> [u8; GROUP] {
    let inverse = 1.0 / scale;
    group.map(|weight| math::round_to_byte(level(weight * inverse) + 8.0))
}

/// Two levels to a byte, the even column in the low half.
#[inline(always)]
pub fn push_group(encoded: &mut Encoded, group: &[f32; GROUP], scale: f32) {
    encoded.data.extend(nibbles(group, scale).as_chunks::<2>().0.iter().map(|[even, odd]| even | odd << 4));
    encoded.scales.extend(bf16::from_f32(scale).to_le_bytes());
}

#[cfg(test)]
pub mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Reads the bytes as the format describes them.
    pub fn decode(encoded: &Encoded) -> Vec<f32> {
        let scales = encoded.scales.as_chunks::<2>().0.iter().map(|&bytes| bf16::from_le_bytes(bytes).to_f32());
        let groups = encoded.data.chunks(GROUP / 2).zip(scales);
        let nibbles = |byte: &u8| [byte & 15, byte >> 4];
        groups
            .flat_map(|(bytes, scale)| bytes.iter().flat_map(nibbles).map(move |n| (f32::from(n) - 8.0) * scale))
            .collect()
    }

    #[test]
    fn weights_on_the_grid_come_back_exactly() {
        let weights: Vec<f32> = (0..GROUP).map(|column| (column % 16) as f32 * 0.25 - 2.0).collect();
        let encoded = encode(&Matrix::new(GROUP, weights.clone()));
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
            let encoded = encode(&Matrix::new(GROUP, group.to_vec()));
            prop_assert!(bf16::from_le_bytes([encoded.scales[0], encoded.scales[1]]).to_f32() > 0.0);
            let squares: f32 = decode(&encoded).iter().zip(group).map(|(a, b)| (a - b).powi(2)).sum();
            prop_assert!((squares / GROUP as f32).sqrt() <= size / 7.0 / 2.0);
        }
    }
}
