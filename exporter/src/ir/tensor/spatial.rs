//! The operations on images: `[batch, channels, height, width]`, or with the channels last. A signal has a height of 1.

use std::fmt;

use crate::ir::{DType, Dim, TensorType};

/// How a filter or a pool moves along one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    pub size: usize,
    pub stride: usize,
    pub dilation: usize,
    /// Before and after. A transposed convolution cuts so much from its result.
    pub padding: [usize; 2],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Conv {
    pub windows: [Window; 2],
    pub groups: usize,
    /// If it is transposed: how much longer its result is at the end of each axis, which is less than a stride.
    pub transposed: Option<[usize; 2]>,
    pub channels_last: bool,
}

/// Padding takes no part in either kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pool {
    /// Otherwise the largest. A mean has no dilation.
    pub is_mean: bool,
    pub windows: [Window; 2],
    pub channels_last: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resize {
    /// Each pixel so many times, down and across.
    Repeat([usize; 2]),
    /// To this height and width.
    Bilinear([usize; 2], Coordinates),
}

/// Where a pixel of a resized image lies in the original.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coordinates {
    HalfPixel,
    AlignCorners,
    Asymmetric,
}

impl Window {
    /// Of a single place.
    pub const POINT: Self = Self { size: 1, stride: 1, dilation: 1, padding: [0; 2] };

    /// From its first place to its last.
    pub fn span(&self) -> usize {
        (self.size - 1) * self.dilation + 1
    }

    /// How often it fits into `length`.
    pub fn count(&self, length: &Dim) -> Dim {
        (length.clone() + (self.padding[0] + self.padding[1]).into() - self.span().into()) / self.stride + 1.into()
    }

    /// What a transposed convolution makes of `length`.
    pub fn spread(&self, length: &Dim) -> Dim {
        let whole = (length.clone() - 1.into()) * &self.stride.into() + self.span().into();
        whole - (self.padding[0] + self.padding[1]).into()
    }
}

impl Conv {
    /// Whether it is a linear layer on each pixel.
    pub fn is_pointwise(&self) -> bool {
        self.windows == [Window::POINT; 2] && self.groups == 1 && self.transposed.is_none()
    }

    /// How many of the input's channels a filter of so many `columns` reads.
    pub fn inputs(&self, columns: usize) -> usize {
        columns / (self.windows[0].size * self.windows[1].size)
    }

    /// Whether it is a product of matrices, as against a filter on each channel or on a few.
    pub fn is_dense(&self, columns: usize) -> bool {
        self.groups == 1 || self.transposed.is_none() && self.inputs(columns) > 1
    }

    pub fn infer(&self, x: &TensorType, inputs: usize, outputs: usize) -> Option<TensorType> {
        let mut ty = resized(x, self.channels_last, |axis, length| match self.transposed {
            None => self.windows[axis].count(length),
            Some(extra) => self.windows[axis].spread(length) + extra[axis].into(),
        })?;
        let given = std::mem::replace(&mut ty.shape[if self.channels_last { 3 } else { 1 }], outputs.into());
        (given == inputs.into() && inputs.is_multiple_of(self.groups) && outputs.is_multiple_of(self.groups))
            .then_some(ty)
    }
}

/// An image with another height and width, neither of which can be 0.
pub fn resized(x: &TensorType, channels_last: bool, length: impl Fn(usize, &Dim) -> Dim) -> Option<TensorType> {
    let mut ty = (x.dtype == DType::F32 && x.shape.len() == 4 && !x.can_be_empty()).then(|| x.clone())?;
    for (axis, dim) in ty.shape[if channels_last { 1..3 } else { 2..4 }].iter_mut().enumerate() {
        *dim = length(axis, dim);
    }
    (!ty.can_be_empty()).then_some(ty)
}

impl fmt::Display for Conv {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = if self.transposed.is_some() { "TransposedConv" } else { "Conv" };
        write!(f, "{name}({}, groups {})", describe(self.windows), self.groups)
    }
}

impl fmt::Display for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}Pool({})", if self.is_mean { "Mean" } else { "Max" }, describe(self.windows))
    }
}

fn describe([down, across]: [Window; 2]) -> String {
    let pair = |of: fn(Window) -> usize| format!("{}x{}", of(down), of(across));
    let [size, stride, dilation] = [pair(|it| it.size), pair(|it| it.stride), pair(|it| it.dilation)];
    format!("{size}, stride {stride}, dilation {dilation}, padding {:?}", [down.padding, across.padding])
}
