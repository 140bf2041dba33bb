//! What a value held over the samples, and the range in which 8 bits serve it best.

use crate::ir::eval::apply;
use crate::ir::{Array, DType, Data, Op};
use crate::math::{Matrix, vectorized};

/// A float's bin is its sign, its exponent and four bits more, so a histogram needs no range beforehand.
const BIN_SHIFT: u32 = 19;
/// How much more a clipped value counts than its error says. Rare, large ones are often what a network looks for.
const CLIPPING_WEIGHT: f32 = 4.0;
/// The ends that are tried shrink by this factor, so many times.
const SHRINKING: (f32, i32) = (0.9, 50);

#[derive(Clone)]
pub struct Statistics {
    /// By channel, which is the last dimension.
    pub lows: Vec<f32>,
    pub highs: Vec<f32>,
    sums: Vec<f32>,
    rows: usize,
    counts: Vec<u32>,
}

impl Statistics {
    pub fn of(x: &Matrix) -> Self {
        let zeros = || vec![0.0f32; x.columns()];
        let mut this = Self {
            lows: zeros(),
            highs: zeros(),
            sums: zeros(),
            rows: x.rows(),
            counts: vec![0; 1 << (32 - BIN_SHIFT)],
        };
        vectorized!(for row in x.iter_rows() {
            for (((low, high), sum), &x) in this.lows.iter_mut().zip(&mut this.highs).zip(&mut this.sums).zip(row) {
                (*low, *high, *sum) = (if x < *low { x } else { *low }, if x > *high { x } else { *high }, *sum + x);
            }
        });
        x.values().iter().for_each(|x| this.counts[(x.to_bits() >> BIN_SHIFT) as usize] += 1);
        this
    }

    pub fn add(&mut self, other: &Self) {
        self.lows.iter_mut().zip(&other.lows).for_each(|(a, b)| *a = a.min(*b));
        self.highs.iter_mut().zip(&other.highs).for_each(|(a, b)| *a = a.max(*b));
        self.sums.iter_mut().zip(&other.sums).for_each(|(a, b)| *a += b);
        self.counts.iter_mut().zip(&other.counts).for_each(|(a, b)| *a = a.saturating_add(*b));
        self.rows += other.rows;
    }

    pub fn mean(&self, channel: usize) -> f32 {
        Some(self.sums[channel] / self.rows as f32).filter(|mean| mean.is_finite()).unwrap_or(0.0)
    }

    /// Of all channels, with zero between them.
    pub fn extremes(&self) -> [f32; 2] {
        [self.lows.iter().copied().fold(0.0, f32::min), self.highs.iter().copied().fold(0.0, f32::max)]
    }

    /// The one with the least squared error in what the function `then` makes of the value.
    /// So none of it is spent where an activation is flat. `None` if the value is not always finite.
    pub fn range(&self, then: Option<&Op>) -> Option<[f32; 2]> {
        let [low, high] = self.extremes();
        if !(high - low + self.sums.iter().sum::<f32>()).is_finite() {
            return None;
        }
        let (floor, ceiling) = if let Some(&Op::Clamp { low, high }) = then { (low, high) } else { (low, high) };
        let function = |values: Vec<f32>| {
            let Some(op) = then else { return Some(values) };
            let x = Data::Floats(Array::new(&[values.len()], values));
            Some(apply(op, &[&x], &DType::F32.of([x.len()]), &|_| 0)?.floats()?.values.clone())
        };
        let centre = |bin: usize| f32::from_bits((2 * bin as u32 + 1) << (BIN_SHIFT - 1)).clamp(low, high);
        let filled = self.counts.iter().enumerate().filter(|it| *it.1 > 0);
        let (xs, counts): (Vec<f32>, Vec<f32>) = filled.map(|(bin, &count)| (centre(bin), count as f32)).unzip();

        // Rounding adds an error of a twelfth of the squared step, which the function's slope passes on.
        let nudge = ((high - low) / 1024.0).max(1e-20);
        let (ys, nudged) = (function(xs.clone())?, function(xs.iter().map(|x| x + nudge).collect())?);
        let gain: f32 = (0..xs.len()).map(|at| counts[at] * ((nudged[at] - ys[at]) / nudge).powi(2)).sum();
        let clipping = |extreme: f32, side: f32| {
            let ends = Vec::from_iter((0..SHRINKING.1).map(|times| extreme * SHRINKING.0.powi(times)).chain([0.0]));
            let error = |(&end, clipped): (&f32, f32)| {
                let beyond = (0..xs.len()).filter(|&at| (xs[at] - end) * side > 0.0);
                (end, CLIPPING_WEIGHT * beyond.map(|at| counts[at] * (ys[at] - clipped).powi(2)).sum::<f32>())
            };
            Some(Vec::from_iter(ends.iter().zip(function(ends.clone())?).map(error)))
        };
        let (lows, highs) = (clipping(low.max(floor).min(0.0), -1.0)?, clipping(high.min(ceiling).max(0.0), 1.0)?);
        let pairs = lows.iter().flat_map(|low| highs.iter().map(move |high| ([low.0, high.0], low.1 + high.1)));
        let total =
            |&([low, high], clipping): &([f32; 2], f32)| clipping + gain * ((high - low) / 255.0).powi(2) / 12.0;
        pairs.min_by(|a, b| total(a).total_cmp(&total(b))).map(|best| best.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::{TensorOp, Unary};

    #[test]
    fn a_range_leaves_out_what_the_next_function_ignores_and_a_lone_outlier() {
        let even = |count: i32| (0..count).map(move |at| at as f32 / count as f32 * 50.0 - 40.0);
        let wide = Statistics::of(&Matrix::new(1, even(10_000).collect()));
        assert!(matches!(wide.range(None), Some([-40.0, 9.9..=10.0])));
        let before = |op: Op| wide.range(Some(&op)).unwrap();
        assert_eq!(before(Op::Clamp { low: 0.0, high: 6.0 }), [0.0, 6.0]);
        assert!(matches!(before(TensorOp::Unary(Unary::Hardswish).into()), [-3.3..=-2.7, 9.9..=10.0]));

        let spiked = Statistics::of(&Matrix::new(1, even(4_000_000).map(f32::abs).chain([900.0]).collect()));
        assert!(matches!(spiked.range(None), Some([0.0, 40.0..500.0])));
        assert_eq!(Statistics::of(&Matrix::new(1, vec![1.0, f32::NEG_INFINITY])).range(None), None);
    }
}
