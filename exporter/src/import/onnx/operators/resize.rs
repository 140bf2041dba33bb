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
    if let Some(it) = stretches.iter().find(|it| !it.is_exact && modes(call)[0] == "align_corners") {
        // ONNX aligns the corners of the size before it is rounded, and ONNX Runtime those of the size after.
        let cause = format!("`align_corners` is ambiguous, since its scale makes no whole size of {}", it.length);
        return Err(Unfit::from(cause)
            .about(&it.length)
            .with_hint("resize to a size, or give sizes that the scale divides"));
    }
    if x.dtype() != DType::F32 && call.text("mode", "nearest") != "nearest" {
        let cause = "runtimes round interpolated integers in different ways";
        return Err(Unfit::from(cause).with_hint("cast the image to floats before it is resized"));
    }
    if let Some(resize) = with_kernel(call, x, &stretches).filter(|_| !stretches.iter().any(|it| smooths(call, it))) {
        let op = TensorOp::Resize { resize, channels_last: false };
        return one(if x.rank()? == 3 { x.unsqueeze(2).then(op).squeeze(2) } else { x.then(op) });
    }
    stretches.iter().try_fold(x, |x, stretch| look_up(call, x, stretch)).and_then(one)
}

/// Whether each pixel takes in more than its neighbours.
fn smooths(call: &Call, stretch: &Stretch) -> bool {
    let shrinks = (stretch.count.clone() - stretch.length.clone()).range().0 < 0;
    call.flag("antialias", false) && call.text("mode", "nearest") != "nearest" && shrinks
}

/// Of the axes that change.
fn stretches<'a>(call: &Call<'a, '_>) -> Built<Vec<Stretch<'a>>> {
    let (shape, float) = (call.input(0)?.shape()?, |value: f32| call.builder.floats(&[], [value]));
    let axes = call.axes(usize::MAX, shape.len())?.unwrap_or_else(|| (0..shape.len()).collect());
    let index = if call.opset < 11 { 1 } else { 2 };
    let written = call.attribute("scales").map_or(&[][..], |it| &it.floats);
    let scales = call.optional(index).unwrap_or_else(|| call.builder.floats(&[written.len()], written.to_vec()));
    let scaled = |axis: usize, scale: Expr<'a>| {
        let (length, scale) = (shape[axis].clone(), scale.reshape(&[]));
        let [down, up] = [Unary::Floor, Unary::Ceil].map(|round| (scale * &length).unary(round).cast(DType::I64));
        if down.as_sizes().is_none() && !scale.is_constant() {
            return Err(Unfit::from("`scales` must follow from constants and sizes"));
        }
        let name = call.node.inputs.get(index).map_or("scales", String::as_str);
        let count = call.as_sizes(name, down)?.remove(0);
        let is_exact = up.as_sizes().is_some_and(|up| up[0].same(&count));
        Ok(Stretch { axis, length, count, scale, is_exact })
    };
    let sized = |axis: usize, count: Dim| Stretch {
        axis,
        length: shape[axis].clone(),
        scale: float(0.0).like(&count) / &shape[axis],
        count,
        is_exact: true,
    };
    let mut all: Vec<Stretch> = match scales.node(|node| node.ty.elements())? {
        0 => axes.iter().zip(call.required_sizes(3, "sizes")?).map(|(&axis, count)| sized(axis, count)).collect(),
        _ => axes.iter().enumerate().map(|(at, &axis)| scaled(axis, scales.slice(0, at, 1))).collect::<Built<_>>()?,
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
    if let Some(it) = all.iter().find(|it| it.count.range().0 < 1 && it.length.range().0 >= 1) {
        return Err(Unfit::from(format!("it can leave nothing of a size of {}", it.length)).about(&it.count));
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

fn look_up<'a>(call: &Call, x: Expr<'a>, stretch: &Stretch<'a>) -> Built<Expr<'a>> {
    let (is_smoothed, &Stretch { axis, ref length, ref count, scale, .. }) = (smooths(call, stretch), stretch);
    let ([coordinates, rounding], placed) = (modes(call), |coordinates| scale.places(coordinates, length, count));
    let places = match coordinates {
        "half_pixel" => placed(Coordinates::HalfPixel),
        // A single pixel is the first.
        "pytorch_half_pixel" => placed(Coordinates::HalfPixel) * &(count.clone() - 1.into()).lesser(1.into()),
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
        ("linear", _) if is_smoothed => filtered(call, x, stretch, places, 1, |far| (-far + 1.0).max(0.0))?,
        ("linear" | "bilinear", _) => x.interpolate(axis, places),
        ("cubic", _) => filtered(call, x, stretch, places, 2, |far| cubic(far, call.float("cubic_coeff_a", -0.75)))?,
        (other, _) => return unsupported("mode", other),
    })
}

/// The mean of the pixels around each of `places`, by the `weight` of their distance, which is 0 from `radius` on.
fn filtered<'a>(
    call: &Call,
    x: Expr<'a>,
    stretch: &Stretch<'a>,
    places: Expr<'a>,
    radius: usize,
    weight: impl Fn(Expr<'a>) -> Expr<'a>,
) -> Built<Expr<'a>> {
    let &Stretch { axis, ref length, ref count, scale, .. } = stretch;
    let least = scale.scalar().unwrap_or(count.range().0.max(1) as f64 / length.bound() as f64);
    let (least, scale) = if smooths(call, stretch) { (least.min(1.0), scale.min(1.0)) } else { (1.0, scale.like(1.0)) };
    let (reach, places) = ((radius as f64 / least).ceil().min(1e9) as usize, places.unsqueeze(1));
    let taps =
        places.floor() + (x.builder.range(&(2 * reach).into()) - &(Dim::from(reach) - 1.into())).cast(DType::F32);
    let mut weights = weight((taps - places).abs() * scale);
    if call.flag("exclude_outside", false) {
        weights = weights.only_if(taps.greater(-1.0) & taps.less(length), 0.0);
    }
    let weights =
        (weights / weights.reduce(Reduction::Sum, [1])).reshape_axes(2, 2, &vec![1.into(); x.rank()? - axis - 1]);
    let sums = (x.cast(DType::F32).sample(axis, taps) * weights).reduce(Reduction::Sum, [axis + 1]);
    Ok(sums.squeeze(axis + 1).cast(x.dtype()))
}

/// The weight of a pixel that is so `far` away.
pub fn cubic(far: Expr<'_>, a: f32) -> Expr<'_> {
    let (near, beyond) = (far.min(1.0), far.max(1.0).min(2.0));
    (near * (a + 2.0) - (a + 3.0)) * near * near + 1.0 + (((beyond - 5.0) * beyond + 8.0) * beyond - 4.0) * a
}
