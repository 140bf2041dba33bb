//! Operators that work along axes, and products of matrices.

use super::einsum::einsum;
use super::table::*;

pub const OPERATORS: Table = &[
    ("ArgMax", |it| place(it, Reduction::ArgMax)),
    ("ArgMin", |it| place(it, Reduction::ArgMin)),
    ("CumSum", running_sum),
    ("Einsum", einsum),
    ("Gemm", gemm),
    ("Hardmax", |it| softmax(it, hardmax)),
    ("LogSoftmax", |it| softmax(it, |x, axis| Ok(x.then(TensorOp::LogSoftmax(axis))))),
    ("MatMul", |it| one(it.input(0)?.matmul(it.input(1)?))),
    ("ReduceL1", |it| reduce(it, |x, axes| x.abs().reduce(Reduction::Sum, axes))),
    ("ReduceL2", |it| reduce(it, |x, axes| (x * x).reduce(Reduction::Sum, axes).cast(DType::F32).sqrt())),
    ("ReduceLogSum", |it| reduce(it, |x, axes| x.reduce(Reduction::Sum, axes).unary(Unary::Log))),
    ("ReduceLogSumExp", |it| reduce(it, log_sum_exp)),
    ("ReduceMax", |it| reduce(it, |x, axes| x.reduce(Reduction::Max, axes))),
    ("ReduceMean", |it| reduce(it, |x, axes| x.cast(DType::F32).reduce(Reduction::Mean, axes))),
    ("ReduceMin", |it| reduce(it, |x, axes| x.reduce(Reduction::Min, axes))),
    ("ReduceProd", |it| reduce(it, |x, axes| x.reduce(Reduction::Product, axes))),
    ("ReduceSum", |it| reduce(it, |x, axes| x.reduce(Reduction::Sum, axes))),
    ("ReduceSumSquare", |it| reduce(it, |x, axes| (x * x).reduce(Reduction::Sum, axes))),
    ("Softmax", |it| softmax(it, |x, axis| Ok(x.softmax(axis)))),
    ("TopK", top),
];

fn reduce<'a>(call: &Call<'a, '_>, reduce: fn(Expr<'a>, Vec<usize>) -> Expr<'a>) -> Outputs<'a> {
    let (x, rank) = (call.input(0)?, call.input(0)?.rank()?);
    let axes = call.axes(1, rank)?.filter(|axes| !axes.is_empty() || call.flag("noop_with_empty_axes", false));
    let axes = axes.unwrap_or_else(|| (0..rank).collect());
    let reduced = match x.dtype() {
        DType::Bool => reduce(x.cast(DType::I64), axes.clone()).greater(0.0),
        dtype => reduce(x, axes.clone()).cast(dtype),
    };
    kept(call, reduced, &axes)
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
    let shift = i64::from(call.flag("exclusive", false));
    one(turned(turned(x).pad_axis(axis, [shift, -shift].map(Dim::signed)).then(TensorOp::CumSum(axis))))
}

/// Before opset 13, it works on all the axes from its own on.
fn softmax<'a>(call: &Call<'a, '_>, op: fn(Expr<'a>, usize) -> Built<Expr<'a>>) -> Outputs<'a> {
    let (x, is_old) = (call.input(0)?, call.opset < 13);
    let axis = call.axis(if is_old { 1 } else { -1 })?;
    one(op(if is_old { x.flatten(axis, x.rank()?) } else { x }, axis)?.reshape(&x.shape()?))
}

fn hardmax(x: Expr<'_>, axis: usize) -> Built<Expr<'_>> {
    let places = x.builder.range(&x.length(axis)?).along(axis, x.rank()?);
    Ok(places.equal(x.reduce(Reduction::ArgMax, [axis])).cast(x.dtype()))
}

fn top<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    let count = call.sizes(1, "")?.and_then(|mut it| it.pop()).unwrap_or(Dim::signed(call.int("k", -1)));
    let (x, axis) = (call.input(0)?, call.axis(-1)?);
    let [values, places] = x.top(axis, count.clone(), call.flag("largest", true));

    // The kernel takes equal elements in any order, so they are sorted again: by their run among the values, then by place.
    let behind = |x: Expr<'a>| x.pad_axis(axis, [1.into(), 0.into()]).split(axis, [count.clone(), 1.into()]);
    let runs = (!values.equal(behind(values)[0])).cast(DType::I64).then(TensorOp::CumSum(axis));
    let length = x.length(axis)?;
    let of_all = behind(runs)[1].only_if(x.equal(behind(values)[1]), &(length.clone() + 1.into()));
    let keys = of_all.scatter(axis, places, runs, false) * &length + call.builder.range(&length).along(axis, x.rank()?);
    Ok(vec![values, keys.top(axis, count.clone(), false)[1]])
}

pub fn gemm<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    let [a, b] = call.inputs()?;
    let a = if call.flag("transA", false) { a.swap(0, 1) } else { a };
    let product =
        if call.flag("transB", false) { a.matmul_transposed(b) } else { a.matmul(b) } * call.float("alpha", 1.0);
    one(call.optional(2).map_or(product, |addend| product + addend * call.float("beta", 1.0)))
}
