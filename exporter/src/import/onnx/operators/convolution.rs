//! Convolutions and pools. Those along one axis become images of one row.

use super::table::*;
use crate::ir::{Conv, Pool, Window};

pub const OPERATORS: Table = &[
    ("AveragePool", average_pool),
    ("Conv", |it| one(convolve(it, it.input(0)?, it.input(1)?, it.optional(2))?)),
    ("ConvTranspose", transposed),
    ("GlobalAveragePool", |it| it.inputs().and_then(|[x]| one(x.reduce(Reduction::Mean, 2..x.rank()?)))),
    ("GlobalLpPool", |it| lp(it, |x| Ok(x.reduce(Reduction::Sum, 2..x.rank()?)))),
    ("GlobalMaxPool", |it| it.inputs().and_then(|[x]| one(x.reduce(Reduction::Max, 2..x.rank()?)))),
    ("LpPool", |it| {
        lp(it, |x| pool_windows(it, x).map(|(windows, _, all)| x.pad(&all, 0.0).slide(&windows, Binary::Add)))
    }),
    ("MaxPool", max_pool),
    ("MaxUnpool", unpool),
];

type Margins = Vec<[Dim; 2]>;

/// The node's windows, without padding.
fn windows(call: &Call, sizes: &[usize]) -> Built<Vec<Window>> {
    let (strides, dilations) = (call.counts("strides", sizes.len(), 1)?, call.counts("dilations", sizes.len(), 1)?);
    let window = |at: usize| Window { size: sizes[at], stride: strides[at], dilation: dilations[at], padding: [0; 2] };
    if sizes.is_empty() || sizes.contains(&0) {
        Err("its window is empty".into())
    } else {
        Ok((0..sizes.len()).map(window).collect())
    }
}

/// As the node gives them, or else the halves of what each axis needs in `total`.
fn margins(call: &Call, count: usize, is_given: bool, total: impl Fn(usize) -> Built<Dim>) -> Built<Margins> {
    let (pads, mode) = (call.counts("pads", 2 * count, 0)?, call.text("auto_pad", "NOTSET"));
    let margin = |at: usize| match mode {
        "NOTSET" | "" if is_given => Ok([pads[at], pads[count + at]].map(Dim::from)),
        "VALID" if is_given => Ok(Default::default()),
        "SAME_UPPER" => total(at).map(|total| [total.clone() / 2, total.clone() - total / 2]),
        "SAME_LOWER" | "NOTSET" | "" | "VALID" => total(at).map(|total| [total.clone() - total.clone() / 2, total / 2]),
        other => unsupported("auto_pad", other),
    };
    (0..count).map(margin).collect()
}

fn forward_margins(call: &Call, x: Expr, windows: &[Window]) -> Built<Margins> {
    if x.rank()? != 2 + windows.len() {
        return Err(format!("a window of {} axes does not fit an input of {}", windows.len(), x.rank()?).into());
    }
    margins(call, windows.len(), true, |at| {
        let (length, window) = (x.length(2 + at)?, windows[at]);
        let last_start = (length.clone() - 1.into()) / window.stride * &window.stride.into();
        Ok((last_start + window.span().into() - length).greater(0.into()))
    })
}

/// The windows with these margins, unless one varies or cuts.
fn with_margins(windows: &[Window], margins: &Margins) -> Option<Vec<Window>> {
    let padded = |(window, [before, after]): (&Window, &[Dim; 2])| {
        Some(Window { padding: [before.constant()?, after.constant()?], ..*window })
    };
    windows.iter().zip(margins).map(padded).collect()
}

/// Applies an operation on images to `inputs` of one or two axes.
fn as_image<'a>(inputs: &[Expr<'a>], windows: &[Window], op: impl Fn([Window; 2]) -> TensorOp) -> Built<Expr<'a>> {
    let builder = inputs[0].builder;
    match *windows {
        [down, across] => Ok(builder.apply(op([down, across]), inputs)),
        [only] => Ok(builder
            .apply(op([Window::POINT, only]), &Vec::from_iter(inputs.iter().map(|it| it.unsqueeze(2))))
            .squeeze(2)),
        _ => Err(format!("a convolution along {} axes is not supported", windows.len()).into()),
    }
}

