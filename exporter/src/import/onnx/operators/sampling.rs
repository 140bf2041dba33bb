//! Images that are read at computed places.

use super::resize::cubic;
use super::table::*;

pub const OPERATORS: Table = &[("AffineGrid", affine_grid), ("GridSample", grid_sample)];

fn affine_grid<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    let (theta, size) = (call.input(0)?, call.required_sizes(1, "size")?);
    let sides = size.get(2..).filter(|it| matches!(it.len(), 2 | 3)).ok_or("its size is of no image or volume")?;
    let coordinate = |(axis, side): (usize, &Dim)| {
        let places = call.builder.range(side).cast(DType::F32);
        let share = match call.flag("align_corners", false) {
            true => places / &(side.clone() - 1.into()).greater(1.into()),
            false => (places + 0.5) / side,
        };
        (share * 2.0 - 1.0).along(axis, sides.len())
    };
    let points = sides.iter().enumerate().rev().map(coordinate).chain([theta.like(1.0)]).map(|it| it.expand(sides));
    let points = call.builder.stack(sides.len(), points).flatten(0, sides.len());
    one(points.matmul_transposed(theta).reshape_axes(1, 2, sides))
}

/// Each point is a weighted sum of whole pixels, which are looked up with all their channels.
fn grid_sample<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    let ([x, grid], shape) = (call.inputs()?, call.input(0)?.shape()?);
    let rank = shape.len();
    if !(3..=5).contains(&rank) || grid.rank()? != rank {
        return Err("its grid does not fit its input".into());
    }
    let mut taps = vec![(call.builder.range(&shape[0]).along(0, rank), grid.like(1.0))];
    for (axis, side) in shape.iter().enumerate().skip(2) {
        let along = taps_along(call, grid.slice(rank - 1, rank - 1 - axis, 1), side)?;
        let further = |(place, weight): (Expr<'a>, Expr<'a>)| {
            along.iter().map(move |&(own, share)| (place * side + own, weight * share))
        };
        taps = taps.into_iter().flat_map(further).collect();
    }
    let pixels = x.cast(DType::F32).flatten(2, rank).swap(1, 2).flatten(0, 2);
    let parts = taps.into_iter().map(|(place, weight)| pixels.select(0, place.squeeze(rank - 1)) * weight);
    let order = Vec::from_iter([0, rank - 1].into_iter().chain(1..rank - 1));
    Ok(Vec::from_iter(parts.reduce(|sum, part| sum + part).map(|it| it.transpose(&order).cast(x.dtype()))))
}

/// The places that a coordinate from -1 to 1 reads along one side, and their weights.
fn taps_along<'a>(call: &Call, coordinate: Expr<'a>, side: &Dim) -> Built<Vec<(Expr<'a>, Expr<'a>)>> {
    let (is_aligned, last) = (call.flag("align_corners", false), side.clone() - 1.into());
    let place = if is_aligned { (coordinate + 1.0) / 2.0 * &last } else { ((coordinate + 1.0) * side - 1.0) / 2.0 };
    let (before, padding) = (place.floor(), call.text("padding_mode", "zeros"));
    let taps = match call.text("mode", "linear") {
        "nearest" => vec![(place.unary(Unary::Round), place.like(1.0))],
        "linear" | "bilinear" => vec![(before, before + 1.0 - place), (before + 1.0, place - before)],
        // ONNX and PyTorch differ beyond the border.
        "cubic" | "bicubic" if padding != "border" => {
            [-1.0, 0.0, 1.0, 2.0].map(|step| (before + step, cubic((before + step - place).abs(), -0.75))).to_vec()
        }
        other => return unsupported("mode", format!("{other}, with `{padding}`,")),
    };
    let inside = |(tap, weight): (Expr<'a>, Expr<'a>)| {
        let tap = tap.clamp(-1e9, 1e9).cast(DType::I64);
        let nearest = tap.max(0.0).min(&last);
        match padding {
            "zeros" => Ok((nearest, weight.only_if(tap.equal(nearest), 0.0))),
            "border" => Ok((nearest, weight)),
            "reflection" => {
                let period = (if is_aligned { &last } else { side }.clone() * &2.into()).greater(1.into());
                let end = period.clone() - usize::from(!is_aligned).into();
                Ok(((tap % &period).min(tap.like(&end) - tap % &period), weight))
            }
            other => unsupported("padding_mode", other),
        }
    };
    taps.into_iter().map(inside).collect()
}
