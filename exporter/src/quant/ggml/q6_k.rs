//! Blocks of 256 levels from -32 to 31, in groups of 16 whose scales are multiples of one fp16.

use std::array;

use super::parts::{SUPER_BLOCK, extreme, push_half, push_nibbles, storable};
use crate::math::{self, LANES};
use crate::quant::encoded::Encoded;
use crate::quant::grouped::{Grouped, Scale, Search, codes};

const RUN: usize = 16;
const RUNS: usize = SUPER_BLOCK / RUN;

/// Scales to try, as multiples of the one that just spans a group. A coarser grid may happen to lie nearer its weights.
const CANDIDATES: [f32; LANES] = [0.985, 1.0, 1.015, 1.03, 1.045, 1.06, 1.08, 1.1];

pub struct Q6K;

impl Grouped for Q6K {
    #[inline(always)]
    fn group(&self) -> usize {
        RUN
    }

    #[inline(always)]
    fn block(&self) -> usize {
        SUPER_BLOCK
    }

    #[inline(always)]
    fn level(&self, steps: f32) -> f32 {
        math::round(steps.clamp(-32.0, 31.0))
    }

    #[inline(always)]
    fn search_block(&self, block: &[f32], importance: &[f32], scales: &mut [Scale]) {
        let (runs, importance) = (block.as_chunks::<RUN>().0, importance.as_chunks::<RUN>().0);
        let spanning: [f32; RUNS] = array::from_fn(|index| extreme(&runs[index]) / -32.0);
        let unit = storable(math::max(&spanning, f32::abs) * CANDIDATES[LANES - 1] / 127.0);
        for (index, spanning) in spanning.into_iter().enumerate() {
            let multiple = |factor: f32| math::round((spanning.abs() * factor / unit).clamp(1.0, 127.0));
            let step = |factor| (multiple(factor) * unit).copysign(spanning);
            let fallback = Scale { step: step(1.0), offset: 0.0, units: [unit, 0.0] };
            let mut search = Search::new(self, &runs[index], &importance[index], fallback);
            search.consider_each(&CANDIDATES, step);
            scales[index] = search.best;
        }
    }

    /// Each half of the block is four quarters. They pair up for their low four bits, and share a byte for the others.
    #[inline(always)]
    fn push_block(&self, Encoded { data, .. }: &mut Encoded, block: &[f32], scales: &[Scale]) {
        let (mut levels, unit) = ([[0; RUN]; RUNS], scales[0].units[0]);
        for (index, run) in block.as_chunks::<RUN>().0.iter().enumerate() {
            levels[index] = codes(self, run, scales[index], 32);
        }
        let halves = levels.as_flattened().as_chunks::<128>().0;
        for half in halves {
            push_nibbles(data, half);
        }
        for half in halves {
            data.extend((0..32).map(|column| (0..4).map(|q| half[column + 32 * q] >> 4 << (2 * q)).sum::<u8>()));
        }
        data.extend(scales.iter().map(|scale| math::round_to_byte(scale.step / unit)));
        push_half(data, unit);
    }
}
