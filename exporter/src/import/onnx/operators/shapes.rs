//! Operators that make tensors, or give them another shape.

use super::table::*;
use crate::import::onnx::data;

pub const OPERATORS: Table = &[
    ("Concat", |it| one(it.builder.concat(it.axis(0)?, &it.all_inputs()?))),
    ("Constant", constant),
    ("ConstantOfShape", constant_of_shape),
    ("DepthToSpace", depth_to_space),
    ("Expand", |it| one(it.input(0)?.expand(&it.required_sizes(1, "shape")?))),
    ("EyeLike", eye),
    ("Flatten", flatten),
    ("OneHot", one_hot),
    ("RandomNormal", |it| random(it, true)),
    ("RandomNormalLike", |it| random(it, true)),
    ("RandomUniform", |it| random(it, false)),
    ("RandomUniformLike", |it| random(it, false)),
    ("Range", range),
    ("Reshape", reshape),
    ("Shape", shape),
    ("Size", |it| one(it.builder.sizes(&[], [it.input(0)?.shape()?.iter().product()]))),
    ("SpaceToDepth", space_to_depth),
    ("Squeeze", squeeze),
    ("Tile", tile),
    ("Transpose", transpose),
    ("Unsqueeze", unsqueeze),
];

fn constant<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    let &(name, it) = call.attributes.first().ok_or("it has no value")?;
    one(match (name, &it.tensor) {
        ("value", Some(tensor)) => call.around.constant(tensor)?,
        ("value_float", _) => call.builder.floats(&[], [it.float]),
        ("value_floats", _) => call.builder.floats(&[it.floats.len()], it.floats.clone()),
        ("value_int", _) => call.builder.ints(&[], [it.int]),
        ("value_ints", _) => call.builder.ints(&[it.ints.len()], it.ints.clone()),
        _ => return Err(format!("`{name}` is not supported").into()),
    })
}

fn constant_of_shape<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    let value = match call.attribute("value").and_then(|it| it.tensor.as_ref()) {
        Some(tensor) => call.around.constant(tensor)?,
        None => call.builder.floats(&[], [0.0]),
    };
    one(value.reshape(&[]).expand(&call.required_sizes(0, "shape")?))
}

fn random<'a>(call: &Call<'a, '_>, is_normal: bool) -> Outputs<'a> {
    if data::dtype(call.int("dtype", 1))? != DType::F32 {
        return unsupported("dtype", call.int("dtype", 1));
    }
    let shape = call.optional(0).map_or_else(|| call.required_sizes(0, "shape"), Expr::shape)?;
    let (drawn, low) = (call.builder.apply(TensorOp::Random { is_normal, shape }, &[]), call.float("low", 0.0));
    one(match is_normal {
        true => drawn * call.float("scale", 1.0) + call.float("mean", 0.0),
        false => drawn * (call.float("high", 1.0) - low) + low,
    })
}

fn range<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    let [start, limit, delta] = call.inputs()?.map(|input| input.reshape(&[]));
    let count = match ((limit - start).as_sizes().and_then(|mut it| it.pop()), delta.scalar()) {
        (_, Some(0.0)) => return unsupported("delta", 0),
        (Some(span), Some(step)) if (1.0..1e9).contains(&step.abs()) => {
            let (span, step) = (if step < 0.0 { -span } else { span }, step.abs() as usize);
            (span + (step - 1).into()) / step
        }
        _ => {
            let count = ((limit - start).cast(DType::F32) / delta.cast(DType::F32)).unary(Unary::Ceil).max(0.0);
            call.as_sizes(&call.node.inputs[1], count.cast(DType::I64))?.remove(0)
        }
    };
    one(call.builder.range(&count.greater(0.into())).cast(start.dtype()) * delta + start)
}

fn eye<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    let x = call.given(0).ok_or("input 0 is missing")?;
    let [rows, columns] = x.dims()?.map(|length| call.builder.range(&length));
    let dtype = call.attribute("dtype").map_or(Ok(x.dtype()), |it| data::dtype(it.int))?;
    one((columns - rows.unsqueeze(1)).equal(&Dim::signed(call.int("k", 0))).cast(dtype))
}

fn one_hot<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    let (indices, depth, values) = (call.input(0)?.cast(DType::I64), call.size(1, "depth")?, call.input(2)?);
    let rank = indices.rank()? + 1;
    let axis = axis(call.int("axis", -1), rank)?;
    let is_hot = indices.wrapped(&depth).unsqueeze(axis).equal(call.builder.range(&depth).along(axis, rank));
    one(values.slice(0, 1, 1).only_if(is_hot, values.slice(0, 0, 1)))
}

