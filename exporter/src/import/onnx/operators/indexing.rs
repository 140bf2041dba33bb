//! Operators that cut, pad, look up and overwrite.

use super::suppression::suppress;
use super::table::*;

pub const OPERATORS: Table = &[
    ("CenterCropPad", centre),
    ("Compress", compress),
    ("Gather", gather),
    ("GatherElements", |it| one(it.input(0)?.gather(it.axis(0)?, indices(it)?))),
    ("GatherND", gather_nd),
    ("NonMaxSuppression", suppress),
    ("NonZero", |it| one(it.input(0)?.nonzero().swap(0, 1))),
    ("Pad", pad),
    ("ReverseSequence", reverse),
    ("Scatter", scatter),
    ("ScatterElements", scatter),
    ("ScatterND", scatter_nd),
    ("Slice", slice),
    ("Split", split),
    ("Trilu", triangle),
];

/// A constant matrix of so many elements is a table of embeddings, in which a negative id fails the call.
const SMALLEST_TABLE: usize = 256;

fn indices<'a>(call: &Call<'a, '_>) -> Built<Expr<'a>> {
    Ok(call.input(1)?.wrapped(&call.given(0).ok_or("input 0 is missing")?.length(call.axis(0)?)?))
}

fn gather<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    let (x, given, axis) = (call.given(0).ok_or("input 0 is missing")?, call.input(1)?, call.axis(0)?);
    let is_matrix =
        x.node(|it| it.ty.dtype != DType::I64 && it.ty.shape.len() == 2 && it.ty.elements() >= SMALLEST_TABLE)?;
    let is_table = is_matrix && axis == 0 && x.is_constant() && given.node(|it| it.constant().is_none())?;
    one(if is_table { x.select(axis, given) } else { call.input(0)?.select(axis, indices(call)?) })
}

fn compress<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    let ([x, condition], axis) = (call.inputs()?, call.axis(0)?);
    let x = if call.attribute("axis").is_some() { x } else { x.flatten(0, x.rank()?) };
    one(x.select(axis, condition.nonzero().squeeze(1)))
}

fn centre<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    let (x, sizes) = (call.input(0)?, call.required_sizes(1, "shape")?);
    let axes = call.axes(usize::MAX, x.rank()?)?.unwrap_or_else(|| (0..sizes.len()).collect());
    let fitted = |x: Expr<'a>, (axis, size): (usize, Dim)| {
        let more = size - x.length(axis)?;
        let before = more.clone().greater(0.into()) / 2 - (-more.clone()).greater(0.into()) / 2;
        Ok(x.pad_axis(axis, [before.clone(), more - before]))
    };
    axes.into_iter().zip(sizes).try_fold(x, fitted).and_then(one)
}

fn reverse<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    let ([x, lengths], rank) = (call.inputs()?, call.input(0)?.rank()?);
    let (batch, time) = (axis(call.int("batch_axis", 1), rank)?, axis(call.int("time_axis", 0), rank)?);
    let (places, lengths) = (call.builder.range(&x.length(time)?).along(time, rank), lengths.along(batch, rank));
    one(x.gather(time, (lengths - 1.0 - places).only_if(places.less(lengths), places).expand(&x.shape()?)))
}

/// For each list of `indices`, its place once the axes that it names are made one with the `batches` before them.
fn flat_places<'a>(x: Expr<'a>, indices: Expr<'a>, batches: usize) -> Built<(Expr<'a>, usize)> {
    let (shape, last) = (x.shape()?, axis(-1, indices.rank()?)?);
    let depth = indices
        .length(last)?
        .constant()
        .filter(|depth| batches <= last && (1..=shape.len()).contains(&(batches + depth)));
    let end = batches + depth.ok_or("the indices do not fit the data")?;
    let batch = x.builder.range(&shape[..batches].iter().product()).reshape(&shape[..batches]);
    let first = batch.reshape_axes(batches, batches, &vec![1.into(); last - batches]);
    let within = |places: Expr<'a>, axis: usize| {
        places * &shape[axis] + indices.slice(last, axis - batches, 1).squeeze(last).wrapped(&shape[axis])
    };
    Ok(((batches..end).fold(first, within), end))
}

fn gather_nd<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    let [x, indices] = call.inputs()?;
    let (places, end) = flat_places(x, indices, axis(call.int("batch_dims", 0), x.rank()?)?)?;
    one(x.flatten(0, end).select(0, places))
}

fn adds(call: &Call) -> Built<bool> {
    match call.text("reduction", "none") {
        reduction @ ("none" | "add") => Ok(reduction == "add"),
        other => unsupported("reduction", other),
    }
}

fn scatter<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    let (indices, updates) = (indices(call)?, call.input(2)?);
    one(call.input(0)?.scatter(call.axis(0)?, indices, updates.reshape(&indices.shape()?), adds(call)?))
}

