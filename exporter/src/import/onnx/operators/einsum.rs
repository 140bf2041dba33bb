//! Einstein sums, as one product of matrices after another.

use super::table::*;

/// A tensor, with a label for each axis. The axes of an ellipsis have the lowest, counted from its end.
type Labelled<'a> = (Expr<'a>, Vec<u8>);

pub fn einsum<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    let (equation, inputs) = (call.text("equation", "").replace(' ', ""), call.all_inputs()?);
    let unfit = || Unfit::from(format!("`{equation}` does not fit its inputs"));
    let (terms, result) = equation.split_once("->").map_or((&*equation, None), |(terms, it)| (terms, Some(it)));
    let labelled = |(term, &x): (&str, &Expr<'a>)| {
        let rank = x.rank().ok()?;
        Some((x, labels(term, (rank + 3).saturating_sub(term.len())).filter(|labels| labels.len() == rank)?))
    };
    let operands: Option<Vec<Labelled>> = terms.split(',').zip(&inputs).map(labelled).collect();
    let operands =
        operands.filter(|_| terms.split(',').count() == inputs.len() && inputs.len() <= 16).ok_or_else(unfit)?;

    let mut all = Vec::from_iter(operands.iter().flat_map(|it| it.1.clone()));
    all.sort();
    let spread = all.iter().filter(|label| !label.is_ascii_alphabetic()).max().map_or(0, |&it| usize::from(it) + 1);
    let single = all.chunk_by(u8::eq).filter(|run| run.len() == 1 && run[0].is_ascii_alphabetic());
    let implied = String::from_iter("...".chars().chain(single.map(|run| char::from(run[0]))));
    let result = labels(result.unwrap_or(&implied), spread).ok_or_else(unfit)?;

    let mut product = diagonal(operands[0].clone())?;
    for (at, operand) in operands.iter().enumerate().skip(1) {
        let needed = Vec::from_iter(operands[at + 1..].iter().flat_map(|it| &it.1).chain(&result).copied());
        product = multiplied(product, diagonal(operand.clone())?, &needed)?;
    }
    let product = summed(product, &result);
    let is_whole = result.len() == product.1.len();
    if is_whole { one(arranged(&product, &result)) } else { Err(unfit()) }
}

/// An ellipsis stands for `spread` axes.
fn labels(term: &str, spread: usize) -> Option<Vec<u8>> {
    let ((before, after), spread) = term.split_once("...").map_or(((term, ""), 0), |parts| (parts, spread));
    let are_letters = term.len() <= 16 && before.bytes().chain(after.bytes()).all(|it| it.is_ascii_alphabetic());
    are_letters.then(|| before.bytes().chain((0..spread as u8).rev()).chain(after.bytes()).collect())
}

fn arranged<'a>((x, labels): &Labelled<'a>, order: &[u8]) -> Expr<'a> {
    x.transpose(&Vec::from_iter(order.iter().filter_map(|label| labels.iter().position(|it| it == label))))
}

/// Over the axes that are not `needed`.
fn summed<'a>((x, mut labels): Labelled<'a>, needed: &[u8]) -> Labelled<'a> {
    let axes = Vec::from_iter((0..labels.len()).filter(|&axis| !needed.contains(&labels[axis])));
    labels.retain(|label| needed.contains(label));
    (axes.iter().rev().fold(x.reduce(Reduction::Sum, axes.clone()), |x, &axis| x.squeeze(axis)), labels)
}

/// With each label once.
fn diagonal((mut x, mut labels): Labelled<'_>) -> Built<Labelled<'_>> {
    for axis in (0..labels.len()).rev() {
        if let Some(first) = labels[..axis].iter().position(|&it| it == labels[axis]) {
            let places = x.builder.range(&x.length(axis)?);
            let is_on = places.along(first, labels.len()).equal(places.along(axis, labels.len()));
            x = x.only_if(is_on, 0.0).reduce(Reduction::Sum, [axis]).squeeze(axis);
            labels.remove(axis);
        }
    }
    Ok((x, labels))
}

fn multiplied<'a>(a: Labelled<'a>, b: Labelled<'a>, needed: &[u8]) -> Built<Labelled<'a>> {
    let a = summed(a, &[needed, &b.1].concat());
    let b = summed(b, &[needed, &a.1].concat());
    let (shared, rows): (Vec<u8>, Vec<u8>) = a.1.iter().partition(|label| b.1.contains(label));
    let (batch, inner): (Vec<u8>, Vec<u8>) = shared.iter().partition(|label| needed.contains(label));
    let columns = Vec::from_iter(b.1.iter().copied().filter(|label| !shared.contains(label)));
    let first = batch.len();
    let matrices = |x: &Labelled<'a>, outer: &[u8]| {
        let (x, end) = (arranged(x, &[&batch, outer, &inner].concat()), first + outer.len());
        Ok::<_, Unfit>((x.flatten(end, x.rank()?).flatten(first, end), x.shape()?[first..end].to_vec()))
    };
    let ((a, height), (b, width)) = (matrices(&a, &rows)?, matrices(&b, &columns)?);
    let product = a.matmul_transposed(b).reshape_axes(first, first + 2, &[height, width].concat());
    Ok((product, [batch, rows, columns].concat()))
}
