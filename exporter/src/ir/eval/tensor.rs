//! The tensor operations, on one input at a time.

use super::movement::{expanded, moved, padded, reached};
use super::{ops, scalar, spatial};
use crate::ir::{Array, Constant, Conv, DType, Data, Op, Reduction, Step, Symbol, TensorOp, TensorType, Unary};
use crate::math::{self, Matrix, View, multiply_into};

type Size<'a> = &'a dyn Fn(&Symbol) -> usize;

/// The result, of type `ty`, when each symbol has this `size`.
///
/// `None` for an index outside its axis, a division by 0, and an operation that needs weights or chance.
pub fn apply(op: &Op, inputs: &[&Data], ty: &TensorType, size: Size) -> Option<Data> {
    let op = match (op, inputs) {
        (Op::Tensor(op), _) => op,
        (&Op::Clamp { low, high }, [Data::Floats(x)]) => return Some(Data::Floats(x.map(|x| x.max(low).min(high)))),
        (&Op::Activation(function), [Data::Floats(x)]) => {
            let mut row = Matrix::new(x.values.len().max(1), x.values.clone());
            ops::activate(&mut row, function);
            return Some(Data::Floats(Array::new(&x.shape, row.into_values())));
        }
        _ => return None,
    };
    let shape = &Vec::from_iter(ty.shape.iter().map(|dim| dim.at(size)));
    let typed = |floats: Array<f32>| match ty.dtype {
        DType::F32 => Data::Floats(floats),
        _ => Data::Ints(floats.map(|&x| x as i64)),
    };
    let (floats, ints) =
        (|values: Vec<f32>| typed(Array::new(shape, values)), |it: Vec<i64>| Data::Ints(Array::new(shape, it)));
    let counted = |count: usize| Data::Ints(Array::new(&[count], 0..count as i64));

    Some(match (op, inputs) {
        (TensorOp::Constant(it), _) => match &**it {
            Constant::Sizes(sizes) => Data::Ints(sizes.map(|dim| dim.value(size))),
            constant => constant.data().ok()??.into_owned(),
        },
        (TensorOp::Range(_), _) => counted(shape[0]),
        (TensorOp::Count(symbol), [Data::Ints(x)]) => {
            counted(usize::try_from(x.values[0]).ok().filter(|&count| count <= symbol.bound())?)
        }
        (TensorOp::NonZero(_), [Data::Ints(x)]) => {
            let set = Vec::from_iter((0..x.values.len()).filter(|&at| x.values[at] != 0));
            let place =
                |&at: &usize| (0..x.shape.len()).map(move |axis| (at / x.around(axis)[2] % x.shape[axis]) as i64);
            Data::Ints(Array::new(&[set.len(), x.shape.len()], set.iter().flat_map(place)))
        }

        (TensorOp::Cast(DType::F32), [Data::Ints(x)]) => Data::Floats(x.map(|&x| x as f32)),
        (TensorOp::Cast(DType::F32), [x]) => (*x).clone(),
        (TensorOp::Cast(DType::Bool), [Data::Floats(x)]) => Data::Ints(x.map(|&x| i64::from(x != 0.0))),
        (&TensorOp::Cast(to), [Data::Floats(x)]) => Data::Ints(x.map(|&x| scalar::narrowed(x as i64, to))),
        (&TensorOp::Cast(to), [Data::Ints(x)]) => Data::Ints(x.map(|&x| scalar::narrowed(x, to))),
        (&TensorOp::Unary(op), [Data::Floats(x)]) => typed(x.map(|&x| scalar::of_float(op, x))),
        (&TensorOp::Unary(op), [Data::Ints(x)]) => Data::Ints(x.map(|&x| scalar::of_int(op, x))),
        (&TensorOp::Binary(op), [Data::Floats(a), Data::Floats(b)]) => {
            let (a, b) = (expanded(a, shape), expanded(b, shape));
            floats(a.iter().zip(&*b).map(|(&a, &b)| scalar::of_floats(op, a, b)).collect())
        }
        (&TensorOp::Binary(op), [Data::Ints(a), Data::Ints(b)]) => {
            let (a, b) = (expanded(a, shape), expanded(b, shape));
            ints(a.iter().zip(&*b).map(|(&a, &b)| scalar::of_ints(op, a, b)).collect::<Option<_>>()?)
        }

        (TensorOp::Reduce(Reduction::Mean, axes), [Data::Floats(x)]) if axes == &[1, 2] && !x.values.is_empty() => {
            floats(pixel_means(x))
        }
        (TensorOp::Reduce(kind, axes), [x]) => {
            narrowed(axes.iter().try_fold(widened(x), |x, &axis| reduced(&x, *kind, axis))?, ty.dtype)
        }
        (&TensorOp::CumSum(axis), [x]) => {
            let running = |line: Vec<f64>| {
                line.into_iter().scan(0.0, |sum, x| Some(std::mem::replace(sum, *sum + x) + x)).collect()
            };
            narrowed(along(&widened(x), axis, shape[axis], running), ty.dtype)
        }
        (&TensorOp::TopK { axis, largest, .. }, [x]) => {
            let best = |line: Vec<f64>| ranked(&line, largest).into_iter().map(|at| at as f64).collect();
            narrowed(along(&widened(x), axis, shape[axis], best), ty.dtype)
        }
        (&(TensorOp::Softmax(axis) | TensorOp::LogSoftmax(axis)), [Data::Floats(x)]) => {
            Data::Floats(along(x, axis, shape[axis], |line| {
                let most = math::max(&line, |x| x);
                let total = libm::logf(line.iter().map(|x| libm::expf(x - most)).sum());
                let logs = line.into_iter().map(|x| x - most - total);
                if matches!(op, TensorOp::Softmax(_)) {
                    logs.map(|x| scalar::of_float(Unary::Exp, x)).collect()
                } else {
                    logs.collect()
                }
            }))
        }
        (&TensorOp::MatMul { transposed }, [Data::Floats(a), Data::Floats(b)]) => {
            floats(product(a, b, transposed, shape)?)
        }

        (TensorOp::Pad(margins, fill), [x]) => {
            let before = Vec::from_iter(margins.iter().map(|margin| margin[0].at(size)));
            match x {
                Data::Floats(x) => Data::Floats(padded(x, &before, shape, *fill)),
                Data::Ints(x) => Data::Ints(padded(x, &before, shape, *fill as i64)),
            }
        }
        (&TensorOp::Scatter { axis, adds: true }, [x, Data::Ints(indices), updates]) => {
            let (mut sums, places) = (widened(x), reached(shape, indices, axis)?);
            places.into_iter().zip(widened(updates).values).for_each(|(at, update)| sums.values[at] += update);
            narrowed(sums, ty.dtype)
        }
        (TensorOp::Scan(steps), _) => floats(scan(steps, inputs, size)?),
        (TensorOp::Conv(conv), [Data::Floats(x), Data::Floats(filter)]) => {
            let filter = by_output(filter, conv, shape[1]);
            floats(spatial::convolve(&x.values, [&x.shape, shape], &filter, &vec![0.0; shape[1]], conv))
        }
        (TensorOp::Pool(pool), [Data::Floats(x)]) => floats(spatial::pool(&x.values, [&x.shape, shape], pool)),
        (&TensorOp::Resize { resize, channels_last }, [Data::Floats(x)]) => {
            floats(spatial::resize(&x.values, [&x.shape, shape], resize, channels_last))
        }
        (TensorOp::Random { .. }, _) => return None,
        _ => {
            let mut inputs = inputs.to_vec();
            let indices = op.indices().and_then(|place| inputs.remove(place).ints());
            match ty.dtype {
                DType::F32 => Data::Floats(moved(op, &all(&inputs, Data::floats)?, indices, shape, size)?),
                _ => Data::Ints(moved(op, &all(&inputs, Data::ints)?, indices, shape, size)?),
            }
        }
    })
}