fn shape<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    let shape = call.input(0)?.shape()?;
    let rank = shape.len() as i64;
    let place = |written: i64| if written < 0 { written.saturating_add(rank) } else { written }.clamp(0, rank) as usize;
    let part = shape.get(place(call.int("start", 0))..place(call.int("end", rank))).unwrap_or_default();
    one(call.builder.sizes(&[part.len()], part.to_vec()))
}

fn reshape<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    let (x, mut shape) = (call.input(0)?, call.required_sizes(1, "shape")?);
    for (axis, dim) in shape.iter_mut().enumerate() {
        if dim.as_signed() == Some(0) && !call.flag("allowzero", false) {
            *dim = x.length(axis)?;
        }
    }
    if let Some(open) = shape.iter().position(|dim| dim.as_signed() == Some(-1)).filter(|_| Dim::are_plain(&shape)) {
        shape[open] = 1.into();
        let [whole, known] = [&x.shape()?, &shape].map(|shape| shape.iter().product::<Dim>());
        let rounded = || known.constant().filter(|&known| known > 0).map(|known| whole.clone() / known);
        // Where neither holds, the builder says what does not fit.
        shape[open] = whole.divided(&known).or_else(rounded).unwrap_or(Dim::signed(-1));
    }
    one(x.reshape(&shape))
}

fn flatten<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    let (x, written) = (call.input(0)?, call.int("axis", 1));
    let rank = x.rank()?;
    let axis = if written == rank as i64 { rank } else { axis(written, rank)? };
    one(x.flatten(axis, rank).flatten(0, axis))
}

fn squeeze<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    let (x, shape) = (call.input(0)?, call.input(0)?.shape()?);
    let axes = call.axes(1, shape.len())?.filter(|axes| !axes.is_empty());
    let goes = |axis: usize| axes.as_ref().map_or(shape[axis].is_one(), |axes| axes.contains(&axis));
    one(x.reshape(&Vec::from_iter((0..shape.len()).filter(|&axis| !goes(axis)).map(|axis| shape[axis].clone()))))
}

fn unsqueeze<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    let (x, count) = (call.input(0)?, call.ints(1, "axes")?.ok_or("`axes` is missing")?.len());
    let mut axes = call.axes(1, x.rank()? + count)?.unwrap_or_default();
    axes.sort();
    one(axes.into_iter().fold(x, Expr::unsqueeze))
}

fn transpose<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    let (x, rank) = (call.input(0)?, call.input(0)?.rank()?);
    let order = match call.attribute("perm") {
        Some(order) => order.ints.iter().map(|&it| axis(it, rank)).collect::<Built<_>>()?,
        None => Vec::from_iter((0..rank).rev()),
    };
    one(x.transpose(&order))
}

fn tile<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    let repeat = |x: Expr<'a>, (axis, times): (usize, Dim)| {
        let (apart, is_once) = (x.unsqueeze(axis), times.is_one());
        let mut shape = apart.shape()?;
        shape[axis] = times;
        Ok(if is_once { x } else { apart.expand(&shape).flatten(axis, axis + 2) })
    };
    call.required_sizes(1, "repeats")?.into_iter().enumerate().try_fold(call.input(0)?, repeat).and_then(one)
}

fn depth_to_space<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    let (x, side) = (call.input(0)?, call.count("blocksize", 0)?);
    let (channels, block) = (x.dims::<4>()?[1].clone() / (side * side), Dim::from(side));
    let moved = match call.text("mode", "DCR") {
        "DCR" => x.reshape_axes(1, 2, &[block.clone(), block, channels]).transpose(&[0, 3, 4, 1, 5, 2]),
        _ => x.reshape_axes(1, 2, &[channels, block.clone(), block]).transpose(&[0, 1, 4, 2, 5, 3]),
    };
    one(moved.flatten(4, 6).flatten(2, 4))
}

fn space_to_depth<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    let (x, side) = (call.input(0)?, call.count("blocksize", 0)?);
    let [_, _, height, width] = x.dims()?;
    let blocks = x.reshape_axes(2, 4, &[height / side, side.into(), width / side, side.into()]);
    one(blocks.transpose(&[0, 3, 5, 1, 2, 4]).flatten(1, 4))
}
