//! The tensor operations that only move elements, whatever those are.

use std::borrow::Cow;

use crate::ir::{Array, Symbol, TensorOp};

/// `inputs` are those that hold elements, and `indices` is the other one, if there is one. The result has this `shape`.
///
/// `None` if an index lies outside, or the operation does more than move.
pub fn moved<T: Clone>(
    op: &TensorOp,
    inputs: &[&Array<T>],
    indices: Option<&Array<i64>>,
    shape: &[usize],
    size: &dyn Fn(&Symbol) -> usize,
) -> Option<Array<T>> {
    let x = inputs[0];
    let mut strides = strides(&x.shape);
    let index = |at: i64, length: usize| usize::try_from(at).ok().filter(|&at| at < length);
    let values = match *op {
        TensorOp::Reshape(_) => x.values.clone(),
        TensorOp::Expand(_) => expanded(x, shape).into_owned(),
        TensorOp::Transpose(ref order) => {
            read(&x.values, 0, &Vec::from_iter(order.iter().map(|&axis| strides[axis])), shape)
        }
        TensorOp::Slice { axis, ref start, step, .. } => {
            let first = start.at(size) as isize * strides[axis];
            strides[axis] = strides[axis].saturating_mul(step.min(x.shape[axis]) as isize);
            read(&x.values, first, &strides, shape)
        }
        TensorOp::Flip(axis) => {
            strides[axis] = -strides[axis];
            read(&x.values, (1 - shape[axis] as isize) * strides[axis], &strides, shape)
        }
        TensorOp::Concat(axis) => {
            let mut values = Vec::with_capacity(shape.iter().product());
            for outer in 0..x.around(axis)[0] {
                for part in inputs {
                    let run: usize = part.shape[axis..].iter().product();
                    values.extend_from_slice(&part.values[outer * run..][..run]);
                }
            }
            values
        }
        TensorOp::Select(axis) => {
            let ([outer, length, inner], mut values) = (x.around(axis), Vec::new());
            for outer in 0..outer {
                for &at in &indices?.values {
                    values.extend_from_slice(&x.values[(outer * length + index(at, length)?) * inner..][..inner]);
                }
            }
            values
        }
        TensorOp::Gather(axis) => {
            reached(&x.shape, indices?, axis)?.into_iter().map(|at| x.values[at].clone()).collect()
        }
        TensorOp::Scatter { axis, adds: false } => {
            let mut values = x.values.clone();
            let places = reached(&x.shape, indices?, axis)?.into_iter();
            places.zip(&inputs[1].values).for_each(|(at, update)| values[at] = update.clone());
            values
        }
        TensorOp::Where => {
            let (condition, [a, b]) = (expanded(indices?, shape), [x, inputs[1]].map(|it| expanded(it, shape)));
            condition
                .iter()
                .zip(a.iter().zip(&*b))
                .map(|(&holds, (a, b))| if holds != 0 { a } else { b }.clone())
                .collect()
        }
        _ => return None,
    };
    Some(Array { shape: shape.to_vec(), values })
}

pub fn padded<T: Clone>(x: &Array<T>, before: &[usize], shape: &[usize], fill: T) -> Array<T> {
    let (mut values, strides) = (vec![fill; shape.iter().product()], strides(shape));
    let first = before.iter().zip(&strides).map(|(&margin, stride)| margin as isize * stride).sum();
    let mut rows = x.values.chunks(x.shape.last().map_or(1, |&run| run.max(1)));
    each_row(first, &strides, &x.shape, &mut |start, _, run| {
        rows.next().into_iter().for_each(|row| values[start as usize..][..run].clone_from_slice(row));
    });
    Array { shape: shape.to_vec(), values }
}

/// Its elements, stretched to `shape`.
pub fn expanded<'a, T: Clone>(x: &'a Array<T>, shape: &[usize]) -> Cow<'a, [T]> {
    if x.values.len() == shape.iter().product::<usize>() {
        return Cow::Borrowed(&x.values);
    }
    let own = strides(&x.shape).into_iter().zip(&x.shape).map(|(stride, &length)| if length == 1 { 0 } else { stride });
    let strides = Vec::from_iter(std::iter::repeat_n(0, shape.len() - x.shape.len()).chain(own));
    Cow::Owned(read(&x.values, 0, &strides, shape))
}

/// For each of `indices`, the element that it names in a tensor of this shape.
pub fn reached(shape: &[usize], indices: &Array<i64>, axis: usize) -> Option<Vec<usize>> {
    let (mut strides, mut places) = (strides(shape), Vec::new());
    let stride = std::mem::take(&mut strides[axis]) as usize;
    each_row(0, &strides, &indices.shape, &mut |start, step, run| {
        places.extend((0..run as isize).map(|at| (start + at * step) as usize));
    });
    let along = |index: i64| usize::try_from(index).ok().filter(|&index| index < shape[axis]);
    places.into_iter().zip(&indices.values).map(|(place, &index)| Some(place + along(index)? * stride)).collect()
}

fn strides(shape: &[usize]) -> Vec<isize> {
    (0..shape.len()).map(|axis| shape[axis + 1..].iter().product::<usize>() as isize).collect()
}

fn read<T: Clone>(values: &[T], first: isize, strides: &[isize], shape: &[usize]) -> Vec<T> {
    let mut result = Vec::with_capacity(shape.iter().product());
    each_row(first, strides, shape, &mut |start, step, run| match step {
        1 => result.extend_from_slice(&values[start as usize..][..run]),
        _ => result.extend((0..run as isize).map(|at| values[(start + at * step) as usize].clone())),
    });
    result
}

/// Gives where each run along the last axis starts, its stride and its length.
fn each_row(first: isize, strides: &[isize], shape: &[usize], visit: &mut dyn FnMut(isize, isize, usize)) {
    match shape {
        [] => visit(first, 1, 1),
        [0, ..] => {}
        [run] => visit(first, strides[0], *run),
        [length, rest @ ..] => {
            (0..*length as isize).for_each(|at| each_row(first + at * strides[0], &strides[1..], rest, visit));
        }
    }
}
