//! Resizing. The usual forms have kernels, and any other is looked up an axis at a time.

use super::table::*;
use crate::ir::{Coordinates, Resize};

pub const OPERATORS: Table = &[("Resize", resize), ("Upsample", resize)];

/// What becomes of one axis.
struct Stretch<'a> {
    axis: usize,
    length: Dim,
    count: Dim,
    scale: Expr<'a>,
    /// Whether the scale is just the ratio of the two.
    is_exact: bool,
}

/// How the node places and picks pixels. Before opset 11 it has no choice.
fn modes<'b>(call: &Call<'_, 'b>) -> [&'b str; 2] {
    match call.opset < 11 {
        true => ["asymmetric", "floor"],
        false => {
            [call.text("coordinate_transformation_mode", "half_pixel"), call.text("nearest_mode", "round_prefer_floor")]
        }
    }
}

fn resize<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    let (x, stretches) = (call.input(0)?, stretches(call)?);
    if call.flag("antialias", false) && stretches.iter().any(|it| it.scale.scalar().is_none_or(|scale| scale < 1.0)) {
        return unsupported("antialias", 1);
    }
    if let Some(resize) = with_kernel(call, x, &stretches) {
        let op = TensorOp::Resize { resize, channels_last: false };
        return one(if x.rank()? == 3 { x.unsqueeze(2).then(op).squeeze(2) } else { x.then(op) });
    }
    stretches.iter().try_fold(x, |x, stretch| look_up(call, x, stretch)).and_then(one)
}

/// Of the axes that change.
fn stretches<'a>(call: &Call<'a, '_>) -> Built<Vec<Stretch<'a>>> {
    let (shape, float) = (call.input(0)?.shape()?, |value: f32| call.builder.floats(&[], [value]));
    let axes = call.axes(usize::MAX, shape.len())?.unwrap_or_else(|| (0..shape.len()).collect());
    let scales = match call.optional(if call.opset < 11 { 1 } else { 2 }) {
        Some(scales) => scales.as_floats()?.ok_or("`scales` must be constant")?,
        None => call.attribute("scales").map(|it| it.floats.clone()).unwrap_or_default(),
    };
    let scaled = |axis: usize, scale: f32| {
        let length = shape[axis].clone();
        let parts = (1..=64).find(|&parts| (scale * parts as f32).fract() == 0.0);
        let count = match (length.constant(), parts) {
            _ if !(scale > 0.0 && scale < 1e6) => return unsupported("scales", scale),
            (Some(length), _) => Dim::from((length as f32 * scale) as usize),
            (_, Some(parts)) => length.clone() * &((scale * parts as f32) as usize).into() / parts,
            _ => return Err(format!("a scale of {scale} needs a fixed size, not {length}").into()),
        };
        let is_exact = parts.is_some_and(|parts| {
            count.clone() * &parts.into() == length.clone() * &((scale * parts as f32) as usize).into()
        });
        Ok(Stretch { axis, length, count, scale: float(scale), is_exact })
    };
    let sized = |axis: usize, count: Dim| Stretch {
        axis,
        length: shape[axis].clone(),
        scale: float(0.0).like(&count) / &shape[axis],
        count,
        is_exact: true,
    };
    let mut all: Vec<Stretch> = match scales.is_empty() {
        true => axes.iter().zip(call.required_sizes(3, "sizes")?).map(|(&axis, count)| sized(axis, count)).collect(),
        false => axes.iter().zip(scales).map(|(&axis, scale)| scaled(axis, scale)).collect::<Built<_>>()?,
    };
    if let policy @ ("not_larger" | "not_smaller") = call.text("keep_aspect_ratio_policy", "stretch") {
        let scales: Option<Vec<f64>> = all.iter().map(|it| it.scale.scalar()).collect();
        let scale =
            scales.and_then(|it| it.into_iter().reduce(if policy == "not_larger" { f64::min } else { f64::max }));
        let scale = scale.ok_or("keeping the aspect ratio needs fixed sizes")?;
        for it in &mut all {
            (it.count, it.scale, it.is_exact) =
                (((it.length.bound() as f64 * scale).round() as usize).into(), float(scale as f32), false);
        }
    }
    if all.len() != axes.len() {
        return Err("it has fewer scales or sizes than axes".into());
    }
    all.retain(|it| it.count != it.length || !it.is_exact);
    Ok(all)
}