fn all<'a, T>(inputs: &[&'a Data], view: fn(&Data) -> Option<&Array<T>>) -> Option<Vec<&'a Array<T>>> {
    inputs.iter().map(|input| view(input)).collect()
}

/// A row for each of so many `outputs`, as a layer has.
fn by_output(filter: &Array<f32>, conv: &Conv, outputs: usize) -> Matrix {
    let ([inputs, each, places], columns) = (filter.around(1), filter.values.len() / outputs);
    let transposed = |row: usize, column: usize| {
        ((row / each * (inputs / conv.groups) + column / places) * each + row % each) * places + column % places
    };
    let place = |row, column| if conv.transposed.is_some() { transposed(row, column) } else { row * columns + column };
    Matrix::from_fn(outputs, columns, |row, column| filter.values[place(row, column)])
}

/// So that one piece of arithmetic serves floats and integers.
fn widened(x: &Data) -> Array<f64> {
    match x {
        Data::Floats(x) => x.map(|&x| x.into()),
        Data::Ints(x) => x.map(|&x| x as f64),
    }
}

fn narrowed(x: Array<f64>, dtype: DType) -> Data {
    if dtype == DType::F32 { Data::Floats(x.map(|&x| x as f32)) } else { Data::Ints(x.map(|&x| x as i64)) }
}

