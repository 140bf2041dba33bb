//! GGUF's four bits: blocks of an fp16 scale of either sign and 32 levels.

use half::f16;

use super::grouped::{GROUP, Grouped, nibbles, search_among};
use super::{Encoded, q8_0};
use crate::math;

pub const BLOCK_BYTES: usize = 2 + GROUP / 2;

pub struct Q4_0;

impl Grouped for Q4_0 {
    #[inline(always)]
    fn group(&self) -> usize {
        GROUP
    }

    /// With the sign that gives the extra level to the side that reaches further.
    #[inline(always)]
    fn search_scale(&self, group: &[f32], importance: &[f32]) -> f32 {
        let sign = if math::max(group, |x| x) > math::max(group, |x| -x) { -1.0 } else { 1.0 };
        let turned: [f32; GROUP] = std::array::from_fn(|column| sign * group[column]);
        sign * search_among(&turned, importance, q8_0::storable)
    }

    /// The first 16 columns go in the low halves of the bytes, and the others in the high halves.
    #[inline(always)]
    fn push_group(&self, encoded: &mut Encoded, group: &[f32], scale: f32) {
        let nibbles = nibbles(group, scale);
        let (low, high) = nibbles.split_at(GROUP / 2);
        encoded.data.extend(f16::from_f32_const(scale).to_le_bytes());
        encoded.data.extend(low.iter().zip(high).map(|(low, high)| low | high << 4));
    }
}
