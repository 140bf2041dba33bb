//! Operators that work along axes, and products of matrices.

use super::table::*;

pub const OPERATORS: Table = &[
    ("ArgMax", |it| place(it, Reduction::ArgMax)),
    ("ArgMin", |it| place(it, Reduction::ArgMin)),
    ("CumSum", running_sum),
    ("Gemm", gemm),
    ("LogSoftmax", |it| softmax(it, TensorOp::LogSoftmax)),
    ("MatMul", |it| one(it.input(0)?.matmul(it.input(1)?))),
    ("ReduceL1", |it| reduce(it, |x, axes| x.unary(Unary::Abs).reduce(Reduction::Sum, axes))),
    ("ReduceL2", |it| reduce(it, |x, axes| (x * x).reduce(Reduction::Sum, axes).cast(DType::F32).sqrt())),
    ("ReduceLogSum", |it| reduce(it, |x, axes| x.reduce(Reduction::Sum, axes).unary(Unary::Log))),
    ("ReduceLogSumExp", |it| reduce(it, log_sum_exp)),
    ("ReduceMax", |it| reduce(it, |x, axes| x.reduce(Reduction::Max, axes))),
    ("ReduceMean", |it| reduce(it, |x, axes| x.cast(DType::F32).reduce(Reduction::Mean, axes))),
    ("ReduceMin", |it| reduce(it, |x, axes| x.reduce(Reduction::Min, axes))),
    ("ReduceProd", |it| reduce(it, |x, axes| x.reduce(Reduction::Product, axes))),
    ("ReduceSum", |it| reduce(it, |x, axes| x.reduce(Reduction::Sum, axes))),
    ("ReduceSumSquare", |it| reduce(it, |x, axes| (x * x).reduce(Reduction::Sum, axes))),
    ("Softmax", |it| softmax(it, TensorOp::Softmax)),
    ("TopK", top),
];

fn reduce<'a>(call: &Call<'a, '_>, reduce: fn(Expr<'a>, Vec<usize>) -> Expr<'a>) -> Outputs<'a> {
    let (x, rank) = (call.input(0)?, call.input(0)?.rank()?);
    let axes = call.axes(1, rank)?.filter(|axes| !axes.is_empty() || call.flag("noop_with_empty_axes", false));
    let axes = axes.unwrap_or_else(|| (0..rank).collect());
    let numbers = if x.dtype() == DType::Bool { x.cast(DType::I64) } else { x };
    kept(call, reduce(numbers, axes.clone()).cast(x.dtype()), &axes)
}

/// Without the reduced axes, unless the node keeps them.
fn kept<'a>(call: &Call<'a, '_>, reduced: Expr<'a>, axes: &[usize]) -> Outputs<'a> {
    let gone = (0..reduced.rank()?).rev().filter(|axis| axes.contains(axis) && !call.flag("keepdims", true));
    one(gone.fold(reduced, Expr::squeeze))
}

fn log_sum_exp(x: Expr<'_>, axes: Vec<usize>) -> Expr<'_> {
    let most = x.reduce(Reduction::Max, axes.clone()).clamp(f32::MIN, f32::MAX);
    (x - most).unary(Unary::Exp).reduce(Reduction::Sum, axes).unary(Unary::Log) + most
}

fn place<'a>(call: &Call<'a, '_>, kind: Reduction) -> Outputs<'a> {
    let (x, axis) = (call.input(0)?, call.axis(0)?);
    let place = match call.flag("select_last_index", false) {
        false => x.reduce(kind, [axis]),
        true => -x.flip(axis).reduce(kind, [axis]) + &(x.length(axis)? - 1.into()),
    };
    kept(call, place, &[axis])
}

fn running_sum<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    let x = call.input(0)?;
    let axis = *call.axes(1, x.rank()?)?.unwrap_or_default().first().ok_or("`axis` is missing")?;
    let turned = |x: Expr<'a>| if call.flag("reverse", false) { x.flip(axis) } else { x };
    let mut margins = vec![<[Dim; 2]>::default(); x.rank()? - axis];
    if call.flag("exclusive", false) {
        margins[0] = [1, -1].map(Dim::signed);
    }
    one(turned(turned(x).pad(&margins, 0.0).then(TensorOp::CumSum(axis))))
}

/// Before opset 13, it works on all the axes from its own on.
fn softmax<'a>(call: &Call<'a, '_>, op: fn(usize) -> TensorOp) -> Outputs<'a> {
    let (x, is_old) = (call.input(0)?, call.opset < 13);
    let axis = call.axis(if is_old { 1 } else { -1 })?;
    one(if is_old { x.flatten(axis, x.rank()?) } else { x }.then(op(axis)).reshape(&x.shape()?))
}

fn top<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    let count = call.sizes(1, "")?.and_then(|mut it| it.pop()).unwrap_or(Dim::signed(call.int("k", -1)));
    Ok(call.input(0)?.top(call.axis(-1)?, count, call.flag("largest", true)).to_vec())
}

fn gemm<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    let [a, b] = call.inputs()?;
    let a = if call.flag("transA", false) { a.swap(0, 1) } else { a };
    let product =
        if call.flag("transB", false) { a.matmul_transposed(b) } else { a.matmul(b) } * call.float("alpha", 1.0);
    one(call.optional(2).map_or(product, |addend| product + addend * call.float("beta", 1.0)))
}
