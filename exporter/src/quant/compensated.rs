//! Error-compensated rounding: each weight's error is passed on to those not yet rounded, so that the model's answer
//! moves as little as possible. It goes along a row by the layer's inputs (as in GPTQ), and down a column by the
//! gradients of its outputs (as in YAQA).

use std::ops::Range;

use modelcut_manifests::Precision;
use rayon::prelude::*;

use super::Encoded;
use super::formats::with_format;
use super::grouped::{Grouped, Scale};
use crate::math::{Factor, Matrix, View, add_scaled, multiply_into, vectorized};

/// Rows that are rounded together, where none depends on another.
const ROWS_AT_ONCE: usize = 96;
/// Columns whose errors are passed on one by one; errors from outside the run come by a matrix product.
const RUN: usize = 48;
/// The longest block whose columns are rounded in one run. A longer one gains more by the order of its columns.
const LONGEST_BLOCK: usize = 256;

/// The `group` for [`Hessian::of_moments`] that suits a precision.
pub fn scaled_together(precision: Precision, columns: usize) -> usize {
    let block = with_format!(precision, columns, |format| format.block());
    if block <= LONGEST_BLOCK { block } else { 1 }
}

/// How an error in a layer's weights shows in its output: the second moments of its input.
pub struct Hessian {
    /// Columns by rising energy. Rounding goes from the last, so the weightiest column has the most help.
    order: Vec<usize>,
    /// The ranks that are rounded together.
    runs: Vec<Range<usize>>,
    /// `F`, above the diagonal, where the moments in that order are `Fᵀ * diag(importance) * F`.
    feedback: Matrix,
    /// By original column: what an error there costs once the other columns have made up for it.
    importance: Vec<f32>,
    /// By original column: what damping has added to its energy.
    ridge: Vec<f32>,
}

impl Hessian {
    /// From inputs with a row for each token. `None` if they are not finite.
    ///
    /// `extra_damping` is for inputs that only resemble real ones: so many times the energy of a loud column is granted to all.
    pub fn of(inputs: &Matrix, extra_damping: f32) -> Option<Self> {
        Self::of_moments(&Factor::of(inputs.view().transpose()).lower_gram(), inputs.rows() as f32, extra_damping, 1)
    }

    /// From the lower triangle of moments that are worth so many `samples`. Each `group` of neighbouring columns stays
    /// together, so that its scale can be chosen when the errors that it must make up for are known.
    pub fn of_moments(moments: &Matrix, samples: f32, extra_damping: f32, group: usize) -> Option<Self> {
        let width = moments.rows();
        let energy = |column: usize| moments.row(column)[column];
        let mut order: Vec<usize> = (0..width).collect();
        order.sort_by(|&a, &b| energy(a).total_cmp(&energy(b)));

        // Damping distrusts what few tokens have shown, so it grows as they become scarce.
        // It follows the median: one loud channel would make the mean drown all the others.
        let damping = 0.25 * width as f32 / samples + 0.001;
        let typical = energy(order[width / 2]).max(energy(order[width - 1]) * 1e-6).max(1e-12);
        let granted = damping * typical + extra_damping * energy(order[width * 9 / 10]);
        let ridge = Vec::from_iter((0..width).map(|column| granted + 1e-3 * energy(column)));

        let mut loudest = vec![0; width.div_ceil(group)];
        order.iter().enumerate().for_each(|(rank, column)| loudest[column / group] = rank);
        order.sort_by_key(|column| loudest[column / group]);
        let lengths = match group {
            1 => Vec::from_iter(order.chunks(RUN).map(<[_]>::len)),
            _ => Vec::from_iter(order.chunk_by(|a, b| a / group == b / group).map(<[_]>::len)),
        };
        let runs =
            lengths.into_iter().scan(0, |end, length| Some(std::mem::replace(end, *end + length)..*end)).collect();

        let mut feedback = Matrix::from_fn(width, width, |i, j| {
            let (a, b) = (order[i].max(order[j]), order[i].min(order[j]));
            if j < i { 0.0 } else { moments.row(a)[b] + if i == j { ridge[a] } else { 0.0 } }
        });
        vectorized!(cholesky(&mut feedback))?;

        let mut importance = vec![0.0; width];
        order.iter().enumerate().for_each(|(rank, &column)| importance[column] = feedback.row(rank)[rank].powi(2));
        feedback.update_rows(|rank, row| {
            let scale = row[rank].recip();
            row[rank..].iter_mut().for_each(|x| *x *= scale);
        });
        Some(Self { order, runs, feedback, importance, ridge })
    }

