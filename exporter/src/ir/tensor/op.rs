//! The operations on tensors. They compute in `F32` and `I64`, and those on several inputs broadcast as NumPy's do.

use std::fmt;
use std::sync::Arc;

use super::{Constant, Conv, Pool, Resize};
use crate::ir::{DType, Dim, Symbol, TensorType};

/// Each case's comment starts with its inputs, unless it has just one. No axis and no index is negative.
#[derive(Clone, Debug)]
pub enum TensorOp {
    /// No input.
    Constant(Arc<Constant>),
    /// No input: the integers from 0, so many.
    Range(Dim),
    /// No input: from the standard normal distribution, or else evenly from 0 to 1.
    Random {
        is_normal: bool,
        shape: Vec<Dim>,
    },
    /// One integer: the integers below it. It gives this symbol its size.
    Count(Dim),
    /// For each element that is set, its place. Their number gives this symbol its size.
    NonZero(Dim),

    Cast(DType),
    Unary(Unary),
    /// `a, b`
    Binary(Binary),
    /// `condition, a, b`
    Where,

    /// Over these axes in rising order, which stay with a size of 1.
    Reduce(Reduction, Vec<usize>),
    Softmax(usize),
    LogSoftmax(usize),
    CumSum(usize),
    /// The places of the largest elements along an axis, or of the smallest, in order.
    TopK {
        axis: usize,
        count: Dim,
        largest: bool,
    },
    /// `a, b` of one rank: `a * b` or `a * bᵀ`, over the last two axes.
    MatMul {
        transposed: bool,
    },

    Reshape(Vec<Dim>),
    /// For each axis of the result, the one that it was.
    Transpose(Vec<usize>),
    Expand(Vec<Dim>),
    Slice {
        axis: usize,
        start: Dim,
        length: Dim,
        step: usize,
    },
    Flip(usize),
    /// Any number of values.
    Concat(usize),
    /// With so many of this value before and after, along each axis.
    Pad(Vec<[Dim; 2]>, f32),
    /// `x, indices`: the places along an axis that a list names.
    Select(usize),
    /// `x, indices` of one rank: for each index, the element at its own place but along this axis.
    Gather(usize),
    /// `x, indices, updates`: the reverse. It overwrites elements, or adds to them.
    Scatter {
        axis: usize,
        adds: bool,
    },

    /// `x, filter`: `[outputs, inputs / groups, height, width]`, or `[inputs, outputs / groups, ..]` if transposed.
    /// A constant filter becomes a layer. Any other takes no padding.
    Conv(Conv),
    Pool(Pool),
    Resize {
        resize: Resize,
        channels_last: bool,
    },
    /// `state, sequence`, then whatever else the steps read. For each place along the sequence's first axis the steps
    /// make the next state. The result is what the last step gave for each.
    Scan(Arc<[Step]>),
}

/// A node inside a scan. Values count the scan's inputs first, with one place of the sequence for the whole.
#[derive(Clone, Debug)]
pub struct Step {
    pub op: TensorOp,
    pub inputs: Vec<usize>,
    pub ty: TensorType,
    /// One step gives the next state.
    pub is_state: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unary {
    // These four also take integers.
    Abs,
    Neg,
    Sign,
    Not,
    Sqrt,
    Exp,
    Log,
    Erf,
    Sigmoid,
    Hardswish,
    LeakyRelu(f32),
    Elu(f32),
    Floor,
    Ceil,
    /// Halves go to the even neighbour.
    Round,
    Sin,
    Cos,
    Tan,
    Asin,
    Acos,
    Atan,
    Sinh,
    Cosh,
    Tanh,
    Asinh,
    Acosh,
    Atanh,
    IsNan,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    /// Integers are rounded toward 0.
    Div,
    /// Of floats.
    Pow,
    Min,
    Max,
    /// With the divisor's sign.
    Mod,
    /// With the dividend's sign.
    Fmod,
    Equal,
    Less,
    LessEqual,
    // Of integers, these work on each bit.
    And,
    Or,
    Xor,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reduction {
    Sum,
    Mean,
    Max,
    Min,
    // These take one axis. Of equal elements the first counts.
    Product,
    ArgMax,
    ArgMin,
}

impl Binary {
    pub fn gives_booleans(self) -> bool {
        matches!(self, Self::Equal | Self::Less | Self::LessEqual | Self::And | Self::Or | Self::Xor)
    }
}

impl TensorOp {
    /// The symbol whose size only running it tells.
    pub fn defines(&self) -> Option<&Symbol> {
        if let Self::Count(dim) | Self::NonZero(dim) = self { dim.symbols().pop_first() } else { None }
    }

    /// Which of its inputs says where elements come from, or go.
    pub fn indices(&self) -> Option<usize> {
        match self {
            Self::Where => Some(0),
            Self::Select(_) | Self::Gather(_) | Self::Scatter { .. } => Some(1),
            _ => None,
        }
    }

    /// The sizes that it reads, besides those of its result.
    pub fn sizes(&self) -> Vec<&Dim> {
        match self {
            Self::Constant(it) if let Constant::Sizes(sizes) = &**it => sizes.values.iter().collect(),
            Self::Slice { start, .. } => vec![start],
            Self::Pad(margins, _) => margins.iter().flatten().collect(),
            _ => Vec::new(),
        }
    }
}

/// Without what the type of its result shows.
impl fmt::Display for TensorOp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unary(it) => write!(f, "{it:?}"),
            Self::Binary(it) => write!(f, "{it:?}"),
            Self::Reduce(it, axes) => write!(f, "{it:?}({axes:?})"),
            Self::Conv(it) => it.fmt(f),
            Self::Pool(it) => it.fmt(f),
            Self::Resize { resize, .. } => write!(f, "{resize:?}"),
            Self::Slice { axis, start, step, .. } => write!(f, "Slice(axis {axis}, from {start}, step {step})"),
            Self::TopK { axis, largest, .. } => write!(f, "{}K({axis})", if *largest { "Top" } else { "Bottom" }),
            Self::Pad(margins, value) => {
                let before = Vec::from_iter(margins.iter().map(|margin| margin[0].to_string()));
                write!(f, "Pad({value}, [{}] before)", before.join(", "))
            }
            Self::Scan(steps) => write!(f, "Scan({} steps)", steps.len()),
            Self::Range(_) => f.write_str("Range"),
            Self::Random { .. } => f.write_str("Random"),
            Self::Count(_) => f.write_str("Count"),
            Self::NonZero(_) => f.write_str("NonZero"),
            Self::Reshape(_) => f.write_str("Reshape"),
            Self::Expand(_) => f.write_str("Expand"),
            _ => write!(f, "{self:?}"),
        }
    }
}
