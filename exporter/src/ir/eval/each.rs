//! Runs a tensor operation on each sample of a batch, whose values lie end to end.

use std::f32::consts::TAU;

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use super::sample::Sizes;
use super::scalar;
use super::tensor::apply;
use crate::ir::{Array, Binary, DType, Data, Graph, Op, TensorOp, TensorType, Unary, Value};
use crate::math::{self, Matrix, vectorized};

/// The shape and the elements that one sample has of a value.
pub type Part<'a> = (Vec<usize>, &'a [f32]);

pub fn parts<'a>(x: &'a Matrix, ty: &TensorType, sizes: &[Sizes]) -> Vec<Part<'a>> {
    let mut rest = x.values();
    let part = |shape: Vec<usize>| rest.split_off(..shape.iter().product()).map(|values| (shape, values));
    sizes.iter().map(|sizes| sizes.shape(ty)).filter_map(part).collect()
}

/// The reverse. A last dimension that varies is held as a single column.
pub fn joined(ty: &TensorType, parts: impl IntoIterator<Item = Vec<f32>>) -> Matrix {
    let values = parts.into_iter().reduce(|mut all, part| {
        all.extend(part);
        all
    });
    Matrix::new(ty.shape.last().and_then(|dim| dim.constant()).unwrap_or(1).max(1), values.unwrap_or_default())
}

/// Any operation that needs no weights, and what it shows of `sizes`. `None` where [`apply`] gives nothing.
pub fn applied(graph: &Graph, value: Value, inputs: &[&Matrix], sizes: &mut [Sizes]) -> Option<Matrix> {
    let node = &graph[value];
    let types = Vec::from_iter(node.inputs.iter().map(|&input| &graph[input].ty));
    let inputs = Vec::from_iter(inputs.iter().zip(&types).map(|(x, ty)| parts(x, ty, sizes)));
    let result = |(sample, sizes): (usize, &mut Sizes)| {
        if let Some(&TensorOp::Random { is_normal, .. }) = node.tensor_op() {
            return Some(noise(is_normal, sizes.shape(&node.ty).iter().product()));
        }
        let data = |(parts, ty): (&Vec<Part>, &&TensorType)| match (&parts[sample], ty.dtype) {
            ((shape, values), DType::F32) => Data::Floats(Array { shape: shape.clone(), values: values.to_vec() }),
            ((shape, values), _) => Data::Ints(Array::new(shape, values.iter().map(|&x| x as i64))),
        };
        let inputs = Vec::from_iter(inputs.iter().zip(&types).map(data));
        let result = apply(&node.op, &Vec::from_iter(&inputs), &node.ty, &|symbol| sizes.of(symbol))?;
        sizes.learn(&node.ty, result.shape());
        Some(match result {
            Data::Floats(floats) => floats.values,
            Data::Ints(ints) => ints.map(|&x| x as f32).values,
        })
    };
    Some(joined(&node.ty, sizes.iter_mut().enumerate().map(result).collect::<Option<Vec<_>>>()?))
}

/// Whether [`update`] takes the node. Those are the ones in which a network spends its time.
pub fn works_in_place(graph: &Graph, value: Value) -> bool {
    let node = &graph[value];
    let input = |index: usize| &graph[node.inputs[index]].ty;
    match node.tensor_op().filter(|_| node.ty.dtype == DType::F32 && !node.ty.can_be_empty()) {
        Some(TensorOp::Unary(Unary::Sigmoid | Unary::Hardswish)) => true,
        Some(TensorOp::Softmax(axis)) => *axis + 1 == node.ty.shape.len() && node.ty.shape[*axis].constant().is_some(),
        Some(TensorOp::Binary(Binary::Add | Binary::Mul)) => {
            let second = &input(1).shape;
            let repeated = &second[second.iter().take_while(|dim| dim.is_one()).count()..];
            *input(0) == node.ty && node.ty.shape.ends_with(repeated)
        }
        _ => false,
    }
}

/// Turns the node's first input into its result.
pub fn update(graph: &Graph, value: Value, x: &mut Matrix, others: &[&Matrix], sizes: &[Sizes]) {
    let node = &graph[value];
    match node.op {
        Op::Tensor(TensorOp::Unary(Unary::Sigmoid)) => x.update_values(|x| 1.0 / (1.0 + math::exp((-x).min(80.0)))),
        Op::Tensor(TensorOp::Unary(Unary::Hardswish)) => x.update_values(|x| scalar::of_float(Unary::Hardswish, x)),
        Op::Tensor(TensorOp::Binary(op)) => {
            let mut rest = x.values_mut();
            for ((_, b), sizes) in parts(others[0], &graph[node.inputs[1]].ty, sizes).into_iter().zip(sizes) {
                let runs = rest.split_off_mut(..sizes.shape(&node.ty).iter().product()).unwrap_or_default();
                vectorized!(for a in runs.chunks_exact_mut(b.len()) {
                    a.iter_mut().zip(b).for_each(|(a, b)| *a = if op == Binary::Add { *a + b } else { *a * b });
                });
            }
        }
        _ => x.update_rows(|_, row| math::softmax(row, 1.0)),
    }
}

/// The same in every run, so that two can be compared.
fn noise(is_normal: bool, count: usize) -> Vec<f32> {
    let mut random = ChaCha8Rng::seed_from_u64(count as u64);
    let draw = |_| {
        let [a, b]: [f32; 2] = random.random();
        if is_normal { (-2.0 * libm::logf(1.0 - a)).sqrt() * libm::cosf(TAU * b) } else { a }
    };
    (0..count).map(draw).collect()
}