/// Replaces each line along `axis` by the first `length` elements of what `change` makes of it.
fn along<T: Copy + Default>(x: &Array<T>, axis: usize, length: usize, change: impl Fn(Vec<T>) -> Vec<T>) -> Array<T> {
    let ([outer, given, inner], mut shape) = (x.around(axis), x.shape.clone());
    let mut values = vec![T::default(); outer * length * inner];
    for (outer, at) in (0..outer).flat_map(|outer| (0..inner).map(move |at| (outer, at))) {
        let line = change((0..given).map(|place| x.values[(outer * given + place) * inner + at]).collect());
        line.into_iter().zip(0..length).for_each(|(y, place)| values[(outer * length + place) * inner + at] = y);
    }
    shape[axis] = length;
    Array { shape, values }
}

fn ranked(line: &[f64], largest: bool) -> Vec<usize> {
    let mut places = Vec::from_iter(0..line.len());
    places.sort_by(|&a, &b| if largest { line[b].total_cmp(&line[a]) } else { line[a].total_cmp(&line[b]) });
    places
}

fn reduced(x: &Array<f64>, kind: Reduction, axis: usize) -> Option<Array<f64>> {
    let reduce = |line: Vec<f64>| match kind {
        Reduction::Sum => line.iter().sum(),
        Reduction::Mean => line.iter().sum::<f64>() / line.len() as f64,
        Reduction::Product => line.iter().product(),
        Reduction::Max => line.into_iter().fold(f64::NEG_INFINITY, f64::max),
        Reduction::Min => line.into_iter().fold(f64::INFINITY, f64::min),
        Reduction::ArgMax | Reduction::ArgMin => ranked(&line, kind == Reduction::ArgMax)[0] as f64,
    };
    let has_answer = x.shape[axis] > 0 || !matches!(kind, Reduction::ArgMax | Reduction::ArgMin);
    has_answer.then(|| along(x, axis, 1, |line| vec![reduce(line)]))
}

/// Over the second axis and the third, as networks often take it.
fn pixel_means(x: &Array<f32>) -> Vec<f32> {
    let (pixels, channels) = (x.shape[1] * x.shape[2], x.around(2)[2]);
    let means = |image: &[f32]| {
        let mut sums = vec![0.0; channels];
        for pixel in image.chunks_exact(channels) {
            sums.iter_mut().zip(pixel).for_each(|(sum, &x)| *sum += f64::from(x));
        }
        sums.into_iter().map(|sum| (sum / pixels as f64) as f32)
    };
    x.values.chunks_exact(pixels * channels).flat_map(means).collect()
}

pub fn product(a: &Array<f32>, b: &Array<f32>, transposed: bool, shape: &[usize]) -> Option<Vec<f32>> {
    let (batches, &[rows, columns]) = shape.split_last_chunk()?;
    let [(a, inner), (b, width)] = [a, b].map(|x| {
        let matrix = &x.shape[batches.len()..];
        (expanded(x, &[batches, matrix].concat()), matrix[1])
    });
    let mut values = vec![0.0; shape.iter().product()];
    if inner > 0 && !values.is_empty() {
        let pairs = a.chunks(rows * inner).zip(b.chunks(inner * columns));
        for (result, (a, b)) in values.chunks_mut(rows * columns).zip(pairs) {
            let b = View::row_major(b, width);
            multiply_into(result, columns, View::row_major(a, inner), if transposed { b.transpose() } else { b });
        }
    }
    Some(values)
}

fn scan(steps: &[Step], inputs: &[&Data], size: Size) -> Option<Vec<f32>> {
    let (sequence, mut states) = (inputs[1].floats()?, Vec::new());
    let mut values = Vec::from_iter(inputs.iter().map(|&input| input.clone()));
    for place in sequence.values.chunks(sequence.around(0)[2]) {
        values[1] = Data::Floats(Array::new(&sequence.shape[1..], place.to_vec()));
        for Step { op, inputs, ty, .. } in steps {
            let inputs = Vec::from_iter(inputs.iter().map(|&input| &values[input]));
            values.push(apply(&op.clone().into(), &inputs, ty, size)?);
        }
        states.extend(&values.last()?.floats()?.values);
        values.swap(0, inputs.len() + steps.iter().position(|step| step.is_state)?);
        values.truncate(inputs.len());
    }
    Some(states)
}
