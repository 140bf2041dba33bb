//! What the formats of few bits share: a searched scale for each group of a row's columns.

use super::Encoded;
use crate::math::{self, LANES, Matrix, vectorized};

/// The smallest group, which divides all others.
pub const GROUP: usize = 32;

/// Scales to try, as fractions of the one that just spans a group. Clipping its extremes often pays.
const CANDIDATES: [f32; 16] =
    [1.09, 1.06, 1.03, 1.0, 0.98, 0.96, 0.94, 0.92, 0.90, 0.88, 0.86, 0.83, 0.80, 0.76, 0.71, 0.65];

/// Which scales a format can hold, and how it lays a row out.
pub trait Grouped: Sync {
    /// How many columns share a scale. A row's last group may have fewer.
    fn group(&self) -> usize;

    /// The scale with the least squared error, where each column's error counts as `importance` says.
    fn search_scale(&self, group: &[f32], importance: &[f32]) -> f32;

    fn push_group(&self, encoded: &mut Encoded, group: &[f32], scale: f32);

    /// Rounds each weight by itself.
    fn encode(&self, block: &Matrix) -> Encoded {
        self.encode_with(block, |_| None)
    }

    /// The same, where some groups have a `known` scale.
    fn encode_with(&self, block: &Matrix, known: impl Fn(&[f32]) -> Option<f32>) -> Encoded {
        let (mut encoded, alike) = (Encoded::default(), vec![1.0; self.group()]);
        vectorized!({
            for row in block.iter_rows() {
                for group in row.chunks(self.group()) {
                    let scale = if let Some(scale) = known(group) { scale } else { self.search_scale(group, &alike) };
                    self.push_group(&mut encoded, group, scale);
                }
            }
        });
        encoded
    }
}

#[inline(always)]
pub fn level(steps: f32) -> f32 {
    math::round(steps.clamp(-8.0, 7.0))
}

/// The best of the positive scales that `storable` gives, for levels from -8 to 7.
#[inline(always)]
pub fn search_among(group: &[f32], importance: &[f32], storable: impl Fn(f32) -> f32) -> f32 {
    let spanning = math::max(group, |x| if x < 0.0 { x * (-1.0 / 8.0) } else { x * (1.0 / 7.0) });
    // The extremes of a longer group lie further out, so its candidates spread further.
    let spreads = group.len().div_ceil(GROUP).ilog2().div_ceil(2);
    let mut best = (f32::INFINITY, storable(spanning));
    // One candidate to a lane, so that no sum crosses lanes.
    for fractions in CANDIDATES.as_chunks::<LANES>().0 {
        let mut scales = fractions.map(|fraction| spanning * fraction);
        (0..spreads).for_each(|_| scales.iter_mut().zip(fractions).for_each(|(scale, fraction)| *scale *= fraction));
        let scales = scales.map(&storable);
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

/// Each level with 8 added. The columns past the end of `run` are zeros.
#[inline(always)]
pub fn nibbles(run: &[f32], scale: f32) -> [u8; GROUP] {
    let (mut nibbles, inverse) = ([8; GROUP], 1.0 / scale);
    nibbles
        .iter_mut()
        .zip(run)
        .for_each(|(nibble, weight)| *nibble = math::round_to_byte(level(weight * inverse) + 8.0));
    nibbles
}
