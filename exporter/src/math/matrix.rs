//! A row-major matrix. Work is split by shape alone, never by the number of threads.

use std::ops::Range;
use std::slice::{ChunksExact, ChunksExactMut};

use rayon::prelude::*;

use super::{View, add_scaled, dot, multiply_into, vectorized};

/// Rows of a product in one piece of parallel work.
const STRIPE: usize = 192;
/// The same, of elements that are changed one by one.
const RUN: usize = 1 << 14;

#[derive(Debug, PartialEq)]
pub struct Matrix {
    columns: usize,
    values: Vec<f32>,
}

/// On all cores, since the first touch of a page takes longer than the copy.
impl Clone for Matrix {
    fn clone(&self) -> Self {
        let mut values = vec![0.0; self.values.len()];
        values.par_chunks_mut(RUN).zip(self.values.par_chunks(RUN)).for_each(|(to, from)| to.copy_from_slice(from));
        Self::new(self.columns, values)
    }
}

impl Matrix {
    pub fn new(columns: usize, values: Vec<f32>) -> Self {
        Self { columns, values }
    }

    pub fn zeros(rows: usize, columns: usize) -> Self {
        Self::new(columns, vec![0.0; rows * columns])
    }

    pub fn from_fn(rows: usize, columns: usize, value: impl Fn(usize, usize) -> f32 + Sync) -> Self {
        let mut matrix = Self::zeros(rows, columns);
        matrix.update_rows(|index, row| row.iter_mut().enumerate().for_each(|(column, x)| *x = value(index, column)));
        matrix
    }

    /// One below the other.
    pub fn stacked(columns: usize, parts: Vec<Self>) -> Self {
        Self::new(columns, Vec::from_iter(parts.iter().map(Self::values)).concat())
    }

    pub fn rows(&self) -> usize {
        self.values.len() / self.columns
    }

    pub fn columns(&self) -> usize {
        self.columns
    }

    pub fn values(&self) -> &[f32] {
        &self.values
    }

    pub fn into_values(self) -> Vec<f32> {
        self.values
    }

    pub fn values_mut(&mut self) -> &mut [f32] {
        &mut self.values
    }

    #[inline(always)]
    pub fn row(&self, index: usize) -> &[f32] {
        &self.values[index * self.columns..][..self.columns]
    }

    #[inline(always)]
    pub fn row_mut(&mut self, index: usize) -> &mut [f32] {
        &mut self.values[index * self.columns..][..self.columns]
    }

    pub fn iter_rows(&self) -> ChunksExact<'_, f32> {
        self.values.chunks_exact(self.columns)
    }

    pub fn iter_rows_mut(&mut self) -> ChunksExactMut<'_, f32> {
        self.values.chunks_exact_mut(self.columns)
    }

    pub fn slice(&self, rows: Range<usize>) -> Self {
        Self::new(self.columns, self.values[rows.start * self.columns..rows.end * self.columns].to_vec())
    }

    pub fn view(&self) -> View<'_> {
        View::row_major(&self.values, self.columns)
    }

    /// Changes each row, given its index, in parallel.
    pub fn update_rows(&mut self, update: impl Fn(usize, &mut [f32]) + Sync) {
        let rows = self.values.par_chunks_exact_mut(self.columns).enumerate().with_min_len(16);
        rows.for_each(|(index, row)| vectorized!(update(index, row)));
    }

    /// Changes each element, in parallel.
    pub fn update_values(&mut self, update: impl Fn(f32) -> f32 + Sync) {
        self.values.par_chunks_mut(RUN).for_each(|run| {
            vectorized!(for x in run {
                *x = update(*x)
            })
        });
    }

    pub fn add_to_rows(&mut self, addend: &[f32]) {
        self.update_rows(|_, row| add_scaled(row, 1.0, addend));
    }

    /// `self += factor * other`
    pub fn add_scaled(&mut self, factor: f32, other: &Self) {
        self.update_rows(|index, row| add_scaled(row, factor, other.row(index)));
    }

    /// By a factor for each, or one for all.
    pub fn scale_columns(&mut self, factors: &[f32]) {
        self.update_rows(|_, row| match factors {
            [all] => row.iter_mut().for_each(|x| *x *= all),
            _ => row.iter_mut().zip(factors).for_each(|(x, factor)| *x *= factor),
        });
    }

    /// Scales each row to length 1.
    pub fn normalize_rows(&mut self) {
        self.update_rows(|_, row| {
            let scale = dot(row, row).sqrt().max(1e-12).recip();
            row.iter_mut().for_each(|x| *x *= scale);
        });
    }

    /// For each column, the mean of the rows, which count as much as `weights` says.
    pub fn column_means(&self, weights: &[f32]) -> Vec<f32> {
        let total: f32 = weights.iter().sum();
        let mut means = vec![0.0; self.columns];
        vectorized!(for (row, weight) in self.iter_rows().zip(weights) {
            add_scaled(&mut means, weight / total, row);
        });
        means
    }

    pub fn product(a: View, b: View) -> Self {
        let ([rows, _], [_, columns]) = (a.shape(), b.shape());
        Self::by_stripes(rows, columns, |rows, stripe| multiply_into(stripe, columns, a.rows(rows), b))
    }

    /// The lower triangle of `x * xᵀ`. What lies above it is unspecified.
    pub fn lower_gram(x: View) -> Self {
        let [size, _] = x.shape();
        Self::by_stripes(size, size, |rows, stripe| {
            multiply_into(stripe, size, x.rows(rows.clone()), x.rows(0..rows.end).transpose());
        })
    }

    fn by_stripes(rows: usize, columns: usize, fill: impl Fn(Range<usize>, &mut [f32]) + Sync) -> Self {
        let mut result = Self::zeros(rows, columns);
        // Narrow enough that a small result still makes several pieces.
        let height = STRIPE.min(rows.div_ceil(8).next_multiple_of(48));
        result.values.par_chunks_mut(height * columns).enumerate().with_max_len(1).for_each(|(index, stripe)| {
            fill(index * height..index * height + stripe.len() / columns, stripe);
        });
        result
    }
}