    /// The least-squares change of `weights`, given each wanted output times each input, summed over tokens.
    /// Damping holds it back.
    pub fn correction(&self, mut correlations: Matrix, weights: &Matrix) -> Matrix {
        let (width, feedback) = (self.order.len(), self.feedback.view());
        let pieces = correlations.values_mut().par_chunks_mut(ROWS_AT_ONCE * width);
        pieces.zip(weights.values().par_chunks(ROWS_AT_ONCE * width)).for_each(|(rows, weights)| {
            let mut ranked = Matrix::zeros(width, rows.len() / width);
            vectorized!({
                substitute(feedback.transpose(), false, &mut ranked, |rank, x, owed| {
                    let column = self.order[rank];
                    for (at, (x, owed)) in (column..).step_by(width).zip(x.iter_mut().zip(owed)) {
                        *x = rows[at] + self.ridge[column] * weights[at] - owed;
                    }
                });
                substitute(feedback, true, &mut ranked, |rank, x, owed| {
                    let column = self.order[rank];
                    for (at, (x, owed)) in (column..).step_by(width).zip(x.iter_mut().zip(owed)) {
                        *x = *x / self.importance[column] - owed;
                        rows[at] = *x - weights[at];
                    }
                });
            });
        });
        correlations
    }

    /// Replaces `weights` with their rounded values, and returns those as bytes of `precision`.
    pub fn round(&self, weights: &mut Matrix, precision: Precision) -> Encoded {
        self.round_for(weights, precision, &[])
    }

    /// The same, where `outputs` has the moments of the gradients for each block of rows, or for none.
    pub fn round_for(&self, weights: &mut Matrix, precision: Precision, outputs: &[Self]) -> Encoded {
        let (width, height) = (self.order.len(), outputs.first().map_or(ROWS_AT_ONCE, |first| first.order.len()));
        let round = |(index, rows): (usize, &mut [f32])| {
            with_format!(precision, width, |format| self.round_rows(format, rows, outputs.get(index)))
        };
        let pieces: Vec<Encoded> = weights.values_mut().par_chunks_mut(height * width).enumerate().map(round).collect();
        pieces.into_iter().collect()
    }

    fn round_rows(&self, format: &impl Grouped, rows: &mut [f32], outputs: Option<&Self>) -> Encoded {
        let width = self.order.len();
        let (height, groups) = (rows.len() / width, width.div_ceil(format.group()));
        // By rank, both ways.
        let mut errors = Matrix::zeros(height, width);
        let (mut scales, mut is_scaled) = (vec![Scale::default(); height * groups], vec![false; groups]);
        for run in self.runs.iter().rev() {
            let (length, settled) = (run.len(), run.end..width);
            let mut owed = Matrix::zeros(height, length);
            let feedback = self.feedback.view().get(run.clone(), settled.clone()).transpose();
            multiply_into(owed.values_mut(), length, errors.view().get(0..height, settled), feedback);

            let columns = &self.order[run.clone()];
            let blocks = columns.iter().map(|column| column / format.block());
            let onward = |from: usize, to: usize| {
                if to < from { self.feedback.row(run.start + to)[run.start + from] } else { 0.0 }
            };
            let step = Step {
                columns,
                groups: Vec::from_iter(columns.iter().map(|column| column / format.group())),
                new_blocks: Vec::from_iter(blocks.filter(|&block| !std::mem::replace(&mut is_scaled[block], true))),
                feedback: Matrix::from_fn(length, length, onward),
                importance: &self.importance,
            };
            // What is left of a row's errors, once its later columns have made up for them, goes on to the other rows.
            let mut settle = |rank: usize, left: &mut [f32], passed: &[f32]| {
                let row = outputs.map_or(rank, |outputs| outputs.order[rank]);
                let (weights, scales) = (&mut rows[row * width..][..width], &mut scales[row * groups..][..groups]);
                add_scaled(owed.row_mut(rank), 1.0, passed);
                step.round(format, weights, scales, owed.row_mut(rank), &mut errors.row_mut(rank)[run.clone()]);
                for (((left, owed), passed), error) in
                    left.iter_mut().zip(owed.row(rank)).zip(passed).zip(&errors.row(rank)[run.clone()])
                {
                    *left = owed - passed + error;
                }
            };
            let (mut left, nothing) = (Matrix::zeros(height, length), vec![0.0; length]);
            match outputs {
                Some(outputs) => vectorized!(substitute(outputs.feedback.view(), true, &mut left, &mut settle)),
                None => (0..height).for_each(|row| settle(row, left.row_mut(row), &nothing)),
            }
        }

        let mut encoded = Encoded::default();
        vectorized!(for (row, scales) in rows.chunks(width).zip(scales.chunks(groups)) {
            format.push_row(&mut encoded, row, scales);
        });
        encoded
    }
}

