//! Computes an operation beforehand: on constants, and on sizes, whose arithmetic then costs nothing at run time.

use super::ratio::truncated;
use crate::error::Result;
use crate::ir::eval::{apply, expanded, moved};
use crate::ir::{
    Array, Binary, Constant, DType, Data, Dim, Graph, Op, Reduction, Stored, TensorOp, TensorType, Unary, Value,
};

/// A size that takes more factors to write is left to the runtime.
const MOST_FACTORS: usize = 48;
/// And so is a longer list of sizes that vary.
const MOST_VARYING: usize = 64;

pub fn fold(graph: &Graph, op: &Op, inputs: &[Value], ty: &TensorType) -> Result<Option<Constant>> {
    let Some(shape) = ty.fixed() else { return Ok(None) };
    let op_of_tensors = if let Op::Tensor(op) = op { Some(op) } else { None };
    if shape.contains(&0) && !matches!(op, Op::Input(..) | Op::Output) {
        return Ok(empty(ty));
    }
    if let (Some(TensorOp::Cast(_) | TensorOp::Where), DType::I64) = (op_of_tensors, ty.dtype)
        && graph[inputs[0]].constant().is_none()
    {
        return Ok(truncated(graph, op, inputs, &shape).map(|sizes| settled(sizes, ty.dtype)));
    }
    let empties = Vec::from_iter(inputs.iter().map(|&input| empty(&graph[input].ty)));
    let constants: Option<Vec<&Constant>> =
        inputs.iter().zip(&empties).map(|(&input, empty)| graph[input].constant().or(empty.as_ref())).collect();
    let is_fixed = op_of_tensors.is_none_or(|op| op.sizes().iter().all(|size| size.as_signed().is_some()));
    let Some(constants) = constants.filter(|_| is_fixed) else { return Ok(None) };
    if let (Some(TensorOp::Reshape(_)), [Constant::Stored(stored)]) = (op_of_tensors, &constants[..]) {
        return Ok(Some(Constant::Stored(Stored { shape, ..stored.clone() })));
    }
    let data: Option<Vec<_>> = constants.iter().map(|constant| constant.data()).collect::<Result<_>>()?;
    Ok(match data {
        Some(data) => {
            let inputs = Vec::from_iter(data.iter().map(|it| &**it));
            apply(op, &inputs, ty, &|_| 0).map(|result| Constant::Data(ty.dtype, result))
        }
        None => op_of_tensors.and_then(|op| of_sizes(op, &constants, ty.dtype, &shape)),
    })
}

/// A tensor without elements is a constant, wherever it comes from.
fn empty(ty: &TensorType) -> Option<Constant> {
    let shape = ty.fixed().filter(|shape| shape.contains(&0))?;
    let none =
        if ty.dtype == DType::F32 { Data::Floats(Array::new(&shape, [])) } else { Data::Ints(Array::new(&shape, [])) };
    Some(Constant::Data(ty.dtype, none))
}

fn fixed(sizes: &Array<Dim>) -> Option<Array<i64>> {
    Some(Array::new(&sizes.shape, sizes.values.iter().map(Dim::as_signed).collect::<Option<Vec<_>>>()?))
}

fn settled(sizes: Array<Dim>, dtype: DType) -> Constant {
    fixed(&sizes).map_or(Constant::Sizes(sizes), |ints| Constant::Data(dtype, Data::Ints(ints)))
}

fn of_sizes(op: &TensorOp, inputs: &[&Constant], dtype: DType, shape: &[usize]) -> Option<Constant> {
    let mut inputs: Vec<Array<Dim>> = inputs.iter().map(|input| input.sizes()).collect::<Option<_>>()?;
    if shape.iter().product::<usize>() > MOST_VARYING {
        return None;
    }
    let x = &inputs[0].values;
    let values: Vec<Dim> = match *op {
        TensorOp::Unary(Unary::Neg) => x.iter().map(|size| -size.clone()).collect(),
        TensorOp::Unary(Unary::Abs) => x.iter().map(|size| size.clone().greater(-size.clone())).collect(),
        TensorOp::Cast(DType::Bool) => x
            .iter()
            .map(|size| binary(Binary::Less, &0.into(), &size.clone().greater(-size.clone())))
            .collect::<Option<_>>()?,
        TensorOp::Binary(op) => {
            let (a, b) = (expanded(&inputs[0], shape), expanded(&inputs[1], shape));
            a.iter().zip(&*b).map(|(a, b)| binary(op, a, b)).collect::<Option<_>>()?
        }
        TensorOp::Reduce(kind, _) if shape.iter().all(|&length| length == 1) => {
            let op = match kind {
                Reduction::Sum => Binary::Add,
                Reduction::Product => Binary::Mul,
                Reduction::Max => Binary::Max,
                Reduction::Min => Binary::Min,
                _ => return None,
            };
            vec![x[1..].iter().try_fold(x[0].clone(), |all, size| binary(op, &all, size))?]
        }
        _ => {
            let indices = match op.indices() {
                Some(place) => Some(fixed(&inputs.remove(place))?),
                None => None,
            };
            moved(op, &Vec::from_iter(&inputs), indices.as_ref(), shape, &|_| 0)?.values
        }
    };
    values.iter().all(|size| size.complexity() <= MOST_FACTORS).then(|| settled(Array::new(shape, values), dtype))
}

/// A comparison only if it comes out alike at every size.
fn binary(op: Binary, a: &Dim, b: &Dim) -> Option<Dim> {
    let lead = || (b.clone() - a.clone()).range();
    let decided = |always: bool, never: bool| (always || never).then(|| usize::from(always).into());
    // Rounding down is rounding toward 0 only for what is not negative.
    let rounds_down = || op == Binary::Mod || a.range().0 >= 0;
    let fits = |times: &Dim| {
        let rest = a.clone() - times.clone() * b;
        rest.range().0 >= 0 && (b.clone() - rest).range().0 > 0
    };
    let quotient = || match b.constant() {
        Some(divisor @ 1..) if rounds_down() => Some(a.clone() / divisor),
        Some(divisor @ 1..) => Some(a.clone().greater(0.into()) / divisor - (-a.clone()).greater(0.into()) / divisor),
        // A place that is taken modulo its axis, as in `roll`, goes round once at most.
        _ => a.divided(b).or_else(|| [0, 1, -1].map(Dim::signed).into_iter().find(fits).filter(|_| rounds_down())),
    };
    let result = match op {
        Binary::Add => a.clone() + b.clone(),
        Binary::Sub => a.clone() - b.clone(),
        Binary::Mul => a.clone() * b,
        Binary::Div => quotient()?,
        Binary::Mod | Binary::Fmod => a.clone() - quotient()? * b,
        Binary::Min => a.clone().lesser(b.clone()),
        Binary::Max => a.clone().greater(b.clone()),
        Binary::Equal => decided(lead() == (0, 0), lead().0 > 0 || lead().1 < 0)?,
        Binary::Less => decided(lead().0 > 0, lead().1 <= 0)?,
        Binary::LessEqual => decided(lead().0 >= 0, lead().1 < 0)?,
        Binary::Pow | Binary::And | Binary::Or | Binary::Xor => return None,
    };
    (result.complexity() <= MOST_FACTORS).then_some(result)
}
