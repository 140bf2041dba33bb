//! Quick matrix products, which are good to about one part in 5,000: far closer than any rounded model comes.

use super::matrix::Matrix;
#[cfg(target_arch = "x86_64")]
use super::shorts::Shorts;
use super::view::View;

/// A shorter sum is quicker in floats.
const SHORTEST: usize = 48;

/// A matrix in the form in which this CPU multiplies fastest.
pub enum Factor {
    /// As it lay in memory: by row, or else transposed.
    Floats(Matrix, bool),
    #[cfg(target_arch = "x86_64")]
    Shorts(Shorts),
}

/// `a * b`
pub fn quick_product(a: View, b: View) -> Matrix {
    let in_shorts = || Some(Factor::in_shorts(a)?.times(&Factor::in_shorts(b.transpose())?));
    in_shorts().unwrap_or_else(|| Matrix::product(a, b))
}

impl Factor {
    pub fn of(view: View) -> Self {
        Self::in_shorts(view).unwrap_or_else(|| {
            let stored = if view.is_by_row() { view } else { view.transpose() };
            let [rows, columns] = stored.shape();
            let values = Vec::from_iter((0..rows).map(|row| stored.row(row))).concat();
            Self::Floats(Matrix::new(columns, values), view.is_by_row())
        })
    }

    fn in_shorts(view: View) -> Option<Self> {
        match view.shape() {
            [rows, depth] if rows == 0 || depth < SHORTEST => None,
            #[cfg(target_arch = "x86_64")]
            _ if let Some(shorts) = Shorts::of(view) => Some(Self::Shorts(shorts)),
            _ => None,
        }
    }

    pub fn bytes(&self) -> usize {
        match self {
            Self::Floats(values, _) => size_of_val(values.values()),
            #[cfg(target_arch = "x86_64")]
            Self::Shorts(shorts) => shorts.bytes(),
        }
    }

    /// `self * otherᵀ`
    pub fn times(&self, other: &Self) -> Matrix {
        match (self, other) {
            #[cfg(target_arch = "x86_64")]
            (Self::Shorts(a), Self::Shorts(b)) => a.times(b, false),
            _ => Matrix::product(self.floats(), other.floats().transpose()),
        }
    }

    /// The lower triangle of `self * selfᵀ`. What lies above it is unspecified.
    pub fn lower_gram(&self) -> Matrix {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Shorts(shorts) => shorts.times(shorts, true),
            Self::Floats(..) => Matrix::lower_gram(self.floats()),
        }
    }

    fn floats(&self) -> View<'_> {
        match self {
            Self::Floats(values, true) => values.view(),
            Self::Floats(values, false) => values.view().transpose(),
            #[cfg(target_arch = "x86_64")]
            Self::Shorts(_) => unreachable!("factors with rows of one length have one form"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::math::dot;

    #[test]
    fn quick_products_are_close_in_any_shape_and_at_any_size_of_row() {
        for (rows, depth) in [(1, 48), (5, 7), (37, 385), (101, 801)] {
            let size = |row: usize| 100f32.powi(row as i32 % 7 - 3);
            // The first row is all alike, which gives the largest sums.
            let x = Matrix::from_fn(rows, depth, |row, at| size(row) * ((row * at * at) as f32).cos());
            let turned = Matrix::from_fn(depth, rows, |at, row| x.row(row)[at]);
            let [a, b] = [x.view(), turned.view().transpose()].map(Factor::of);
            for found in [a.times(&b), b.lower_gram(), quick_product(x.view(), turned.view())] {
                for (i, j) in (0..rows).flat_map(|i| (0..=i).map(move |j| (i, j))) {
                    let error = (found.row(i)[j] - dot(x.row(i), x.row(j))) / (size(i) * size(j) * depth as f32);
                    assert!(error.abs() < 1e-3, "{rows} x {depth}, at {i}, {j}: {error}");
                }
            }
        }
    }

    #[test]
    fn zeros_stay_zeros_and_what_is_not_finite_shows() {
        let x =
            Matrix::from_fn(3, 64, |row, column| if column == 9 { [0.0, f32::NAN, f32::INFINITY][row] } else { 0.0 });
        let found = Factor::of(x.view()).lower_gram();
        assert!(found.row(0)[0] == 0.0 && !found.row(1)[1].is_finite() && !found.row(2)[2].is_finite());
    }
}
