//! Arithmetic, comparisons and reductions.

use std::ops;

use super::{Built, Expr, Operand};
use crate::ir::{Binary, DType, Dim, Op, Reduction, TensorOp, Unary, Weight, broadcast};
use crate::math::Matrix;

macro_rules! operators {
    ($($name:ident $method:ident $op:ident,)+) => {$(
        impl<'a, T: Operand<'a>> ops::$name<T> for Expr<'a> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.binary(Binary::$op, other)
            }
        }
    )+};
}

operators! { Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, Rem rem Mod, BitAnd bitand And, BitOr bitor Or, }

impl ops::Neg for Expr<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.unary(Unary::Neg)
    }
}

impl ops::Not for Expr<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self.unary(Unary::Not)
    }
}

impl<'a> Expr<'a> {
    /// A number or a size, in this one's dtype.
    pub fn like(self, other: impl Operand<'a>) -> Self {
        other.beside(self)
    }

    pub fn unary(self, op: Unary) -> Self {
        self.then(TensorOp::Unary(op))
    }

    pub fn binary(self, op: Binary, other: impl Operand<'a>) -> Self {
        self.builder.apply(TensorOp::Binary(op), &[self, other.beside(self)])
    }

    pub fn min(self, other: impl Operand<'a>) -> Self {
        self.binary(Binary::Min, other)
    }

    pub fn max(self, other: impl Operand<'a>) -> Self {
        self.binary(Binary::Max, other)
    }

    pub fn equal(self, other: impl Operand<'a>) -> Self {
        self.binary(Binary::Equal, other)
    }

    pub fn less(self, other: impl Operand<'a>) -> Self {
        self.binary(Binary::Less, other)
    }

    pub fn greater(self, other: impl Operand<'a>) -> Self {
        other.beside(self).less(self)
    }

    /// This where `condition` holds, and `other` elsewhere.
    pub fn only_if(self, condition: Self, other: impl Operand<'a>) -> Self {
        self.builder.apply(TensorOp::Where, &[condition, self, other.beside(self)])
    }

    /// Either bound may be infinite. Where they cross, `high` wins.
    pub fn clamp(self, low: f32, high: f32) -> Self {
        match self.dtype() {
            DType::F32 if low < high => self.then(Op::Clamp { low, high }),
            _ => self.max(low).min(high),
        }
    }

    pub fn sqrt(self) -> Self {
        self.unary(Unary::Sqrt)
    }

    pub fn sigmoid(self) -> Self {
        self.unary(Unary::Sigmoid)
    }

    pub fn softmax(self, axis: usize) -> Self {
        self.then(TensorOp::Softmax(axis))
    }

    /// The axes stay, with a size of 1.
    pub fn reduce(self, kind: Reduction, axes: impl IntoIterator<Item = usize>) -> Self {
        let axes = Vec::from_iter(std::collections::BTreeSet::from_iter(axes));
        match kind {
            _ if axes.is_empty() => self,
            Reduction::Product => axes.into_iter().fold(self, |x, axis| x.then(TensorOp::Reduce(kind, vec![axis]))),
            _ => self.then(TensorOp::Reduce(kind, axes)),
        }
    }

    /// The values along an axis that are largest, or smallest, and their places.
    pub fn top(self, axis: usize, count: Dim, largest: bool) -> [Self; 2] {
        let places = self.then(TensorOp::TopK { axis, count, largest });
        [self.gather(axis, places), places]
    }

    pub fn abs(self) -> Self {
        self.unary(Unary::Abs)
    }

    pub fn floor(self) -> Self {
        self.unary(Unary::Floor)
    }

    /// As NumPy's `matmul`.
    pub fn matmul(self, other: Self) -> Self {
        self.builder.attempt(|| {
            Ok(match (self.rank()?, other.rank()?) {
                (0, _) | (_, 0) => return Err("a single number is no matrix".into()),
                (rank, 1) => self.matmul(other.unsqueeze(1)).squeeze(rank - 1),
                (1, rank) => self.unsqueeze(0).matmul(other).squeeze(rank - 2),
                _ => self.product(other, false)?,
            })
        })
    }

    /// `self * otherᵀ`. Weights that are stored so are never transposed.
    pub fn matmul_transposed(self, other: Self) -> Self {
        self.builder.attempt(|| self.product(other, true))
    }

    fn product(self, other: Self, transposed: bool) -> Built<Self> {
        let rank = self.rank()?.max(other.rank()?);
        let factors = [self, other].map(|x| x.cast(DType::F32).with_rank(rank));
        Ok(self.builder.apply(TensorOp::MatMul { transposed }, &factors).cast(self.dtype()))
    }

    /// Times the transpose of a matrix that stays exact at every precision, such as a Fourier basis.
    pub fn exact_linear(self, name: &str, matrix: Matrix) -> Self {
        let weight = self.builder.weights().add(Weight::auxiliary(name, matrix));
        self.then(Op::Linear { weight, bias: None })
    }

    /// Stretched to what both this and `shape` stretch to.
    pub fn expand(self, shape: &[Dim]) -> Self {
        let both = self.shape().ok().and_then(|own| broadcast(shape, &own));
        self.then(TensorOp::Expand(both.unwrap_or_else(|| shape.to_vec())))
    }
}
