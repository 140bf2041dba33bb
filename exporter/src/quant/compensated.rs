//! Error-compensated 4-bit rounding: each column's error is passed on to those not yet rounded,
//! so that the layer's output moves as little as possible (the method of GPTQ).

use modelcut_manifests::Precision;
use rayon::prelude::*;

use super::Encoded;
use super::formats::with_format;
use super::grouped::{Grouped, Scale};
use crate::math::{Matrix, View, add_scaled, multiply_into, vectorized};

/// Rows that are rounded together, one to a vector lane.
const ROWS_AT_ONCE: usize = 96;
/// Columns whose errors are passed on one by one; errors from outside the run come by a matrix product.
const RUN: usize = 48;

/// How an error in a layer's weights shows in its output: the second moments of its input.
pub struct Hessian {
    /// Columns by rising energy. Rounding goes from the last, so the weightiest column has the most help.
    order: Vec<usize>,
    /// `F`, above the diagonal, where the moments in that order are `Fᵀ * diag(importance) * F`.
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
        let mut feedback = Matrix::from_fn(width, width, |i, j| {
            let (a, b) = (order[i].max(order[j]), order[i].min(order[j]));
            if j < i {
                0.0
            } else {
                moments.row(a)[b] + if i == j { damping * typical + granted + 1e-3 * energy(a) } else { 0.0 }
            }
        });
        vectorized!(cholesky(&mut feedback))?;

        let mut importance = vec![0.0; width];
        order.iter().enumerate().for_each(|(rank, &column)| importance[column] = feedback.row(rank)[rank].powi(2));
        feedback.update_rows(|rank, row| {
            let scale = row[rank].recip();
            row[rank..].iter_mut().for_each(|x| *x *= scale);
        });
        Some(Self { order, feedback, importance })
    }

    /// The least-squares change of weights, given each output's error times each input, summed over tokens.
    pub fn solve(&self, mut correlations: Matrix) -> Matrix {
        let (width, feedback) = (self.order.len(), self.feedback.view());
        correlations.values_mut().par_chunks_mut(ROWS_AT_ONCE * width).for_each(|rows| {
            let mut ranked = Matrix::zeros(width, rows.len() / width);
            vectorized!({
                substitute(feedback.transpose(), false, &mut ranked, |rank, row, x, owed| {
                    *x = rows[row * width + self.order[rank]] - owed;
                });
                substitute(feedback, true, &mut ranked, |rank, row, x, owed| {
                    *x = *x / self.importance[self.order[rank]] - owed;
                    rows[row * width + self.order[rank]] = *x;
                });
            });
        });
        correlations
    }

    /// Replaces `weights` with their rounded values, and returns those as bytes of a 4-bit `precision`.
    pub fn round(&self, weights: &mut Matrix, precision: Precision) -> Encoded {
        let pieces = weights.values_mut().par_chunks_mut(ROWS_AT_ONCE * self.order.len());
        let pieces: Vec<Encoded> = pieces
            .map(|rows| with_format!(precision, self.order.len(), |format| vectorized!(self.round_rows(format, rows))))
            .collect();
        Encoded {
            data: pieces.iter().flat_map(|piece| &piece.data).copied().collect(),
            scales: pieces.iter().flat_map(|piece| &piece.scales).copied().collect(),
        }
    }

    #[inline(always)]
    fn round_rows(&self, format: &impl Grouped, rows: &mut [f32]) -> Encoded {
        let width = self.order.len();
        let (height, length, groups) = (rows.len() / width, format.group(), width.div_ceil(format.group()));
        let mut scales = vec![Scale::default(); height * groups];
        for (row, scales) in rows.chunks(width).zip(scales.chunks_mut(groups)) {
            format.search_row(row, &self.importance, scales);
        }

        // Transposed and ranked: row `rank` holds that column's error in each row of weights.
        substitute(self.feedback.view(), true, &mut Matrix::zeros(width, height), |rank, row, error, owed| {
            let column = self.order[rank];
            let (weight, scale) = (&mut rows[row * width + column], scales[row * groups + column / length]);
            let rounded = format.nearest(*weight + owed, scale);
            (*error, *weight) = (*weight - rounded, rounded);
        });

        let mut encoded = Encoded::default();
        for (row, scales) in rows.chunks(width).zip(scales.chunks(groups)) {
            format.push_row(&mut encoded, row, scales);
        }
        encoded
    }
}

