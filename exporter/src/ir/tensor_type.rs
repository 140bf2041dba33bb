//! What a value holds: a dtype, and a shape of any rank.

use std::fmt;

use super::Dim;

/// A target may store floats more narrowly, where it can prove that they fit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DType {
    F32,
    I64,
    Bool,
    /// Only a cast reads or gives the narrower integers.
    I32,
    I8,
    U8,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TensorType {
    pub dtype: DType,
    pub shape: Vec<Dim>,
}

impl DType {
    pub fn of(self, shape: impl IntoIterator<Item: Into<Dim>>) -> TensorType {
        TensorType { dtype: self, shape: shape.into_iter().map(Into::into).collect() }
    }
}

impl TensorType {
    /// The most that it holds.
    pub fn elements(&self) -> usize {
        self.shape.iter().map(Dim::bound).fold(1, usize::saturating_mul)
    }

    /// Its shape, if no dimension varies.
    pub fn fixed(&self) -> Option<Vec<usize>> {
        self.shape.iter().map(Dim::constant).collect()
    }

    pub fn can_be_empty(&self) -> bool {
        self.shape.iter().any(|dim| dim.range().0 <= 0)
    }

    /// The largest size of its last dimension.
    pub fn width(&self) -> usize {
        self.shape.last().map_or(1, Dim::bound)
    }

    /// Every dimension but the last.
    pub fn outer(&self) -> &[Dim] {
        self.shape.split_last().map_or(&[], |(_, outer)| outer)
    }

    /// The product of those.
    pub fn rows(&self) -> Dim {
        self.outer().iter().product()
    }
}

impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dims = Vec::from_iter(self.shape.iter().map(Dim::to_string));
        write!(f, "{}[{}]", format!("{:?}", self.dtype).to_lowercase(), dims.join(", "))
    }
}
