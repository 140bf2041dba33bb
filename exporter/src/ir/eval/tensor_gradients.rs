//! The gradients of the tensor operations that transformers are made of.

use super::each::{joined, parts};
use super::movement::{expanded, moved};
use super::sample::Sizes;
use super::{scalar, tensor};
use crate::ir::{Array, Binary, DType, Reduction, TensorOp, TensorType};
use crate::math::{self, Matrix};

pub fn passes(op: &TensorOp) -> bool {
    use TensorOp::*;
    matches!(op, Cast(_) | Unary(_) | Binary(_) | Reduce(Reduction::Sum | Reduction::Mean, _) | Softmax(_))
        || matches!(op, MatMul { .. } | Where | Reshape(_) | Transpose(_) | Expand(_) | Slice { .. } | Flip(_))
        || matches!(op, Concat(_) | Select(_) | Gather(_))
}

/// For each input, given the gradient of the result.
pub fn of_inputs(
    op: &TensorOp,
    inputs: &[(&Matrix, &TensorType)],
    (gradient, ty): (&Matrix, &TensorType),
    sizes: &[Sizes],
) -> Vec<Matrix> {
    let arrays =
        |x, ty| parts(x, ty, sizes).into_iter().map(|(shape, values)| Array { shape, values: values.to_vec() });
    let mut samples = Vec::from_iter(inputs.iter().map(|&(x, ty)| arrays(x, ty)));
    let mut found = vec![Vec::new(); inputs.len()];
    for (g, sizes) in arrays(gradient, ty).zip(sizes) {
        let x = Vec::from_iter(samples.iter_mut().flat_map(Iterator::next));
        let mut totals = Vec::from_iter(x.iter().map(|x| vec![0.0; x.values.len()]));
        if inputs.iter().any(|it| it.1.dtype == DType::F32) && !g.values.is_empty() {
            add_gradients(op, &x, &g, sizes, &mut totals);
        }
        found.iter_mut().zip(totals).for_each(|(found, total)| found.push(total));
    }
    inputs.iter().zip(found).map(|(input, parts)| joined(input.1, parts)).collect()
}

fn add_gradients(
    op: &TensorOp,
    x: &[Array<f32>],
    g: &Array<f32>,
    sizes: &Sizes,
    totals: &mut [Vec<f32>],
) -> Option<()> {
    // For each element of a tensor of that shape, the element of an input that is stretched to it.
    let sources = |input: usize, shape: &[usize]| {
        expanded(&Array::new(&x[input].shape, 0..x[input].values.len()), shape).into_owned()
    };
    match *op {
        TensorOp::Cast(_) => totals[0].clone_from(&g.values),
        TensorOp::Unary(op) => {
            let each = g.values.iter().zip(&x[0].values);
            totals[0] = each.map(|(g, &x)| g * slope(|x| scalar::of_float(op, x), x)).collect();
        }
        TensorOp::Binary(op) => {
            for ((i, j), g) in sources(0, &g.shape).into_iter().zip(sources(1, &g.shape)).zip(&g.values) {
                let (a, b) = (x[0].values[i], x[1].values[j]);
                let slopes = match op {
                    Binary::Add => [1.0, 1.0],
                    Binary::Sub => [1.0, -1.0],
                    Binary::Mul => [b, a],
                    Binary::Div => [1.0 / b, -a / b / b],
                    _ => [slope(|a| scalar::of_floats(op, a, b), a), slope(|b| scalar::of_floats(op, a, b), b)],
                };
                totals[0][i] += g * slopes[0];
                totals[1][j] += g * slopes[1];
            }
        }
        TensorOp::Reduce(kind, _) => {
            let share = if kind == Reduction::Mean { g.values.len() as f32 / x[0].values.len() as f32 } else { 1.0 };
            math::add_scaled(&mut totals[0], share, &expanded(g, &x[0].shape));
        }
        TensorOp::Softmax(axis) => {
            let [outer, length, inner] = g.around(axis);
            for line in 0..outer * inner {
                let places = (0..length).map(|at| (line / inner * length + at) * inner + line % inner);
                let [mut chances, mut line] =
                    [&x[0], g].map(|it| Vec::from_iter(places.clone().map(|at| it.values[at])));
                math::softmax(&mut chances, 1.0);
                math::through_softmax(&mut line, &chances, 1.0);
                places.zip(line).for_each(|(at, g)| totals[0][at] = g);
            }
        }
        TensorOp::MatMul { transposed } => {
            let rank = g.shape.len();
            let swapped = |it: &Array<f32>| {
                let order = Vec::from_iter((0..rank - 2).chain([rank - 1, rank - 2]));
                let shape = Vec::from_iter(order.iter().map(|&axis| it.shape[axis]));
                moved(&TensorOp::Transpose(order), &[it], None, &shape, &|symbol| sizes.of(symbol))
            };
            let second = if transposed { (&swapped(g)?, &x[0], false) } else { (&swapped(&x[0])?, g, false) };
            for (input, (a, b, transposed)) in [(g, &x[1], !transposed), second].into_iter().enumerate() {
                let shape = [&g.shape[..rank - 2], &x[input].shape[rank - 2..]].concat();
                let found = sources(input, &shape).into_iter().zip(tensor::product(a, b, transposed, &shape)?);
                found.for_each(|(at, g)| totals[input][at] += g);
            }
        }
        // Moving the places of the elements shows where each went.
        _ => {
            let places =
                |(input, x): (usize, &Array<f32>)| Array::new(&x.shape, (0..x.values.len()).map(|at| (input, at)));
            let mut places = Vec::from_iter(x.iter().enumerate().map(places));
            let indices = op.indices().map(|input| (places.remove(input), x[input].map(|&it| it as i64)).1);
            let origins = moved(op, &Vec::from_iter(&places), indices.as_ref(), &g.shape, &|symbol| sizes.of(symbol))?;
            origins.values.into_iter().zip(&g.values).for_each(|((input, at), g)| totals[input][at] += g);
        }
    }
    Some(())
}

/// By a central difference that stays on one side of 0, where a root or a logarithm ends.
fn slope(function: impl Fn(f32) -> f32, x: f32) -> f32 {
    let step = if function(-x.abs()).is_nan() { x.abs() } else { x.abs().max(1.0) } / 256.0;
    Some((function(x + step) - function(x - step)) / (2.0 * step)).filter(|it| it.is_finite()).unwrap_or(0.0)
}
