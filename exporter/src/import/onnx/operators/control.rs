//! Branches, and loops, which are written out.

use super::table::*;

pub const OPERATORS: Table = &[("If", branch), ("Loop", repeat), ("Scan", scan)];

const MOST_ROUNDS: usize = 4096;

fn undecided(cause: &str) -> Unfit {
    Unfit::from(cause).with_hint("bind the input that decides it with `--value INPUT=N`, or fix the sizes with `--dim`")
}

/// Each of `a` where the condition holds, and each of `b` if not.
fn pick<'a>(condition: Expr<'a>, a: &[Expr<'a>], b: &[Expr<'a>]) -> Outputs<'a> {
    let pick = |(a, &b): (&Expr<'a>, &Expr<'a>)| match a.shape()? == b.shape()? {
        true => Ok(a.only_if(condition, b)),
        false => Err(undecided("the shape of a result depends on a condition that is not constant")),
    };
    a.iter().zip(b).map(pick).collect()
}

/// Most conditions follow from shapes. For any other both branches run, and it picks a result.
fn branch<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    let condition = call.input(0)?.reshape(&[]);
    let build = |name: &str| call.around.subgraph(call.graph(name)?, &[]);
    if let Some(holds) = condition.scalar() {
        return build(if holds != 0.0 { "then_branch" } else { "else_branch" });
    }
    let either = |name| build(name).map_err(|fault| Unfit { hint: undecided("").hint, ..fault });
    pick(condition, &either("then_branch")?, &either("else_branch")?)
}

/// If its condition varies all rounds run, and those after its end change nothing.
fn repeat<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    let (body, yes) = (call.graph("body")?, call.builder.ints(&[], [1]).cast(DType::Bool));
    let count = call.optional(0).map_or(Some(f64::MAX), Expr::scalar);
    let count = count.ok_or_else(|| undecided("its number of rounds is not constant"))? as usize;
    let mut states = Vec::from_iter(call.inputs.iter().skip(2).flatten().copied());
    let (mut running, mut rounds) = (call.optional(1).unwrap_or(yes).reshape(&[]), Vec::new());
    while rounds.len() < count && running.scalar() != Some(0.0) {
        let is_sure = running.scalar().is_some();
        if rounds.len() == MOST_ROUNDS || !is_sure && count > MOST_ROUNDS {
            return Err(undecided(&format!("it is not sure to end within {MOST_ROUNDS} rounds")));
        }
        let round = call.builder.ints(&[], [rounds.len() as i64]);
        let results = call.around.subgraph(body, &[&[round, yes], &states[..]].concat())?;
        let (next, kept) = results.split_at_checked(1 + states.len()).ok_or("its body gives too few results")?;
        if !is_sure && !kept.is_empty() || call.given(1).is_none() && next[0].scalar() != Some(1.0) {
            return Err(undecided("its number of rounds depends on a condition that is not constant"));
        }
        states = if is_sure { next[1..].to_vec() } else { pick(running, &next[1..], &states)? };
        running = running & next[0].reshape(&[]);
        rounds.push(kept.to_vec());
    }
    Ok([states, stacked(call, &rounds)].concat())
}

fn scan<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    if call.opset < 9 {
        return unsupported("opset", call.opset);
    }
    let (body, mut states) = (call.graph("body")?, call.all_inputs()?);
    let first = states.len().checked_sub(call.count("num_scan_inputs", 0)?).ok_or("it has too few inputs")?;
    let setting = |name: &str, at: usize| call.attribute(name).and_then(|it| it.ints.get(at).copied()).unwrap_or(0);
    let turned = |x: Expr<'a>, name, at, axis| if setting(name, at) == 0 { x } else { x.flip(axis) };
    let ordered = |(at, x): (usize, Expr<'a>)| {
        let axis = axis(setting("scan_input_axes", at), x.rank()?)?;
        Ok((turned(x, "scan_input_directions", at, axis), axis))
    };
    let sequences = states.split_off(first).into_iter().enumerate().map(ordered).collect::<Built<Vec<_>>>()?;
    let length = fixed(&sequences[0].0.length(sequences[0].1)?, "the length of a scan")?;
    if length > MOST_ROUNDS {
        return Err(format!("it has more than {MOST_ROUNDS} rounds").into());
    }
    let mut rounds = Vec::new();
    for round in 0..length {
        states.extend(sequences.iter().map(|&(x, axis)| x.slice(axis, round, 1).squeeze(axis)));
        states = call.around.subgraph(body, &states)?;
        rounds.push(states.split_off(first.min(states.len())));
    }
    for (at, all) in stacked(call, &rounds).into_iter().enumerate() {
        let mut order = Vec::from_iter(1..all.rank()?);
        order.insert(axis(setting("scan_output_axes", at), all.rank()?)?, 0);
        states.push(turned(all, "scan_output_directions", at, 0).transpose(&order));
    }
    Ok(states)
}

/// Each of the results that every round gave.
fn stacked<'a>(call: &Call<'a, '_>, rounds: &[Vec<Expr<'a>>]) -> Vec<Expr<'a>> {
    let all = |at: usize| call.builder.stack(0, rounds.iter().map(|round| round[at]));
    (0..rounds.iter().map(Vec::len).min().unwrap_or(0)).map(all).collect()
}
