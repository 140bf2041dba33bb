//! The type of each tensor operation's result.

use super::spatial::resized;
use super::{Binary, Reduction, Resize, TensorOp, Unary};
use crate::ir::DType::{Bool, F32, I64};
use crate::ir::{Dim, TensorType};

impl TensorOp {
    /// `None` if it cannot take such inputs.
    pub fn infer(&self, inputs: &[&TensorType]) -> Option<TensorType> {
        let Some(&x) = inputs.first() else {
            return match self {
                Self::Constant(constant) => Some(constant.ty()),
                Self::Range(length) => Some(I64.of([length.clone()])),
                Self::Random { shape, .. } => Some(F32.of(shape.clone())),
                _ => None,
            };
        };
        let rank = x.shape.len();
        let shaped = |shape: Vec<Dim>| Some(x.dtype.of(shape));
        let with = |axis: usize, length: Dim| {
            let mut shape = x.shape.clone();
            *shape.get_mut(axis)? = length;
            Some(shape)
        };
        let all_broadcast = || inputs.iter().try_fold(Vec::new(), |shape, input| broadcast(&shape, &input.shape));

        match (self, &Vec::from_iter(inputs.iter().map(|input| input.dtype))[..]) {
            (Self::Count(symbol), [I64]) if rank == 0 => shaped(vec![symbol.clone()]),
            (Self::NonZero(symbol), [Bool]) if rank > 0 => Some(I64.of([symbol.clone(), rank.into()])),
            (Self::Cast(dtype), [_]) => Some(dtype.of(x.shape.clone())),
            (Self::Unary(Unary::IsNan), [F32]) | (Self::Unary(Unary::Not), [_]) => Some(Bool.of(x.shape.clone())),
            (Self::Unary(Unary::Abs | Unary::Neg | Unary::Sign), [I64]) | (Self::Unary(_), [F32]) => Some(x.clone()),
            (Self::Binary(op), [a, b]) if a == b => match (op, a) {
                (Binary::And | Binary::Or | Binary::Xor, F32) | (Binary::Pow, I64) => None,
                (Binary::And | Binary::Or | Binary::Xor, I64) => shaped(all_broadcast()?),
                (_, F32 | I64 | Bool) if op.gives_booleans() => Some(Bool.of(all_broadcast()?)),
                (_, F32 | I64) => shaped(all_broadcast()?),
                _ => None,
            },
            (Self::Where, [Bool, a, b]) if a == b => Some(a.of(all_broadcast()?)),

            (Self::Reduce(Reduction::Mean, _), [I64]) => None,
            (Self::Reduce(kind, axes), [F32 | I64]) if axes.is_sorted_by(|a, b| a < b) && *axes.last()? < rank => {
                let kept = |(axis, dim): (usize, &Dim)| if axes.contains(&axis) { 1.into() } else { dim.clone() };
                let gives_places = matches!(kind, Reduction::ArgMax | Reduction::ArgMin);
                let takes_axes = axes.len() == 1 || !(gives_places || *kind == Reduction::Product);
                takes_axes.then(|| if gives_places { I64 } else { x.dtype }.of(x.shape.iter().enumerate().map(kept)))
            }
            (Self::Softmax(axis) | Self::LogSoftmax(axis), [F32])
            | (Self::CumSum(axis), [F32 | I64])
            | (Self::Flip(axis), [_]) => (*axis < rank).then(|| x.clone()),
            (Self::TopK { axis, count, .. }, [F32 | I64]) if is_within(count, x.shape.get(*axis)?) => {
                Some(I64.of(with(*axis, count.clone())?))
            }
            (&Self::MatMul { transposed }, [F32, F32]) if rank >= 2 && inputs[1].shape.len() == rank => {
                let ((a, [rows, inner]), (b, last)) =
                    (x.shape.split_last_chunk()?, inputs[1].shape.split_last_chunk::<2>()?);
                let (same, columns) = (&last[usize::from(transposed)], &last[usize::from(!transposed)]);
                shaped([broadcast(a, b)?, vec![rows.clone(), columns.clone()]].concat()).filter(|_| inner.same(same))
            }

            (Self::Reshape(shape), [_]) if shape.iter().product::<Dim>().same(&x.shape.iter().product()) => {
                shaped(shape.clone())
            }
            (Self::Transpose(order), [_]) if order.len() == rank && (0..rank).all(|axis| order.contains(&axis)) => {
                shaped(order.iter().map(|&axis| x.shape[axis].clone()).collect())
            }
            (Self::Expand(shape), [_]) if broadcast(shape, &x.shape)? == *shape => shaped(shape.clone()),
            (Self::Slice { axis, start, length, step: step @ 1.. }, [_]) if start.range().0 >= 0 => {
                let end = start.clone() + (length.clone() - 1.into()) * &(*step).into() + 1.into();
                shaped(with(*axis, length.clone())?).filter(|_| is_within(&end, &x.shape[*axis]))
            }
            (&Self::Concat(axis), dtypes) if dtypes.iter().all(|dtype| *dtype == x.dtype) && axis < rank => {
                let fits = |part: &&TensorType| {
                    part.shape.len() == rank && (0..rank).all(|at| at == axis || part.shape[at].same(&x.shape[at]))
                };
                let length = || inputs.iter().fold(Dim::default(), |sum, part| sum + part.shape[axis].clone());
                shaped(inputs.iter().all(fits).then(|| with(axis, length()))??)
            }
            (Self::Pad(margins, _), [_]) if margins.len() == rank => {
                let padded = |(dim, [before, after]): (&Dim, &[Dim; 2])| dim.clone() + before.clone() + after.clone();
                let grows = margins.iter().flatten().all(|margin| margin.range().0 >= 0);
                shaped(x.shape.iter().zip(margins).map(padded).collect()).filter(|_| grows)
            }
            (&Self::Select(axis), [_, I64]) if let [count] = &inputs[1].shape[..] => shaped(with(axis, count.clone())?),
            (&Self::Gather(axis), [_, I64]) if reaches(inputs[1], x, axis) => shaped(inputs[1].shape.clone()),
            (&Self::Scatter { axis, .. }, [a, I64, b]) if a == b && reaches(inputs[1], x, axis) => {
                (inputs[1].shape == inputs[2].shape).then(|| x.clone())
            }

            (Self::Conv(conv), [F32, F32]) if !conv.channels_last => {
                let [first, second, height, width] = inputs[1].fixed()?[..] else { return None };
                let all = second.checked_mul(conv.groups)?;
                let (inputs, outputs) = if conv.transposed.is_some() { (first, all) } else { (all, first) };
                conv.infer(x, inputs, outputs).filter(|_| conv.windows.map(|it| it.size) == [height, width])
            }
            (Self::Pool(pool), [F32]) => {
                resized(x, pool.channels_last, |axis, length| pool.windows[axis].count(length))
            }
            (&Self::Resize { resize, channels_last }, [F32]) => {
                resized(x, channels_last, |axis, length| match resize {
                    Resize::Repeat(times) => length.clone() * &times[axis].into(),
                    Resize::Bilinear(size, _) => size[axis].into(),
                })
            }
            (Self::Scan(steps), [F32, F32, ..]) if steps.iter().find(|it| it.is_state)?.ty == *x => {
                let each = Some(&steps.last()?.ty).filter(|ty| ty.dtype == F32 && !inputs[1].can_be_empty())?;
                shaped([&[inputs[1].shape.first()?.clone()], &each.shape[..]].concat())
            }
            _ => None,
        }
    }
}

/// The shape that both stretch to. A size that varies never stretches, even if it can be 1.
pub fn broadcast(a: &[Dim], b: &[Dim]) -> Option<Vec<Dim>> {
    let one = Dim::from(1);
    let at = |back: usize| {
        let [a, b] = [a, b].map(|shape| shape.len().checked_sub(back).map_or(&one, |axis| &shape[axis]));
        if a.is_one() { Some(b.clone()) } else { (b.is_one() || a.same(b)).then(|| a.clone()) }
    };
    (1..=a.len().max(b.len())).rev().map(at).collect()
}

fn is_within(size: &Dim, limit: &Dim) -> bool {
    (limit.clone() - size.clone()).range().0 >= 0
}

/// Whether `indices` has a place in `x` along every axis but one.
fn reaches(indices: &TensorType, x: &TensorType, axis: usize) -> bool {
    let rank = x.shape.len();
    axis < rank
        && indices.shape.len() == rank
        && (0..rank).all(|at| at == axis || is_within(&indices.shape[at], &x.shape[at]))
}
