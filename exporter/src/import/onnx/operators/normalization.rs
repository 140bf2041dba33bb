//! Norms, spelled out. Fusing finds again those that have a kernel, and folds constant ones into their layer.

use super::table::*;
use crate::ir::Window;

pub const OPERATORS: Table = &[
    ("BatchNormalization", batch),
    ("GroupNormalization", group),
    ("InstanceNormalization", instance),
    ("LRN", local_response),
    ("LayerNormalization", layer),
    ("LpNormalization", lp),
    ("MeanVarianceNormalization", mean_variance),
    ("RMSNormalization", |it| one(by_root_mean_square(it.input(0)?, it.axis(-1)?, epsilon(it))? * it.input(1)?)),
];

fn epsilon(call: &Call) -> f32 {
    call.float("epsilon", 1e-5)
}

/// Over the axes from `first` on: the result, the mean and the deviation.
pub fn standardized(x: Expr<'_>, first: usize, epsilon: f32) -> Built<[Expr<'_>; 3]> {
    let axes = first..x.rank()?;
    let mean = x.reduce(Reduction::Mean, axes.clone());
    let deviation = (((x - mean) * (x - mean)).reduce(Reduction::Mean, axes) + epsilon).sqrt();
    Ok([(x - mean) / deviation, mean, deviation])
}

fn by_channel<'a>(x: Expr<'a>, scale: Expr<'a>, bias: Expr<'a>) -> Built<Expr<'a>> {
    Ok(x * scale.along(1, x.rank()?) + bias.along(1, x.rank()?))
}

fn batch<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    if call.flag("training_mode", false) || !call.flag("spatial", true) {
        return Err("only its form for inference is supported".into());
    }
    let [x, scale, bias, mean, variance] = call.inputs()?;
    let scale = scale / (variance + epsilon(call)).sqrt();
    one(by_channel(x, scale, bias - mean * scale)?)
}

fn instance<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    let [x, scale, bias] = call.inputs()?;
    one(by_channel(standardized(x, 2, epsilon(call))?[0], scale, bias)?)
}

fn group<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    let ([x, scale, bias], groups) = (call.inputs()?, call.count("num_groups", 0)?);
    let by_group = [groups.into(), x.length(1)? / groups];
    let normal = standardized(x.reshape_axes(1, 2, &by_group), 2, epsilon(call))?[0];
    // Before opset 21 there is one of each for a group.
    let [scale, bias] = [scale, bias].map(|it| if call.opset < 21 { it.unsqueeze(1).expand(&by_group) } else { it });
    one(by_channel(normal.reshape(&x.shape()?), scale, bias)?)
}

fn layer<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    let [normal, mean, deviation] = standardized(call.input(0)?, call.axis(-1)?, epsilon(call))?;
    Ok(vec![call.plus(normal * call.input(1)?, 2), mean, deviation.like(1.0) / deviation])
}

fn lp<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    let (x, axes) = (call.input(0)?, [call.axis(-1)?]);
    let length = match call.int("p", 2) {
        1 => x.unary(Unary::Abs).reduce(Reduction::Sum, axes),
        2 => (x * x).reduce(Reduction::Sum, axes).sqrt(),
        other => return unsupported("p", other),
    };
    one(x / length.max(f32::MIN_POSITIVE))
}

pub fn by_root_mean_square(x: Expr<'_>, first: usize, epsilon: f32) -> Built<Expr<'_>> {
    Ok(x / ((x * x).reduce(Reduction::Mean, first..x.rank()?) + epsilon).sqrt())
}

fn mean_variance<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    let x = call.input(0)?;
    let axes = call.axes(usize::MAX, x.rank()?)?.unwrap_or(vec![0, 2, 3]);
    let centred = x - x.reduce(Reduction::Mean, axes.clone());
    one(centred / ((centred * centred).reduce(Reduction::Mean, axes).sqrt() + 1e-9))
}

fn local_response<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    let (x, size) = (call.input(0)?, call.count("size", 0)?);
    let mut windows = vec![Window::POINT; x.rank()?.saturating_sub(2)];
    windows.insert(0, Window { size, ..Window::POINT });
    let sums = (x * x).pad_axis(1, [(size - 1) / 2, size / 2].map(Dim::from)).slide(&windows, Binary::Add);
    let base = sums * (call.float("alpha", 1e-4) / size as f32) + call.float("bias", 1.0);
    one(x / base.binary(Binary::Pow, call.float("beta", 0.75)))
}