fn scatter_nd<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    let [x, indices, updates] = call.inputs()?;
    let (places, end) = flat_places(x, indices, 0)?;
    let rows = x.flatten(end, x.rank()?).flatten(0, end);
    let shape = [places.shape()?.iter().product(), rows.length(1)?];
    let places = places.along(0, 2).expand(&shape);
    one(rows.scatter(0, places, updates.reshape(&shape), adds(call)?).reshape(&x.shape()?))
}

fn slice<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    let (mut x, starts, ends) = (call.input(0)?, call.required_sizes(1, "starts")?, call.required_sizes(2, "ends")?);
    let axes = call.axes(3, x.rank()?)?.unwrap_or_else(|| (0..starts.len()).collect());
    let steps = call.ints(4, "steps")?.unwrap_or_else(|| vec![1; starts.len()]);
    if [ends.len(), axes.len(), steps.len()] != [starts.len(); 3] || steps.contains(&0) {
        return Err("its starts, ends, axes and steps do not go together".into());
    }
    for (((start, end), axis), step) in starts.into_iter().zip(ends).zip(axes).zip(steps) {
        let length = x.length(axis)?;
        let last = length.clone() - 1.into();
        let place = |written: Dim, least: i64, most: &Dim| {
            // "To the end" is written as the largest integer.
            let written = written.as_signed().map_or(written, |it| Dim::signed(it.clamp(-1 << 40, 1 << 40)));
            let is_negative = -written.clone().lesser(0.into()).greater(Dim::signed(-1));
            (written + is_negative * &length).greater(Dim::signed(least)).lesser(most.clone())
        };
        let (start, end) = match step > 0 {
            true => (place(start, 0, &length), place(end, 0, &length)),
            false => (last.clone() - place(start, 0, &last), last.clone() - place(end, -1, &last)),
        };
        let stride = step.unsigned_abs().min(1 << 31) as usize;
        let count = ((end - start.clone() + (stride - 1).into()) / stride).greater(0.into());
        x = if step > 0 { x } else { x.flip(axis) }.strided(axis, start, count, stride);
    }
    one(x)
}

fn split<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    let (x, axis, parts) = (call.input(0)?, call.axis(0)?, call.node.outputs.len().max(1));
    let whole = x.length(axis)?;
    let lengths = call.sizes(1, "split")?.filter(|it| !it.is_empty()).unwrap_or_else(|| {
        let each = (whole.clone() + (parts - 1).into()) / parts;
        [vec![each.clone(); parts - 1], vec![whole - each * &(parts - 1).into()]].concat()
    });
    Ok(x.split(axis, lengths))
}

fn pad<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    let (x, written) = (call.input(0)?, call.required_sizes(1, "pads")?);
    let shape = x.shape()?;
    let (axes, mut margins) = (call.axes(3, shape.len())?, vec![<[Dim; 2]>::default(); shape.len()]);
    let axes = axes.unwrap_or_else(|| (0..shape.len()).collect());
    if written.len() != 2 * axes.len() {
        return Err(format!("{} pads do not fit {} axes", written.len(), axes.len()).into());
    }
    axes.iter().enumerate().for_each(|(at, &axis)| margins[axis] = [at, at + axes.len()].map(|it| written[it].clone()));

    let source: fn(Expr<'a>, &Dim) -> Expr<'a> = match call.text("mode", "constant") {
        "constant" => {
            let fill = call.optional(2).filter(|it| it.node(|it| it.ty.elements() > 0).unwrap_or(true));
            return one(match fill.map_or(Some(call.float("value", 0.0).into()), Expr::scalar) {
                Some(fill) if f64::from(fill as f32) == fill || fill.is_nan() => x.pad(&margins, fill as f32),
                _ => {
                    let inside = call.builder.ints(&[], [1]).expand(&shape).pad(&margins, 0.0).cast(DType::Bool);
                    x.pad(&margins, 0.0).only_if(inside, call.input(2)?.reshape(&[]))
                }
            });
        }
        "edge" => |places, length| places.max(0.0).min(&(length.clone() - 1.into())),
        "wrap" => |places, length| places % length,
        "reflect" => |places, length| {
            let period = ((length.clone() - 1.into()) * &2.into()).greater(1.into());
            (places % &period).min(places.like(&period) - places % &period)
        },
        other => return unsupported("mode", other),
    };
    let padded = margins.into_iter().enumerate().filter(|(_, margin)| *margin != <[Dim; 2]>::default());
    one(padded.fold(x, |x, (axis, [before, after])| {
        let places = call.builder.range(&(shape[axis].clone() + before.clone() + after)) - &before;
        x.select(axis, source(places, &shape[axis]))
    }))
}

fn triangle<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    let x = call.input(0)?;
    let [rows, columns] = [-2, -1].map(|at| Ok::<_, Unfit>(call.builder.range(&x.length(axis(at, x.rank()?)?)?)));
    let above = columns? - rows?.unsqueeze(1);
    let diagonal = call.optional(1).map_or(above.like(0.0), |it| it.reshape(&[]));
    let (low, high) = if call.flag("upper", true) { (diagonal, above) } else { (above, diagonal) };
    one(x.only_if(low.binary(Binary::LessEqual, high), 0.0))
}
