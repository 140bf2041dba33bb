//! GGUF's four bits: blocks of an fp16 scale of either sign and 32 levels from -8 to 7.

use half::f16;

use super::{Encoded, GROUP, int4, q8_0};
use crate::math::{self, Matrix, vectorized};

pub const BLOCK_BYTES: usize = 2 + GROUP / 2;

/// As [`int4::search_scale`], with the sign that gives the extra level to the side that reaches further.
#[inline(always)]
pub fn search_scale(group: &[f32; GROUP], importance: &[f32; GROUP]) -> f32 {
    let sign = if math::max(group, |x| x) > math::max(group, |x| -x) { -1.0 } else { 1.0 };
    sign * int4::search_among(&group.map(|weight| sign * weight), importance, q8_0::storable)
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

/// The first 16 columns go in the low halves of the bytes, and the others in the high halves.
#[inline(always)]
pub fn push_group(encoded: &mut Encoded, group: &[f32; GROUP], scale: f32) {
    let nibbles = int4::nibbles(group, scale);
    let (low, high) = nibbles.split_at(GROUP / 2);
    encoded.data.extend(f16::from_f32_const(scale).to_le_bytes());
    encoded.data.extend(low.iter().zip(high).map(|(low, high)| low | high << 4));
}