/// Goes down a lower triangle, or `upward` through an upper one. Each element of `x` is settled in turn, given its row,
/// its column, and the product of that row of the triangle with what is already settled in that column.
#[inline(always)]
fn substitute(triangle: View, upward: bool, x: &mut Matrix, mut settle: impl FnMut(usize, usize, &mut f32, f32)) {
    let (size, mut owed) = (x.rows(), Matrix::zeros(RUN, x.columns()));
    let in_turn = |count: usize| (0..count).map(move |index| if upward { count - 1 - index } else { index });
    for run in in_turn(size.div_ceil(RUN)).map(|run| run * RUN..size.min((run + 1) * RUN)) {
        let settled = if upward { run.end..size } else { 0..run.start };
        multiply_into(
            owed.values_mut(),
            x.columns(),
            triangle.get(run.clone(), settled.clone()),
            x.view().rows(settled),
        );
        for row in in_turn(run.len()).map(|index| run.start + index) {
            let owed = owed.row_mut(row - run.start);
            for done in if upward { row + 1..run.end } else { run.start..row } {
                add_scaled(owed, triangle.at(row, done), x.row(done));
            }
            x.row_mut(row)
                .iter_mut()
                .zip(owed)
                .enumerate()
                .for_each(|(column, (x, owed))| settle(row, column, x, *owed));
        }
    }
}

/// Replaces a symmetric matrix's upper triangle with `U`, where it is `Uᵀ * U`. `None` unless it is positive definite.
#[inline(always)]
fn cholesky(matrix: &mut Matrix) -> Option<()> {
    let (size, mut owed) = (matrix.rows(), Matrix::zeros(RUN, matrix.rows()));
    for start in (0..size).step_by(RUN) {
        let (end, above) = (size.min(start + RUN), matrix.view().get(0..start, start..size));
        multiply_into(&mut owed.values_mut()[start..], size, above.transpose().rows(0..end - start), above);
        for rank in start..end {
            let owed = &mut owed.row_mut(rank - start)[rank..];
            for done in start..rank {
                add_scaled(owed, matrix.row(done)[rank], &matrix.row(done)[rank..]);
            }
            let row = &mut matrix.row_mut(rank)[rank..];
            add_scaled(row, -1.0, owed);
            let scale = Some(row[0].sqrt().recip()).filter(|scale| scale.is_normal())?;
            row.iter_mut().for_each(|x| *x *= scale);
        }
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use rand::rngs::ChaCha8Rng;
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::quant::Int4;

    const FORM: Int4 = Int4 { group: 32, groups: 4, is_by_row: false };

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
        assert_eq!(FORM.decode(&encoded), rounded.values());

        let plain = output_error(&inputs(20), &weights, FORM.decode(&FORM.encode(&weights)));
        let compensated = output_error(&inputs(20), &weights, FORM.decode(&encoded));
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
    fn the_factor_gives_the_matrix_back_across_runs_and_refuses_one_that_is_not_positive() {
        let x = noise(400, 2 * RUN + 5, 5);
        let moments = Matrix::product(x.view().transpose(), x.view());
        let mut factor = Matrix::from_fn(x.columns(), x.columns(), |i, j| if j < i { 0.0 } else { moments.row(i)[j] });
        cholesky(&mut factor).unwrap();
        let again = Matrix::product(factor.view().transpose(), factor.view());
        assert!(again.values().iter().zip(moments.values()).all(|(a, b)| (a - b).abs() < 1e-3));
        for corner in [1.0, 4.0, f32::NAN, f32::INFINITY] {
            assert_eq!(cholesky(&mut Matrix::new(2, vec![1.0, 2.0, 0.0, corner])), None);
        }
    }

    #[test]
    fn silent_inputs_still_round() {
        let mut weights = noise(3, 64, 4);
        Hessian::of(&Matrix::zeros(10, 64), 0.0).unwrap().round(&mut weights, Precision::Int4);
        assert!(weights.values().iter().zip(noise(3, 64, 4).values()).all(|(a, b)| (a - b).abs() < 0.3));
    }
}
