//! What the two 4-bit formats share: levels from -8 to 7, and a searched scale for each group of columns.

use super::Encoded;
use crate::math::{self, LANES, Matrix, vectorized};

pub const GROUP: usize = 32;

/// Scales to try, as fractions of the one that just spans a group. Clipping its extremes often pays.
const CANDIDATES: [f32; 16] =
    [1.09, 1.06, 1.03, 1.0, 0.98, 0.96, 0.94, 0.92, 0.90, 0.88, 0.86, 0.83, 0.80, 0.76, 0.71, 0.65];

/// Which scales a format can hold, and how it lays a group out.
pub trait FourBits {
    /// The scale with the least squared error, where each column's error counts as `importance` says.
    fn search_scale(group: &[f32; GROUP], importance: &[f32; GROUP]) -> f32;

    fn push_group(encoded: &mut Encoded, group: &[f32; GROUP], scale: f32);

    /// Rounds each weight by itself.
    fn encode(block: &Matrix) -> Encoded {
        Self::encode_with(block, |_| None)
    }

    /// The same, where some groups have a `known` scale.
    fn encode_with(block: &Matrix, known: impl Fn(&[f32]) -> Option<f32>) -> Encoded {
        let mut encoded = Encoded::default();
        vectorized!({
            for group in block.values().as_chunks::<GROUP>().0 {
                let scale =
                    if let Some(scale) = known(group) { scale } else { Self::search_scale(group, &[1.0; GROUP]) };
                Self::push_group(&mut encoded, group, scale);
            }
        });
        encoded
    }
}

#[inline(always)]
pub fn level(steps: f32) -> f32 {
    math::round(steps.clamp(-8.0, 7.0))
}

/// The best of the positive scales that `storable` gives.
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

/// Each level with 8 added.
#[inline(always)]
pub fn nibbles(group: &[f32; GROUP], scale: f32) -> [u8; GROUP] {
    let inverse = 1.0 / scale;
    group.map(|weight| math::round_to_byte(level(weight * inverse) + 8.0))
}