/// One run of columns, which is rounded in each row in turn.
struct Step<'a> {
    /// By rank, and the group of each.
    columns: &'a [usize],
    groups: Vec<usize>,
    /// Those whose scales are yet to be chosen.
    new_blocks: Vec<usize>,
    /// For each column, how much of its error each earlier one is owed.
    feedback: Matrix,
    importance: &'a [f32],
}

impl Step<'_> {
    /// Each of the run's weights is `owed` something, to which the run's own `errors` add.
    fn round(
        &self,
        format: &impl Grouped,
        row: &mut [f32],
        scales: &mut [Scale],
        owed: &mut [f32],
        errors: &mut [f32],
    ) {
        vectorized!({
            for ((&column, owed), error) in self.columns.iter().zip(&*owed).zip(&mut *errors) {
                (*error, row[column]) = (row[column], row[column] + owed);
            }
            for block in &self.new_blocks {
                let columns = block * format.block()..row.len().min((block + 1) * format.block());
                let scales = &mut scales[columns.start / format.group()..columns.end.div_ceil(format.group())];
                format.search_row(&row[columns.clone()], &self.importance[columns], scales);
            }
            for (at, &column) in self.columns.iter().enumerate().rev() {
                row[column] = format.nearest(errors[at] + owed[at], scales[self.groups[at]]);
                errors[at] -= row[column];
                add_scaled(owed, errors[at], self.feedback.row(at));
            }
        })
    }
}

/// Goes down a lower triangle, or `upward` through an upper one. Each row of `x` is settled in turn, given its index
/// and the product of that row of the triangle with the rows that are already settled.
#[inline(always)]
fn substitute(triangle: View, upward: bool, x: &mut Matrix, mut settle: impl FnMut(usize, &mut [f32], &[f32])) {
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
            settle(row, x.row_mut(row), owed);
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
    fn each_precision_gains_by_the_gradients_of_outputs_and_stores_what_it_rounded_to() {
        let weights = noise(128, 256, 1);
        let x = Matrix::product(inputs(10).view(), noise(128, 256, 2).view());
        let moments = Factor::of(x.view().transpose()).lower_gram();
        let outputs = [Hessian::of(&inputs(30), 0.0).unwrap()];
        for precision in [Precision::Int4, Precision::Int4Row, Precision::Q4_0, Precision::Q4K, Precision::Iq4Nl] {
            let hessian = Hessian::of_moments(&moments, 2000.0, 0.1, scaled_together(precision, 256)).unwrap();
            let [alone, together] = [&[][..], &outputs].map(|outputs| {
                let mut rounded = weights.clone();
                let mut error =
                    crate::quant::decode(&hessian.round_for(&mut rounded, precision, outputs), precision, 256);
                assert!(error.values().iter().zip(rounded.values()).all(|(a, b)| (a - b).abs() < 1e-5), "{precision}");
                error.add_scaled(-1.0, &weights);
                let felt = Matrix::product(inputs(40).view().rows(0..200), error.view());
                output_error(&x.slice(0..200), &Matrix::zeros(200, 256), felt.into_values())
            });
            assert!(together < alone / 2.0, "{precision}: {together} against {alone}");
        }
    }

    #[test]
    fn solving_finds_the_weights_that_made_the_outputs() {
        let (x, weights) = (noise(4000, 64, 2), noise(5, 64, 3));
        let y = Matrix::product(x.view(), weights.view().transpose());
        let mut found = noise(5, 64, 4);
        let correlations = Matrix::product(y.view().transpose(), x.view());
        found.add_scaled(1.0, &Hessian::of(&x, 0.0).unwrap().correction(correlations, &found));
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
