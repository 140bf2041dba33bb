//! Non-maximum suppression, as a scan. Each round keeps the best box of each class, and drops those that it overlaps.

use super::table::*;

const DROPPED: f32 = f32::NEG_INFINITY;

pub fn suppress<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    let ([boxes, scores], builder) = (call.inputs()?, call.builder);
    let [_, _, count] = scores.dims()?;
    let most = call.optional(2).map_or(Some(0.into()), |it| it.as_sizes()?.pop());
    let most: Dim = most.ok_or("`max_output_boxes_per_class` must be constant")?;
    if most.range().1 <= 0 {
        return one(builder.ints(&[0, 3], []));
    }
    let number = |index: usize, default: f32| call.optional(index).map_or(scores.like(default), |it| it.reshape(&[]));
    // One more box, which is never kept, so that there always is one.
    let margin = [0.into(), 1.into()];
    let live = scores.only_if(scores.greater(number(4, DROPPED)), DROPPED).pad(std::slice::from_ref(&margin), DROPPED);
    let (boxes, shape) = (boxes.pad_axis(1, margin).swap(1, 2), live.shape()?);
    let mut others = vec![builder.range(&shape[2]), number(3, 0.0)];
    for axis in 0..2 {
        let [a, b] = [axis, axis + 2].map(|at| boxes.slice(1, at, 1));
        let ends = if call.flag("center_point_box", false) { [a - b / 2.0, a + b / 2.0] } else { [a.min(b), a.max(b)] };
        others.extend(ends.map(|end| end.expand(&shape)));
    }
    let rounds = most.lesser(count).greater(1.into());
    let kept = builder.range(&rounds).cast(DType::F32).scan_for(live, &others, round).squeeze(3).transpose(&[1, 2, 0]);

    let (is_kept, sides) = (kept.greater(-1.0), kept.shape()?);
    let places = is_kept.flatten(0, 3).nonzero().squeeze(1);
    let columns = [0, 1].map(|axis| builder.range(&sides[axis]).along(axis, 3).expand(&sides));
    one(builder.stack(3, columns.into_iter().chain([kept.cast(DType::I64)])).flatten(0, 3).select(0, places))
}

/// The scores that are left, and the box that is kept or else -1.
fn round<'b>(given: &[Expr<'b>]) -> [Expr<'b>; 2] {
    let (live, places, threshold, ends) = (given[0], given[2], given[3], &given[4..]);
    let best = live.reduce(Reduction::ArgMax, [2]);
    let [(height, down), (width, across)] = [0, 2].map(|at| {
        let (low, high) = (ends[at], ends[at + 1]);
        (high - low, (high.min(high.gather(2, best)) - low.max(low.gather(2, best))).max(0.0))
    });
    let (area, shared) = (height * width, down * across);
    let overlaps = (shared / (area + area.gather(2, best) - shared)).greater(threshold);
    let left = live.like(DROPPED).only_if(overlaps | places.equal(best), live);
    [left, best.cast(DType::F32).only_if(live.gather(2, best).greater(DROPPED), -1.0)]
}
