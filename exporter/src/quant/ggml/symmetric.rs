//! Blocks of 32 levels around zero, with an fp16 scale whose sign gives the extra level to the side that reaches further.

use super::parts::{extreme, push_five_bits, push_half, push_nibbles, signed, storable};
use crate::math;
use crate::quant::encoded::Encoded;
use crate::quant::grouped::{CANDIDATES, GROUP, Grouped, Scale, Search, codes, level};

/// Scales to try for finer levels, which gain less by clipping.
const FINE: [f32; 16] =
    [1.0, 0.99, 1.01, 0.98, 1.02, 0.97, 1.035, 0.96, 1.05, 0.95, 1.065, 0.935, 1.08, 0.92, 1.1, 0.9];

pub struct Q4_0;

impl Grouped for Q4_0 {
    #[inline(always)]
    fn group(&self) -> usize {
        GROUP
    }

    #[inline(always)]
    fn level(&self, steps: f32) -> f32 {
        level(steps)
    }

    #[inline(always)]
    fn search_block(&self, block: &[f32], importance: &[f32], scales: &mut [Scale]) {
        scales[0] = search(self, block, importance, &[(spanning(block, 8.0), &CANDIDATES)]);
    }

    #[inline(always)]
    fn push_block(&self, Encoded { data, .. }: &mut Encoded, block: &[f32], scales: &[Scale]) {
        push_half(data, scales[0].step);
        push_nibbles(data, &codes::<GROUP>(self, block, scales[0], 8));
    }
}

pub struct Q5_0;

impl Grouped for Q5_0 {
    #[inline(always)]
    fn group(&self) -> usize {
        GROUP
    }

    #[inline(always)]
    fn level(&self, steps: f32) -> f32 {
        math::round(steps.clamp(-16.0, 15.0))
    }

    #[inline(always)]
    fn search_block(&self, block: &[f32], importance: &[f32], scales: &mut [Scale]) {
        scales[0] = search(self, block, importance, &[(spanning(block, 16.0), &FINE)]);
    }

    #[inline(always)]
    fn push_block(&self, Encoded { data, .. }: &mut Encoded, block: &[f32], scales: &[Scale]) {
        push_half(data, scales[0].step);
        push_five_bits(data, codes(self, block, scales[0], 16));
    }
}

pub struct Q8_0;

impl Grouped for Q8_0 {
    #[inline(always)]
    fn group(&self) -> usize {
        GROUP
    }

    #[inline(always)]
    fn level(&self, steps: f32) -> f32 {
        math::round(steps.clamp(-127.0, 127.0))
    }

    /// Levels this fine are not worth a search.
    #[inline(always)]
    fn search_block(&self, block: &[f32], _: &[f32], scales: &mut [Scale]) {
        scales[0] = Scale::of(storable(math::max(&block[..GROUP], f32::abs) / 127.0));
    }

    #[inline(always)]
    fn push_block(&self, Encoded { data, .. }: &mut Encoded, block: &[f32], scales: &[Scale]) {
        push_half(data, scales[0].step);
        data.extend(codes::<GROUP>(self, &block[..GROUP], scales[0], 0));
    }
}

/// Its levels lie closer together near zero, as weights do.
pub struct Iq4Nl;

impl Iq4Nl {
    pub const LEVELS: [i16; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];

    /// The index of the nearest level and that level, for each half step from -128.
    const NEAREST: [(u8, f32); 512] = {
        let (mut nearest, mut half, mut index) = ([(0, 0.0); 512], 0, 0);
        while half < 512 {
            if index < 15 && half as i16 - 256 >= Self::LEVELS[index] + Self::LEVELS[index + 1] {
                index += 1;
            }
            nearest[half] = (index as u8, Self::LEVELS[index] as f32);
            half += 1;
        }
        nearest
    };

    #[inline(always)]
    fn look_up(steps: f32) -> (u8, f32) {
        // As in `math::round_to_byte`, the sum leaves a whole number in the low bits.
        Self::NEAREST[((2.0 * steps + 255.5).clamp(0.0, 511.0) + 8_388_608.0).to_bits() as usize % 512]
    }
}

impl Grouped for Iq4Nl {
    #[inline(always)]
    fn group(&self) -> usize {
        GROUP
    }

    #[inline(always)]
    fn level(&self, steps: f32) -> f32 {
        Self::look_up(steps).1
    }

    /// The two sides have different levels, so either may suit the extreme.
    #[inline(always)]
    fn search_block(&self, block: &[f32], importance: &[f32], scales: &mut [Scale]) {
        let extreme = extreme(block);
        scales[0] = search(self, block, importance, &[(extreme / -127.0, &FINE), (extreme / 113.0, &FINE)]);
    }

    #[inline(always)]
    fn push_block(&self, Encoded { data, .. }: &mut Encoded, block: &[f32], scales: &[Scale]) {
        let inverse = 1.0 / scales[0].step;
        push_half(data, scales[0].step);
        push_nibbles(data, &std::array::from_fn::<_, GROUP, _>(|column| Self::look_up(block[column] * inverse).0));
    }
}

/// The step that just spans a block, with `reach` levels on the side of its extreme and one fewer on the other.
#[inline(always)]
fn spanning(block: &[f32], reach: f32) -> f32 {
    let (above, below) = (math::max(block, |x| x), math::max(block, |x| -x));
    let step = (above.max(below) * reach.recip()).max(above.min(below) * (reach - 1.0).recip());
    if above > below { -step.abs() } else { step.abs() }
}

/// Among the fractions of each of some steps.
#[inline(always)]
fn search(format: &impl Grouped, block: &[f32], importance: &[f32], around: &[(f32, &[f32; 16])]) -> Scale {
    let mut search = Search::new(format, block, importance, Scale::of(signed(around[0].0)));
    for &(step, fractions) in around {
        search.consider_each(fractions, |fraction| signed(step * fraction));
    }
    search.best
}
