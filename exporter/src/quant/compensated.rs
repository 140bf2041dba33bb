//! Error-compensated 4-bit rounding: each column's error is passed on to those not yet rounded,
//! so that the layer's output moves as little as possible (the method of GPTQ).

use std::ops::Range;

use faer::linalg::solvers::{Llt, Solve};
use faer::{Mat, Side};
use modelcut_manifests::Precision;
use rayon::prelude::*;

use super::Encoded;
use super::four_bits::{FourBits, GROUP, level};
use super::int4::Int4;
use super::q4_0::Q4_0;
use crate::math::{Matrix, add_scaled, multiply_into, vectorized};

/// Rows that are rounded together, one to a vector lane.
const ROWS_AT_ONCE: usize = 96;
/// Columns whose errors are passed on one by one; errors from outside the run come by a matrix product.
const RUN: usize = 48;

/// How an error in a layer's weights shows in its output: the second moments of its input.
pub struct Hessian {
    /// Columns by rising energy. Rounding goes from the last, so the weightiest column has the most help.
    order: Vec<usize>,
    /// Of the moments, in that order.
    factor: Llt<f32>,
    /// The factor's columns as rows, each divided by its diagonal element.
    feedback: Matrix,
    /// By original column: what an error there costs once the other columns have made up for it.
    importance: Vec<f32>,
}

impl Hessian {
    /// From inputs with a row for each token. `None` if they are not finite.
    ///
    /// `extra_damping` is for inputs that only resemble real ones: so many times the energy of a loud column is granted to all.
    pub fn of(inputs: &Matrix, extra_damping: f32) -> Option<Self> {
        let moments = inputs.lower_gram();
        let width = inputs.columns();
        let energy = |column: usize| moments.row(column)[column];
        let mut order: Vec<usize> = (0..width).collect();
        order.sort_by(|&a, &b| energy(a).total_cmp(&energy(b)));

        // Damping distrusts what few tokens have shown, so it grows as they become scarce.
        // It follows the median: one loud channel would make the mean drown all the others.
        let damping = 0.25 * width as f32 / inputs.rows() as f32 + 0.001;
        let typical = energy(order[width / 2]).max(energy(order[width - 1]) * 1e-6).max(1e-12);
        let granted = extra_damping * energy(order[width * 9 / 10]);
        let damped = Mat::from_fn(width, width, |i, j| {
            let (a, b) = (order[i].max(order[j]), order[i].min(order[j]));
            moments.row(a)[b] + if i == j { damping * typical + granted + 1e-3 * energy(a) } else { 0.0 }
        });
        let factor = damped.llt(Side::Lower).ok()?;

        let lower = factor.L();
        let feedback = Matrix::from_fn(width, width, |j, i| if i > j { lower[(i, j)] / lower[(j, j)] } else { 0.0 });
        let mut importance = vec![0.0; width];
        order.iter().enumerate().for_each(|(rank, &column)| importance[column] = lower[(rank, rank)].powi(2));
        Some(Self { order, factor, feedback, importance })
    }

    /// The least-squares change of weights, given each output's error times each input, summed over tokens.
    pub fn solve(&self, mut correlations: Matrix) -> Matrix {
        let width = self.order.len();
        correlations.values_mut().par_chunks_mut(ROWS_AT_ONCE * width).for_each(|rows| {
            let mut ranked = Mat::from_fn(width, rows.len() / width, |rank, row| rows[row * width + self.order[rank]]);
            self.factor.solve_in_place(&mut ranked);
            for (index, row) in rows.chunks_exact_mut(width).enumerate() {
                self.order.iter().enumerate().for_each(|(rank, &column)| row[column] = ranked[(rank, index)]);
            }
        });
        correlations
    }

    /// Replaces `weights` with their rounded values, and returns those as bytes of a 4-bit `precision`.
    pub fn round(&self, weights: &mut Matrix, precision: Precision) -> Encoded {
        let pieces = weights.values_mut().par_chunks_mut(ROWS_AT_ONCE * self.order.len());
        let pieces: Vec<Encoded> = pieces
            .map(|rows| {
                vectorized!(match precision {
                    Precision::Q4_0 => self.round_rows::<Q4_0>(rows),
                    _ => self.round_rows::<Int4>(rows),
                })
            })
            .collect();
        Encoded {
            data: pieces.iter().flat_map(|piece| &piece.data).copied().collect(),
            scales: pieces.iter().flat_map(|piece| &piece.scales).copied().collect(),
        }
    }

