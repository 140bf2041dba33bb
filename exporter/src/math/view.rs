//! Part of a matrix, or its transpose, without a copy; and the one matrix product that all others come to.

use std::ops::Range;

#[derive(Clone, Copy)]
pub struct View<'a> {
    /// From its first element on.
    values: &'a [f32],
    shape: [usize; 2],
    strides: [usize; 2],
}

impl<'a> View<'a> {
    pub fn row_major(values: &'a [f32], columns: usize) -> Self {
        Self { values, shape: [values.len() / columns, columns], strides: [columns, 1] }
    }

    pub fn shape(self) -> [usize; 2] {
        self.shape
    }

    #[inline(always)]
    pub fn transpose(self) -> Self {
        Self { shape: [self.shape[1], self.shape[0]], strides: [self.strides[1], self.strides[0]], ..self }
    }

    pub fn get(self, rows: Range<usize>, columns: Range<usize>) -> Self {
        assert!(rows.end <= self.shape[0] && columns.end <= self.shape[1]);
        let values = self.values.get(rows.start * self.strides[0] + columns.start * self.strides[1]..);
        Self { values: values.unwrap_or_default(), shape: [rows.len(), columns.len()], ..self }
    }

    pub fn rows(self, rows: Range<usize>) -> Self {
        self.get(rows, 0..self.shape[1])
    }

    /// Whether the elements of a row lie side by side. Otherwise those of a column do.
    #[inline(always)]
    pub fn is_by_row(self) -> bool {
        self.strides[1] == 1
    }

    /// Of a view that [`Self::is_by_row`].
    #[inline(always)]
    pub fn row(self, row: usize) -> &'a [f32] {
        &self.values[row * self.strides[0]..][..self.shape[1]]
    }

    #[inline(always)]
    pub fn at(self, row: usize, column: usize) -> f32 {
        self.values[row * self.strides[0] + column * self.strides[1]]
    }
}

/// Writes `a * b`, on this thread, to the start of rows that lie `stride` apart in `result`.
#[allow(unsafe_code)]
pub fn multiply_into(result: &mut [f32], stride: usize, a: View, b: View) {
    let ([m, k], [_, n]) = (a.shape, b.shape);
    assert!(k == b.shape[0] && n <= stride && (m == 0 || (m - 1) * stride + n <= result.len()));
    let [[a_row, a_column], [b_row, b_column]] = [a, b].map(|view| view.strides.map(|stride| stride as isize));
    // SAFETY: a view's elements lie within its slice, since `get` only narrows one. The result's do by the assertion,
    // its rows do not overlap, and it is borrowed apart from both views.
    #[rustfmt::skip]
    unsafe {
        gemm::gemm(
            m, n, k, result.as_mut_ptr(), 1, stride as isize, false,
            a.values.as_ptr(), a_column, a_row, b.values.as_ptr(), b_column, b_row,
            0.0, 1.0, false, false, false, gemm::Parallelism::None,
        );
    };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_product_of_parts_touches_only_its_own_place() {
        let values = Vec::from_iter((0..70 * 50).map(|index| (index * 7 % 11) as f32 - 5.0));
        let whole = View::row_major(&values, 50);
        for (m, n, k) in [(1, 1, 1), (1, 9, 33), (9, 1, 33), (17, 23, 0), (17, 23, 1), (17, 23, 2), (40, 45, 47)] {
            let (a, b) = (whole.get(3..3 + m, 50 - k..50), whole.get(70 - n..70, 1..1 + k).transpose());
            let mut result = vec![0.5; m * (n + 2)];
            multiply_into(&mut result, n + 2, a, b);
            for (index, &found) in result.iter().enumerate() {
                let (row, column) = (index / (n + 2), index % (n + 2));
                let expected = if column < n { (0..k).map(|i| a.at(row, i) * b.at(i, column)).sum() } else { 0.5 };
                assert_eq!(found, expected, "{m} x {n} x {k}, at {row}, {column}");
            }
        }
    }

    #[test]
    #[should_panic = "assertion failed"]
    fn a_result_that_is_too_short_is_never_written() {
        let square = View::row_major(&[1.0; 4], 2);
        multiply_into(&mut [0.0; 3], 2, square, square);
    }
}
