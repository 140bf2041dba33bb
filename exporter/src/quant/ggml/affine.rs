//! Levels that count up from a minimum, which each 32 columns have besides their scale.

use std::array;

use super::parts::{SUPER_BLOCK, push_five_bits, push_half, push_nibbles, signed, storable};
use crate::math::{self, LANES};
use crate::quant::encoded::Encoded;
use crate::quant::grouped::{GROUP, Grouped, Scale, Search, codes};

const GROUPS: usize = SUPER_BLOCK / GROUP;
/// A scale or a minimum in a block of 256 has six bits.
const LARGEST_MULTIPLE: f32 = 63.0;

/// How many steps to cut off either end of a group's range. Every pair is tried.
const CLIPS: [f32; 4] = [-0.2, 0.1, 0.4, 0.75];
/// Moves of a scale's multiple and of its minimum's. A larger scale needs a lower minimum to keep its middle.
const MOVES: [[f32; LANES]; 2] =
    [[0.0, 0.0, 0.0, 1.0, 1.0, -1.0, -1.0, 1.0], [0.0, 1.0, -1.0, 0.0, 1.0, 0.0, -1.0, 2.0]];

/// Blocks of 32, with both numbers in fp16.
pub struct Q5_1;

impl Grouped for Q5_1 {
    #[inline(always)]
    fn group(&self) -> usize {
        GROUP
    }

    #[inline(always)]
    fn level(&self, steps: f32) -> f32 {
        math::round(steps.clamp(0.0, 31.0))
    }

    #[inline(always)]
    fn search_block(&self, block: &[f32], importance: &[f32], scales: &mut [Scale]) {
        let Scale { step, offset, units } = fit(self, block, importance, f32::MAX);
        scales[0] = Scale { step: storable(step), offset: signed(offset), units };
    }

    #[inline(always)]
    fn push_block(&self, Encoded { data, .. }: &mut Encoded, block: &[f32], scales: &[Scale]) {
        push_half(data, scales[0].step);
        push_half(data, scales[0].offset);
        push_five_bits(data, codes(self, block, scales[0], 0));
    }
}

/// Blocks of 256, whose scales are multiples of one fp16, and whose minimums are negative multiples of another.
pub struct SuperBlocks<const BITS: u8>;

pub const Q4K: SuperBlocks<4> = SuperBlocks;
pub const Q5K: SuperBlocks<5> = SuperBlocks;

impl<const BITS: u8> Grouped for SuperBlocks<BITS> {
    #[inline(always)]
    fn group(&self) -> usize {
        GROUP
    }

    #[inline(always)]
    fn block(&self) -> usize {
        SUPER_BLOCK
    }

    #[inline(always)]
    fn level(&self, steps: f32) -> f32 {
        math::round(steps.clamp(0.0, f32::from((1u8 << BITS) - 1)))
    }

    #[inline(always)]
    fn search_block(&self, block: &[f32], importance: &[f32], scales: &mut [Scale]) {
        let groups = || block.as_chunks::<GROUP>().0.iter().zip(importance.as_chunks::<GROUP>().0);
        for (scale, (group, importance)) in scales.iter_mut().zip(groups()) {
            *scale = fit(self, group, importance, 0.0);
        }
        let unit = |part: fn(&Scale) -> f32| storable(scales.iter().map(part).fold(0.0, f32::max) / LARGEST_MULTIPLE);
        let units = [unit(|scale| scale.step), unit(|scale| -scale.offset)];
        for (scale, (group, importance)) in scales.iter_mut().zip(groups()) {
            let near = |wanted: f32, part: usize, least: f32| {
                let multiple = math::round((wanted / units[part]).clamp(least, LARGEST_MULTIPLE));
                MOVES[part].map(|by| (multiple + by).clamp(least, LARGEST_MULTIPLE) * units[part])
            };
            let (steps, offsets) = (near(scale.step, 0, 1.0), near(-scale.offset, 1, 0.0).map(|depth| -depth));
            let mut search = Search::new(self, group, importance, Scale { step: steps[0], offset: offsets[0], units });
            search.consider(steps, offsets);
            *scale = search.best;
        }
    }

    #[inline(always)]
    fn push_block(&self, Encoded { data, .. }: &mut Encoded, block: &[f32], scales: &[Scale]) {
        let units = scales[0].units;
        let (mut levels, mut multiples) = ([[0; GROUP]; GROUPS], [[0; GROUPS]; 2]);
        for (index, (group, scale)) in block.as_chunks::<GROUP>().0.iter().zip(scales).enumerate() {
            levels[index] = codes(self, group, *scale, 0);
            multiples[0][index] = math::round_to_byte(scale.step / units[0]);
            multiples[1][index] = math::round_to_byte(-scale.offset / units[1]);
        }
        units.into_iter().for_each(|unit| push_half(data, unit));
        // The first four groups' multiples have a byte each, with the top two bits of the last four's above them.
        for part in multiples {
            data.extend((0..4).map(|index| part[index] | part[index + 4] >> 4 << 6));
        }
        data.extend((4..GROUPS).map(|index| multiples[0][index] & 15 | multiples[1][index] << 4));
        if BITS == 5 {
            data.extend((0..GROUP).map(|column| (0..GROUPS).map(|at| levels[at][column] >> 4 << at).sum::<u8>()));
        }
        for pair in levels.as_flattened().as_chunks::<{ 2 * GROUP }>().0 {
            push_nibbles(data, pair);
        }
    }
}

/// The best step and offset of any size. Each way to clip the group gives levels, and least squares fits both to those.
#[inline(always)]
fn fit(format: &impl Grouped, group: &[f32], importance: &[f32], highest_offset: f32) -> Scale {
    let (low, top) = ((-math::max(group, |x| -x)).min(highest_offset), format.level(f32::MAX));
    let range = (math::max(group, |x| x) - low).max(1e-20);
    // From the lowest weight, in ranges, and with a total importance of 1, so that no sum overflows or cancels.
    let (inverse, share) = (range.recip(), math::sum(&importance[..GROUP], |it| it).recip());
    let (xs, shares): ([f32; GROUP], [f32; GROUP]) =
        (array::from_fn(|at| (group[at] - low) * inverse), array::from_fn(|at| importance[at] * share));
    let mean = math::dot(&xs, &shares);
    let mut best = (0.0, top.recip(), 0.0);
    for pair in CLIPS.as_chunks::<2>().0 {
        let below: [f32; LANES] = array::from_fn(|lane| pair[lane / CLIPS.len()]);
        let spans: [f32; LANES] = array::from_fn(|lane| top + below[lane] + CLIPS[lane % CLIPS.len()]);
        let [mut sums, mut squares, mut products] = [[0.0; LANES]; 3];
        for (x, share) in xs.iter().zip(shares) {
            for lane in 0..LANES {
                let level = format.level(x * spans[lane] - below[lane]) - 0.5 * top;
                sums[lane] += share * level;
                squares[lane] += share * level * level;
                products[lane] += share * level * (x - mean);
            }
        }
        for lane in 0..LANES {
            let variance = squares[lane] - sums[lane] * sums[lane];
            let step = products[lane] / variance;
            // The more of the weights' variance the levels explain, the less is error.
            if variance > 0.01 && step * products[lane] > best.0 {
                best = (step * products[lane], step, mean - step * (sums[lane] + 0.5 * top));
            }
        }
    }
    Scale { offset: low + best.2 * range, ..Scale::of(best.1 * range) }
}