fn with_kernel(call: &Call, x: Expr, stretches: &[Stretch]) -> Option<Resize> {
    let shape =
        x.shape().ok().filter(|it| matches!(it.len(), 3 | 4) && x.dtype() == DType::F32 && !stretches.is_empty())?;
    let mut sizes = [Dim::from(1), Dim::from(1)];
    sizes[4 - shape.len()..].clone_from_slice(&shape[2..]);
    let before = sizes.clone();
    for it in stretches {
        *sizes.get_mut(it.axis.checked_sub(2)? + 4 - shape.len()).filter(|_| it.is_exact)? = it.count.clone();
    }
    let bilinear = |coordinates| Some(Resize::Bilinear([sizes[0].constant()?, sizes[1].constant()?], coordinates));
    match (call.text("mode", "nearest"), modes(call)) {
        ("nearest", ["asymmetric" | "tf_half_pixel_for_nn", "floor"])
        | ("nearest", ["half_pixel" | "pytorch_half_pixel", "round_prefer_floor" | "round_prefer_ceil"]) => {
            let [down, across] =
                [0, 1].map(|at| sizes[at].divided(&before[at])?.constant().filter(|times| (1..=16).contains(times)));
            Some(Resize::Repeat([down?, across?]))
        }
        ("linear", ["half_pixel", _]) => bilinear(Coordinates::HalfPixel),
        ("linear", ["pytorch_half_pixel", _]) if stretches.iter().all(|it| !it.count.is_one()) => {
            bilinear(Coordinates::HalfPixel)
        }
        ("linear", ["align_corners", _]) => bilinear(Coordinates::AlignCorners),
        ("linear", ["asymmetric", _]) => bilinear(Coordinates::Asymmetric),
        _ => None,
    }
}

fn look_up<'a>(
    call: &Call,
    x: Expr<'a>,
    &Stretch { axis, ref length, ref count, scale, .. }: &Stretch<'a>,
) -> Built<Expr<'a>> {
    let ([coordinates, rounding], placed) = (modes(call), |coordinates| scale.places(coordinates, length, count));
    let places = match coordinates {
        "pytorch_half_pixel" if count.is_one() => placed(Coordinates::Asymmetric),
        "half_pixel" | "pytorch_half_pixel" => placed(Coordinates::HalfPixel),
        "half_pixel_symmetric" => {
            placed(Coordinates::HalfPixel) + (scale.like(length) - scale.like(count) / scale) / 2.0
        }
        "tf_half_pixel_for_nn" => placed(Coordinates::HalfPixel) + 0.5,
        "align_corners" => placed(Coordinates::AlignCorners),
        "asymmetric" => placed(Coordinates::Asymmetric),
        other => return unsupported("coordinate_transformation_mode", other),
    };
    Ok(match (call.text("mode", "nearest"), rounding) {
        ("nearest", "floor") => x.sample(axis, places.unary(Unary::Floor)),
        ("nearest", "ceil") => x.sample(axis, places.unary(Unary::Ceil)),
        ("nearest", "round_prefer_floor") => x.sample(axis, (places - 0.5).unary(Unary::Ceil)),
        ("nearest", _) => x.sample(axis, (places + 0.5).unary(Unary::Floor)),
        ("linear" | "bilinear", _) => x.cast(DType::F32).interpolate(axis, places).cast(x.dtype()),
        ("cubic", _) => cubic(call, x, axis, places)?,
        (other, _) => return unsupported("mode", other),
    })
}

fn cubic<'a>(call: &Call, x: Expr<'a>, axis: usize, places: Expr<'a>) -> Built<Expr<'a>> {
    let (a, length, rank) = (call.float("cubic_coeff_a", -0.75), x.length(axis)?, x.rank()?);
    let taps = [-1.0, 0.0, 1.0, 2.0].map(|offset| {
        let tap = places.unary(Unary::Floor) + offset;
        let far = (places - tap).unary(Unary::Abs);
        let weight = match offset {
            0.0 | 1.0 => (far * (a + 2.0) - (a + 3.0)) * far * far + 1.0,
            _ => (((far - 5.0) * far + 8.0) * far - 4.0) * a,
        };
        (
            tap,
            if call.flag("exclude_outside", false) {
                weight.only_if(tap.greater(-1.0) & tap.less(&length), 0.0)
            } else {
                weight
            },
        )
    });
    let total = taps[1..].iter().fold(taps[0].1, |total, tap| total + tap.1);
    let [a, b, c, d] = taps.map(|(tap, weight)| x.sample(axis, tap) * (weight / total).along(axis, rank));
    Ok(a + b + c + d)
}