    #[inline(always)]
    fn round_rows<Format: FourBits>(&self, rows: &mut [f32]) -> Encoded {
        let width = self.order.len();
        let (height, groups) = (rows.len() / width, width / GROUP);
        let importance = self.importance.as_chunks::<GROUP>().0;
        let mut scales = Vec::with_capacity(height * groups);
        for (group, importance) in rows.as_chunks::<GROUP>().0.iter().zip(importance.iter().cycle()) {
            scales.push(Format::search_scale(group, importance));
        }

        // Transposed and ranked: row `rank` holds that column's error in each row of weights.
        let mut errors = Matrix::zeros(width, height);
        let mut owed = Matrix::zeros(RUN, height);
        for start in (0..width).step_by(RUN).rev() {
            let Range { start, end } = start..width.min(start + RUN);
            let feedback = self.feedback.view().get(start..end, end..);
            multiply_into(owed.view_mut().get_mut(..end - start, ..), feedback, errors.view().get(end.., ..));
            for rank in (start..end).rev() {
                let owed = owed.row_mut(rank - start);
                for done in rank + 1..end {
                    add_scaled(owed, self.feedback.row(rank)[done], errors.row(done));
                }
                let column = self.order[rank];
                for (row, (error, owed)) in errors.row_mut(rank).iter_mut().zip(owed).enumerate() {
                    let (weight, scale) = (&mut rows[row * width + column], scales[row * groups + column / GROUP]);
                    let rounded = level((*weight + *owed) / scale) * scale;
                    (*error, *weight) = (*weight - rounded, rounded);
                }
            }
        }

        let mut encoded = Encoded::default();
        for (group, &scale) in rows.as_chunks::<GROUP>().0.iter().zip(&scales) {
            Format::push_group(&mut encoded, group, scale);
        }
        encoded
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::ChaCha8Rng;
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::quant::int4::decode;

    fn noise(rows: usize, columns: usize, seed: u64) -> Matrix {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        Matrix::new(columns, (0..rows * columns).map(|_| random.random_range(-1.0..1.0)).collect())
    }

    /// Inputs whose channels move together, as a model's do.
    fn inputs(seed: u64) -> Matrix {
        let mut x = Matrix::product(noise(2000, 24, seed).view(), noise(24, 128, 0).view());
        x.add_scaled(0.3, &noise(2000, 128, seed + 1));
        x
    }

    fn output_error(x: &Matrix, weights: &Matrix, other: Vec<f32>) -> f32 {
        let mut difference = Matrix::new(weights.columns(), other);
        difference.add_scaled(-1.0, weights);
        Matrix::product(x.view(), difference.view().transpose()).values().iter().map(|y| y * y).sum()
    }

    #[test]
    fn compensation_beats_plain_rounding_on_unseen_inputs() {
        let weights = noise(100, 128, 1);
        let mut rounded = weights.clone();
        let encoded = Hessian::of(&inputs(10), 0.0).unwrap().round(&mut rounded, Precision::Int4);
        assert_eq!(decode(&encoded), rounded.values());

        let plain = output_error(&inputs(20), &weights, decode(&Int4::encode(&weights)));
        let compensated = output_error(&inputs(20), &weights, decode(&encoded));
        assert!(compensated < plain / 2.0, "{compensated} against {plain}");
    }

    #[test]
    fn solving_finds_the_weights_that_made_the_outputs() {
        let (x, weights) = (noise(4000, 64, 2), noise(5, 64, 3));
        let y = Matrix::product(x.view(), weights.view().transpose());
        let found = Hessian::of(&x, 0.0).unwrap().solve(Matrix::product(y.view().transpose(), x.view()));
        assert!(found.values().iter().zip(weights.values()).all(|(a, b)| (a - b).abs() < 0.05));
    }

    #[test]
    fn silent_inputs_still_round() {
        let mut weights = noise(3, 64, 4);
        Hessian::of(&Matrix::zeros(10, 64), 0.0).unwrap().round(&mut weights, Precision::Int4);
        assert!(weights.values().iter().zip(noise(3, 64, 4).values()).all(|(a, b)| (a - b).abs() < 0.3));
    }
}
