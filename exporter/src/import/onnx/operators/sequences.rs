//! Sequences of tensors, which fold away. One is held as the constant list of its tensors' places in the graph.

use super::table::*;
use crate::ir::{Constant, Value};

pub const OPERATORS: Table = &[
    ("ConcatFromSequence", concat),
    ("SequenceAt", |it| items(it).and_then(|items| one(items[position(it, 1, items.len())?]))),
    ("SequenceConstruct", |it| sequence(it, Vec::from_iter(it.inputs.iter().flatten().copied()))),
    ("SequenceEmpty", |it| sequence(it, Vec::new())),
    ("SequenceErase", erase),
    ("SequenceInsert", insert),
    ("SequenceLength", |it| one(it.builder.ints(&[], [items(it)?.len() as i64]))),
    ("SplitToSequence", split),
];

/// Added to each place, so that no list of ordinary numbers passes for a sequence.
const MARK: i64 = 0x5e9 << 48;

fn sequence<'a>(call: &Call<'a, '_>, items: Vec<Expr<'a>>) -> Outputs<'a> {
    let places = items.iter().map(|item| Ok(MARK + item.value()?.0 as i64)).collect::<Built<Vec<_>>>()?;
    one(call.builder.ints(&[places.len()], places))
}

/// Of the first input.
fn items<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    let item = |marked: Dim| {
        let place = usize::try_from(marked.as_signed()?.checked_sub(MARK)?).ok()?;
        (place < call.builder.graph().nodes.len()).then(|| call.builder.at(Value(place)))
    };
    let items = call.input(0)?.as_sizes().and_then(|places| places.into_iter().map(item).collect());
    items.ok_or_else(|| "its sequence is not known until the graph runs".into())
}

/// The last if that input is left out.
fn position(call: &Call, index: usize, length: usize) -> Built<usize> {
    let written = call.ints(index, "position")?.and_then(|it| it.first().copied()).unwrap_or(-1);
    axis(written, length).map_err(|_| format!("a sequence of {length} has no position {written}").into())
}

fn erase<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    let mut items = items(call)?;
    items.remove(position(call, 1, items.len())?);
    sequence(call, items)
}

fn insert<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    let mut items = items(call)?;
    let is_last = call.optional(2).is_none_or(|it| it.scalar() == Some(items.len() as f64));
    items.insert(if is_last { items.len() } else { position(call, 2, items.len())? }, call.input(1)?);
    sequence(call, items)
}

fn concat<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    let (items, is_new) = (items(call)?, call.flag("new_axis", false));
    let rank = items.first().ok_or("its sequence is empty")?.rank()?;
    let axis = axis(call.required("axis")?.int, rank + usize::from(is_new))?;
    one(if is_new { call.builder.stack(axis, items) } else { call.builder.concat(axis, &items) })
}

fn split<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    let (x, axis) = (call.input(0)?, call.axis(0)?);
    let (whole, mut lengths) = (x.length(axis)?, call.sizes(1, "split")?.unwrap_or(vec![1.into()]));
    if call.optional(1).map_or(Ok(0), Expr::rank)? == 0 {
        let (each, mut rest) = (lengths.pop().unwrap_or_default(), whole);
        while rest.range().1 > 0 {
            if rest.range().0 <= 0 || each.range().0 <= 0 || lengths.len() == Constant::MOST_SIZES {
                return Err(Unfit::from("its number of parts varies, or is too large").about(&rest));
            }
            lengths.push(each.clone().lesser(rest.clone()));
            rest = (rest - each.clone()).greater(0.into());
        }
    }
    let drops = call.given(1).is_none() && !call.flag("keepdims", true);
    sequence(call, x.split(axis, lengths).into_iter().map(|it| if drops { it.squeeze(axis) } else { it }).collect())
}