/// A volume becomes a batch of images, each of which has as channels all the planes that its window covers.
fn filtered<'a>(
    x: Expr<'a>,
    filter: Expr<'a>,
    windows: &[Window],
    conv: impl Fn([Window; 2]) -> Conv,
) -> Built<Expr<'a>> {
    let op = |windows| TensorOp::Conv(conv(windows));
    let [depth, down, across] = *windows else { return as_image(&[x, filter], windows, op) };
    let (x, filter, stride) = if conv([down, across]).transposed.is_some() {
        let spaced = x.unsqueeze(3).pad_axis(3, [0, depth.stride - 1].map(Dim::from)).flatten(2, 4);
        let margin = [1, depth.stride].map(|less| Dim::from(depth.span()) - less.into());
        (spaced.pad_axis(2, margin), filter.flip(2).swap(1, 2).flatten(0, 2), 1)
    } else {
        (x.pad_axis(2, depth.padding.map(Dim::from)), filter.flatten(1, 3), depth.stride)
    };
    let count = Window { stride, padding: [0; 2], ..depth }.count(&x.length(2)?);
    let planes = (0..depth.size).map(|at| x.strided(2, (at * depth.dilation).into(), count.clone(), stride));
    let planes = planes.map(|plane| plane.value().map(|_| plane.swap(1, 2))).collect::<Outputs>()?;
    let images = x.builder.stack(3, planes).flatten(2, 4).flatten(0, 2);
    Ok(as_image(&[images, filter], &[down, across], op)?.reshape_axes(0, 1, &[x.length(0)?, count]).swap(1, 2))
}

fn filter_windows(call: &Call, filter: Expr) -> Built<Vec<Window>> {
    let shape = filter.node(|node| node.ty.fixed())?.ok_or("the filter's shape varies")?;
    windows(call, shape.get(2..).unwrap_or_default())
}

fn biased<'a>(y: Expr<'a>, bias: Option<Expr<'a>>) -> Built<Expr<'a>> {
    bias.map_or(Ok(y), |bias| Ok(y + bias.along(1, y.rank()?)))
}

pub fn convolve<'a>(call: &Call, mut x: Expr<'a>, filter: Expr<'a>, bias: Option<Expr<'a>>) -> Built<Expr<'a>> {
    let (windows, groups) = (filter_windows(call, filter)?, call.count("group", 1)?);
    let mut margins = forward_margins(call, x, &windows)?;
    // TensorFlow's graphs pad in a node of their own.
    if let Some((TensorOp::Pad(before, 0.0), source)) = x.source()
        && before[..2].iter().flatten().all(|margin| *margin == 0.into())
    {
        let own = margins.iter_mut().flatten().zip(before[2..].iter().flatten());
        own.for_each(|(margin, more)| *margin = margin.clone() + more.clone());
        x = source;
    }
    let (x, windows) = match with_margins(&windows, &margins).filter(|_| filter.is_constant()) {
        Some(padded) => (x, padded),
        None => (x.pad(&margins, 0.0), windows),
    };
    let conv = |windows| Conv { windows, groups, transposed: None, channels_last: false };
    biased(filtered(x, filter, &windows, conv)?, bias)
}

fn transposed<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    let [x, filter] = call.inputs()?;
    let (mut windows, groups) = (filter_windows(call, filter)?, call.count("group", 1)?);
    let (count, extra) = (windows.len(), call.counts("output_padding", windows.len(), 0)?);
    let asked = call.attribute("output_shape").and_then(|it| it.ints.get(it.ints.len().checked_sub(count)?..));
    let cuts = margins(call, count, asked.is_none(), |at| {
        let length = x.length(2 + at)?;
        let wanted = asked.map_or(length.clone() * &windows[at].stride.into(), |shape| Dim::signed(shape[at]));
        Ok(windows[at].spread(&length) + extra[at].into() - wanted)
    })?;

    // The kernel makes what cuts it can, and the others follow it.
    let (mut longer, mut rest) = ([0; 2], Margins::new());
    for (at, (window, [before, after])) in windows.iter_mut().zip(cuts).enumerate() {
        // What is asked beyond the whole result is added at its end.
        let short = before.clone().lesser(0.into());
        let (before, after) = (before - short.clone(), after + short - extra[at].into());
        match (before.constant(), after.as_signed()) {
            (Some(before), Some(after)) if filter.is_constant() && after > -(window.stride as i64) && count <= 2 => {
                (window.padding, longer[2 - count + at]) = ([before, after.max(0) as usize], (-after).max(0) as usize);
                rest.push(Default::default());
            }
            _ => rest.push([-before, -after]),
        }
    }
    let conv = |windows| Conv { windows, groups, transposed: Some(longer), channels_last: false };
    one(biased(filtered(x, filter, &windows, conv)?.pad(&rest, 0.0), call.optional(2))?)
}

