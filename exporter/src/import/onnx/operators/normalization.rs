//! Norms, spelled out. Fusing finds again those that have a kernel, and folds constant ones into their layer.

use super::table::*;

pub const OPERATORS: Table = &[
    ("BatchNormalization", batch),
    ("GroupNormalization", group),
    ("InstanceNormalization", instance),
    ("LayerNormalization", layer),
    ("LpNormalization", lp),
    ("RMSNormalization", root_mean_square),
];

fn epsilon(call: &Call) -> f32 {
    call.float("epsilon", 1e-5)
}

/// Over the axes from `first` on: the result, the mean and the deviation.
fn standardized<'a>(call: &Call, x: Expr<'a>, first: usize) -> Built<[Expr<'a>; 3]> {
    let axes = first..x.rank()?;
    let mean = x.reduce(Reduction::Mean, axes.clone());
    let deviation = (((x - mean) * (x - mean)).reduce(Reduction::Mean, axes) + epsilon(call)).sqrt();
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
    one(by_channel(standardized(call, x, 2)?[0], scale, bias)?)
}

fn group<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    let ([x, scale, bias], groups) = (call.inputs()?, call.count("num_groups", 0)?);
    let by_group = [groups.into(), x.length(1)? / groups];
    let normal = standardized(call, x.reshape_axes(1, 2, &by_group), 2)?[0];
    // Before opset 21 there is one of each for a group.
    let [scale, bias] = [scale, bias].map(|it| if call.opset < 21 { it.unsqueeze(1).expand(&by_group) } else { it });
    one(by_channel(normal.reshape(&x.shape()?), scale, bias)?)
}

fn layer<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    let [normal, mean, deviation] = standardized(call, call.input(0)?, call.axis(-1)?)?;
    let scaled = normal * call.input(1)?;
    Ok(vec![call.optional(2).map_or(scaled, |bias| scaled + bias), mean, deviation.like(1.0) / deviation])
}

fn root_mean_square<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    let [x, scale] = call.inputs()?;
    one(x / ((x * x).reduce(Reduction::Mean, call.axis(-1)?..x.rank()?) + epsilon(call)).sqrt() * scale)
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
