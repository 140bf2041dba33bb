//! Tensors whose elements are at hand.

use std::borrow::Cow;
use std::fmt;

use crate::error::Result;
use crate::ir::{DType, Dim, Stored, TensorType};

/// Row-major.
#[derive(Clone, Debug, PartialEq)]
pub struct Array<T> {
    pub shape: Vec<usize>,
    pub values: Vec<T>,
}

/// Integers of every width are held as `i64`, and so are booleans.
#[derive(Clone, Debug, PartialEq)]
pub enum Data {
    Floats(Array<f32>),
    Ints(Array<i64>),
}

/// What is known of a value before the method runs.
pub enum Constant {
    Data(DType, Data),
    /// Integers that follow from the sizes of the method's arguments.
    Sizes(Array<Dim>),
    /// Floats that are still in their file, from which a layer will stream them.
    Stored(Stored),
}

impl<T> Array<T> {
    pub fn new(shape: &[usize], values: impl IntoIterator<Item = T>) -> Self {
        Self { shape: shape.to_vec(), values: values.into_iter().collect() }
    }

    pub fn map<U>(&self, change: impl FnMut(&T) -> U) -> Array<U> {
        Array::new(&self.shape, self.values.iter().map(change))
    }

    /// How many elements lie before `axis`, along it, and after it.
    pub fn around(&self, axis: usize) -> [usize; 3] {
        [self.shape[..axis].iter().product(), self.shape[axis], self.shape[axis + 1..].iter().product()]
    }
}

impl Data {
    pub fn shape(&self) -> &[usize] {
        match self {
            Self::Floats(array) => &array.shape,
            Self::Ints(array) => &array.shape,
        }
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Floats(array) => array.values.len(),
            Self::Ints(array) => array.values.len(),
        }
    }

    pub fn floats(&self) -> Option<&Array<f32>> {
        if let Self::Floats(array) = self { Some(array) } else { None }
    }

    pub fn ints(&self) -> Option<&Array<i64>> {
        if let Self::Ints(array) = self { Some(array) } else { None }
    }
}

impl Constant {
    pub fn ty(&self) -> TensorType {
        let (dtype, shape) = match self {
            Self::Data(dtype, data) => (*dtype, data.shape()),
            Self::Sizes(sizes) => (DType::I64, &sizes.shape[..]),
            Self::Stored(stored) => (DType::F32, &stored.shape[..]),
        };
        dtype.of(shape.iter().copied())
    }

    /// Its elements, unless they vary.
    pub fn data(&self) -> Result<Option<Cow<'_, Data>>> {
        Ok(match self {
            Self::Data(_, data) => Some(Cow::Borrowed(data)),
            Self::Sizes(_) => None,
            Self::Stored(it) => {
                Some(Cow::Owned(Data::Floats(Array::new(&it.shape, it.read_any(0..it.shape.iter().product())?))))
            }
        })
    }

    /// Its elements, if they are few integers.
    pub fn sizes(&self) -> Option<Array<Dim>> {
        match self {
            Self::Sizes(sizes) => Some(sizes.clone()),
            Self::Data(_, Data::Ints(ints)) if ints.values.len() <= Self::MOST_SIZES => {
                Some(ints.map(|&it| Dim::signed(it)))
            }
            _ => None,
        }
    }

    /// More than any list of shapes, paddings or splits holds.
    pub const MOST_SIZES: usize = 4096;
    /// So few are printed, and are shared where they are equal.
    pub const FEW: usize = 16;
}

impl fmt::Debug for Constant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sizes(sizes) => write!(f, "[{}]", sizes.map(Dim::to_string).values.join(", ")),
            Self::Data(_, Data::Floats(it)) if it.values.len() <= Self::FEW => it.values.fmt(f),
            Self::Data(_, Data::Ints(it)) if it.values.len() <= Self::FEW => it.values.fmt(f),
            _ => f.write_str(".."),
        }
    }
}