/// A pool's windows, its own margins, and those with what rounding up adds.
fn pool_windows(call: &Call, x: Expr) -> Built<(Vec<Window>, Margins, Margins)> {
    let windows = windows(call, &call.counts("kernel_shape", call.required("kernel_shape")?.ints.len(), 1)?)?;
    let own = forward_margins(call, x, &windows)?;
    let mut all = own.clone();
    for (at, [before, after]) in all.iter_mut().enumerate().filter(|_| call.flag("ceil_mode", false)) {
        let (window, reached) = (windows[at], x.length(2 + at)? + before.clone());
        let steps =
            (reached.clone() + after.clone() + (window.stride - 1).into() - window.span().into()) / window.stride;
        // No window starts in the padding at the end.
        let last_start = steps.lesser((reached.clone() - 1.into()) / window.stride) * &window.stride.into();
        *after = (last_start + window.span().into() - reached).greater(0.into());
    }
    Ok((windows, own, all))
}

fn max_pool<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    let x = call.input(0)?.cast(DType::F32);
    let (windows, _, margins) = pool_windows(call, x)?;
    let op = |windows| TensorOp::Pool(Pool { is_mean: false, windows, channels_last: false });
    let pooled = match with_margins(&windows, &margins) {
        _ if windows.len() > 2 => x.pad(&margins, f32::MIN).slide(&windows, Binary::Max),
        Some(padded) => as_image(&[x], &padded, op)?,
        None => as_image(&[x.pad(&margins, f32::MIN)], &windows, op)?,
    };
    let places = call.gives(1).then(|| places_of(call, pooled, x, &windows, &margins)).transpose()?;
    Ok([pooled.cast(call.input(0)?.dtype())].into_iter().chain(places).collect())
}

/// Where among all of `x` each of its `pooled` values is first found.
fn places_of<'a>(call: &Call, pooled: Expr<'a>, x: Expr<'a>, windows: &[Window], margins: &Margins) -> Built<Expr<'a>> {
    if call.flag("storage_order", false) {
        return unsupported("storage_order", 1);
    }
    let (shape, counts) = (x.shape()?, pooled.shape()?);
    let all = x.builder.range(&shape.iter().product()).reshape(&shape);
    let (padded, mut found) = ([x.pad(margins, f32::NAN), all.pad(margins, 0.0)], all.like(0.0));
    for place in (0..windows.iter().map(|window| window.size).fold(1, usize::saturating_mul)).rev() {
        let (mut rest, mut parts) = (place, padded);
        for (at, window) in windows.iter().enumerate().rev() {
            let start = rest % window.size * window.dilation;
            parts = parts.map(|it| it.strided(2 + at, start.into(), counts[2 + at].clone(), window.stride));
            rest /= window.size;
        }
        found = parts[1].only_if(parts[0].equal(pooled), found);
        found.value()?;
    }
    Ok(found)
}

fn unpool<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    let [x, places] = call.inputs()?;
    let windows = pool_windows(call, x)?.0;
    let (mut shape, pads) = (x.shape()?, call.counts("pads", 2 * windows.len(), 0)?);
    for (at, (dim, window)) in shape[2..].iter_mut().zip(&windows).enumerate() {
        *dim = Window { padding: [pads[at], pads[windows.len() + at]], ..*window }.spread(dim);
    }
    // ONNX counts the places in the shape that it infers, and ONNX Runtime in the one that is asked.
    if call.sizes(2, "output_shape")?.is_some_and(|asked| asked != shape) {
        return Err(Unfit::from("its `output_shape` is not the one that it infers").about(&shape.iter().product()));
    }
    let [places, values, zeros] = [places, x, x.like(0.0).expand(&shape)].map(|it| it.flatten(0, shape.len()));
    one(zeros.scatter(0, places, values, false).reshape(&shape))
}

fn lp<'a>(call: &Call<'a, '_>, sum: impl Fn(Expr<'a>) -> Built<Expr<'a>>) -> Outputs<'a> {
    let power = call.count("p", 2)? as f32;
    one(sum(call.input(0)?.abs().binary(Binary::Pow, power))?.binary(Binary::Pow, power.recip()))
}

fn average_pool<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    let mut x = call.input(0)?;
    let (windows, own, mut margins) = pool_windows(call, x)?;
    if call.flag("count_include_pad", false) {
        x = x.pad(&own, 0.0);
        let beyond = margins.iter_mut().flatten().zip(own.into_iter().flatten());
        beyond.for_each(|(margin, own)| *margin = (margin.clone() - own).greater(0.into()));
    }
    let has_kernel = windows.len() <= 2 && windows.iter().all(|window| window.dilation == 1);
    if let Some(padded) = with_margins(&windows, &margins).filter(|_| has_kernel) {
        return one(as_image(&[x], &padded, |windows| {
            TensorOp::Pool(Pool { is_mean: true, windows, channels_last: false })
        })?);
    }
    one(x.mean_by_slices(&windows, &margins))
}
