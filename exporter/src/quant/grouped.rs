//! What the formats of few bits share: levels, and a searched scale for each group of a row's columns.

use super::Encoded;
use crate::math::{self, LANES, Matrix, vectorized};

/// The usual group, of which every block is a multiple.
pub const GROUP: usize = 32;

/// Scales to try for four bits, as fractions of the one that just spans a group. Clipping its extremes often pays.
pub const CANDIDATES: [f32; 16] =
    [1.09, 1.06, 1.03, 1.0, 0.98, 0.96, 0.94, 0.92, 0.90, 0.88, 0.86, 0.83, 0.80, 0.76, 0.71, 0.65];

/// In a group, a level stands for `level * step + offset`.
#[derive(Clone, Copy, Default)]
pub struct Scale {
    pub step: f32,
    pub offset: f32,
    /// What the two are whole multiples of, in a format whose blocks have several groups.
    pub units: [f32; 2],
}

impl Scale {
    #[inline(always)]
    pub fn of(step: f32) -> Self {
        Self { step, ..Self::default() }
    }
}

/// Which levels and scales a format can hold, and how it lays a row out.
pub trait Grouped: Sync {
    /// How many columns share a scale. A row's last group may have fewer.
    fn group(&self) -> usize;

    /// How many columns have their scales chosen and stored together.
    #[inline(always)]
    fn block(&self) -> usize {
        self.group()
    }

    /// The level that is nearest to so many steps.
    fn level(&self, steps: f32) -> f32;

    /// Gives each group of a block the scale with the least squared error, where each column's counts as `importance` says.
    fn search_block(&self, block: &[f32], importance: &[f32], scales: &mut [Scale]);

    /// Rounds each weight to its nearest level.
    fn push_block(&self, encoded: &mut Encoded, block: &[f32], scales: &[Scale]);

    /// Fills in a scale for each of the row's groups.
    #[inline(always)]
    fn search_row(&self, row: &[f32], importance: &[f32], scales: &mut [Scale]) {
        let blocks = row.chunks(self.block()).zip(importance.chunks(self.block()));
        for ((block, importance), scales) in blocks.zip(scales.chunks_mut(self.block() / self.group())) {
            self.search_block(block, importance, scales);
        }
    }

    #[inline(always)]
    fn push_row(&self, encoded: &mut Encoded, row: &[f32], scales: &[Scale]) {
        for (block, scales) in row.chunks(self.block()).zip(scales.chunks(self.block() / self.group())) {
            self.push_block(encoded, block, scales);
        }
    }

    /// The value that a file would hold for `weight`.
    #[inline(always)]
    fn nearest(&self, weight: f32, Scale { step, offset, .. }: Scale) -> f32 {
        self.level((weight - offset) / step) * step + offset
    }

    /// Rounds each weight by itself.
    fn encode(&self, rows: &Matrix) -> Encoded {
        self.encode_with(rows, &|_| None)
    }

    /// The same, where some blocks have one `known` step.
    fn encode_with(&self, rows: &Matrix, known: &dyn Fn(&[f32]) -> Option<f32>) -> Encoded {
        let (mut encoded, alike) = (Encoded::default(), vec![1.0; self.block()]);
        let mut scales = vec![Scale::default(); self.block() / self.group()];
        vectorized!({
            for row in rows.iter_rows() {
                for block in row.chunks(self.block()) {
                    match known(block) {
                        Some(step) => scales.fill(Scale::of(step)),
                        None => self.search_block(block, &alike, &mut scales),
                    }
                    self.push_block(&mut encoded, block, &scales);
                }
            }
        });
        encoded
    }
}

/// The level from -8 to 7.
#[inline(always)]
pub fn level(steps: f32) -> f32 {
    math::round(steps.clamp(-8.0, 7.0))
}

/// The scale that has given one group the least error so far.
pub struct Search<'a, F> {
    format: &'a F,
    group: &'a [f32],
    importance: &'a [f32],
    error: f32,
    pub best: Scale,
}

impl<'a, F: Grouped> Search<'a, F> {
    /// `best` stays at the `fallback` if no error is finite.
    #[inline(always)]
    pub fn new(format: &'a F, group: &'a [f32], importance: &'a [f32], fallback: Scale) -> Self {
        Self { format, group, importance, error: f32::INFINITY, best: fallback }
    }

    /// One candidate to a lane, so that no sum crosses lanes.
    #[inline(always)]
    pub fn consider(&mut self, steps: [f32; LANES], offsets: [f32; LANES]) {
        let (inverses, mut errors) = (steps.map(|step| 1.0 / step), [0.0; LANES]);
        for (weight, importance) in self.group.iter().zip(self.importance) {
            for lane in 0..LANES {
                let weight = weight - offsets[lane];
                let miss = weight - self.format.level(weight * inverses[lane]) * steps[lane];
                errors[lane] += importance * miss * miss;
            }
        }
        for (lane, error) in errors.into_iter().enumerate() {
            if error < self.error {
                (self.error, self.best.step, self.best.offset) = (error, steps[lane], offsets[lane]);
            }
        }
    }

    /// Tries the `step` that each of the `fractions` gives, with no offset.
    #[inline(always)]
    pub fn consider_each(&mut self, fractions: &[f32], step: impl Fn(f32) -> f32) {
        for fractions in fractions.as_chunks::<LANES>().0 {
            self.consider(fractions.map(&step), [0.0; LANES]);
        }
    }
}

/// Each weight's level, with `bias` added. The columns past the end of `run` are zeros.
#[inline(always)]
pub fn codes<const N: usize>(format: &impl Grouped, run: &[f32], scale: Scale, bias: u8) -> [u8; N] {
    let (mut codes, inverse) = ([bias; N], 1.0 / scale.step);
    for (code, weight) in codes.iter_mut().zip(run) {
        *code = math::round_to_byte(format.level((weight - scale.offset) * inverse) + f32::from(bias));
    }
    codes
}
