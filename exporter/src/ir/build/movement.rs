//! Reshaping, cutting, joining and indexing.

use super::{Builder, Built, Expr};
use crate::ir::{DType, Dim, TensorOp};

impl Builder {
    pub fn concat(&self, axis: usize, parts: &[Expr]) -> Expr<'_> {
        self.apply(TensorOp::Concat(axis), parts)
    }

    /// Along a new axis.
    pub fn stack<'a>(&'a self, axis: usize, parts: impl IntoIterator<Item = Expr<'a>>) -> Expr<'a> {
        self.concat(axis, &Vec::from_iter(parts.into_iter().map(|part| part.unsqueeze(axis))))
    }
}

impl Expr<'_> {
    pub fn reshape(self, shape: &[Dim]) -> Self {
        self.then(TensorOp::Reshape(shape.to_vec()))
    }

    /// With the axes from `first` to before `end` replaced.
    pub fn reshape_axes(self, first: usize, end: usize, dims: &[Dim]) -> Self {
        self.builder.attempt(|| {
            let shape = self.shape()?;
            let (before, after) = shape.get(..first).zip(shape.get(end..)).ok_or("an axis is out of range")?;
            Ok(self.reshape(&[before, dims, after].concat()))
        })
    }

    /// With those axes made one.
    pub fn flatten(self, first: usize, end: usize) -> Self {
        let shape = self.shape().unwrap_or_default();
        self.reshape_axes(first, end, &[shape.iter().take(end).skip(first).product()])
    }

    pub fn unsqueeze(self, axis: usize) -> Self {
        self.reshape_axes(axis, axis, &[1.into()])
    }

    pub fn squeeze(self, axis: usize) -> Self {
        self.reshape_axes(axis, axis + 1, &[])
    }

    /// With axes of size 1 in front.
    pub fn with_rank(self, rank: usize) -> Self {
        self.reshape_axes(0, 0, &vec![1.into(); rank.saturating_sub(self.rank().unwrap_or(0))])
    }

    /// A list, laid along one axis of a tensor of this rank.
    pub fn along(self, axis: usize, rank: usize) -> Self {
        self.flatten(0, self.rank().unwrap_or(0)).reshape_axes(1, 1, &vec![1.into(); rank.saturating_sub(axis + 1)])
    }

    /// For each axis of the result, the one that it was.
    pub fn transpose(self, order: &[usize]) -> Self {
        self.then(TensorOp::Transpose(order.to_vec()))
    }

    pub fn swap(self, a: usize, b: usize) -> Self {
        let swapped = |axis| {
            if axis == a {
                b
            } else if axis == b {
                a
            } else {
                axis
            }
        };
        self.transpose(&Vec::from_iter((0..self.rank().unwrap_or(0)).map(swapped)))
    }

    pub fn slice(self, axis: usize, start: impl Into<Dim>, length: impl Into<Dim>) -> Self {
        self.strided(axis, start.into(), length.into(), 1)
    }

    /// So many places, of every `step`th.
    pub fn strided(self, axis: usize, start: Dim, length: Dim, step: usize) -> Self {
        self.then(TensorOp::Slice { axis, start, length, step })
    }

    /// One part after another, of these lengths.
    pub fn split(self, axis: usize, lengths: impl IntoIterator<Item = Dim>) -> Vec<Self> {
        let part = |start: &mut Dim, length: Dim| {
            Some(self.slice(axis, std::mem::replace(start, start.clone() + length.clone()), length))
        };
        lengths.into_iter().scan(Dim::default(), part).collect()
    }

    pub fn flip(self, axis: usize) -> Self {
        self.then(TensorOp::Flip(axis))
    }

    /// With so many of `fill` before and after, along the last axes. A negative margin cuts.
    pub fn pad(self, margins: &[[Dim; 2]], fill: f32) -> Self {
        self.builder.attempt(|| {
            let shape = self.shape()?;
            let first = shape.len().checked_sub(margins.len()).ok_or("there are more margins than axes")?;
            let positive = |margin: Dim| margin.greater(0.into());
            let added =
                std::iter::repeat_n(Default::default(), first).chain(margins.iter().map(|it| it.clone().map(positive)));
            let cut = |x: Self, (axis, [before, after]): (usize, &[Dim; 2])| {
                x.slice(axis, positive(-before.clone()), shape[axis].clone() + before.clone() + after.clone())
            };
            Ok((first..).zip(margins).fold(self.then(TensorOp::Pad(added.collect(), fill)), cut))
        })
    }

    /// The same with zeros, along one axis.
    pub fn pad_axis(self, axis: usize, margin: [Dim; 2]) -> Self {
        let after = self.rank().unwrap_or(0).saturating_sub(axis + 1);
        self.pad(&[vec![margin], vec![Default::default(); after]].concat(), 0.0)
    }

    /// Each place along an axis so many times.
    pub fn repeat(self, axis: usize, times: Dim) -> Self {
        self.builder.attempt(|| {
            let mut shape = self.unsqueeze(axis + 1).shape()?;
            shape[axis + 1] = times;
            Ok(self.unsqueeze(axis + 1).expand(&shape).flatten(axis, axis + 2))
        })
    }

    /// The places along an axis that `indices` names, in the shape of `indices`.
    pub fn select(self, axis: usize, indices: Self) -> Self {
        self.builder.attempt(|| {
            let list = indices.flatten(0, indices.rank()?);
            Ok(self.builder.apply(TensorOp::Select(axis), &[self, list]).reshape_axes(
                axis,
                axis + 1,
                &indices.shape()?,
            ))
        })
    }

    /// Indices along an axis of this length, of which a negative one counts from the end.
    pub fn wrapped(self, length: &Dim) -> Self {
        self + self.less(0.0).cast(DType::I64) * length
    }

    /// For each index, the element at its own place but along `axis`.
    pub fn gather(self, axis: usize, indices: Self) -> Self {
        self.builder.apply(TensorOp::Gather(axis), &[self, indices])
    }

    pub fn scatter(self, axis: usize, indices: Self, updates: Self, adds: bool) -> Self {
        self.builder.apply(TensorOp::Scatter { axis, adds }, &[self, indices, updates])
    }

    /// `[count, rank]`: the place of each element that is not 0.
    pub fn nonzero(self) -> Self {
        let set = self.cast(DType::Bool).with_rank(1);
        self.builder.attempt(|| {
            let count = match set.as_floats()? {
                Some(flags) => flags.iter().filter(|&&flag| flag != 0.0).count().into(),
                None => Dim::symbol(&format!("nonzero{}", set.value()?.0), 0, set.node(|node| node.ty.elements())?),
            };
            Ok(set.then(TensorOp::NonZero(count)))
        })
    }

    /// One integer that only running the method tells, as a size. Past `max` the method fails.
    pub fn as_size(self, name: &str, min: usize, max: usize) -> Built<Dim> {
        self.cast(DType::I64).reshape(&[]).then(TensorOp::Count(Dim::symbol(name, min, max))).length(0)
    }
}
