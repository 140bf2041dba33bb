//! Attention and rotary embeddings, spelled out as fusing knows them.

use super::table::*;

pub const OPERATORS: Table = &[("Attention", attention), ("RotaryEmbedding", rotary)];

/// `[batch, tokens, width]` to `[batch, heads, tokens, size]`, unless it is that already.
pub fn by_head<'a>(call: &Call, x: Expr<'a>, heads: &str) -> Built<Expr<'a>> {
    if x.rank()? == 4 {
        return Ok(x);
    }
    let (heads, [_, _, width]) = (call.count(heads, 0)?, x.dims()?);
    Ok(x.reshape_axes(2, 3, &[heads.into(), width / heads]).swap(1, 2))
}

/// The reverse, for what has the rank of `given`.
pub fn joined<'a>(x: Expr<'a>, given: Expr<'a>) -> Built<Expr<'a>> {
    Ok(if given.rank()? == 4 { x } else { x.swap(1, 2).flatten(2, 4) })
}

pub fn scores<'a>(call: &Call, queries: Expr<'a>, keys: Expr<'a>) -> Built<Expr<'a>> {
    let usual = (fixed(&queries.length(3)?, "the size of a head")? as f32).sqrt().recip();
    let scale = Some(call.float("scale", 0.0)).filter(|&scale| scale != 0.0).unwrap_or(usual);
    Ok(queries.matmul_transposed(keys) * scale)
}

/// For each of these `scores`, whether its key comes no later than its query, which follows `past` keys.
pub fn is_earlier<'a>(scores: Expr<'a>, past: &Dim) -> Built<Expr<'a>> {
    let [_, _, queries, keys] = scores.dims()?.map(|length| scores.builder.range(&length));
    Ok(keys.binary(Binary::LessEqual, queries.unsqueeze(1) + past))
}

/// For each of them, whether its key lies within its sequence's length.
pub fn is_within<'a>(scores: Expr<'a>, lengths: Expr<'a>) -> Built<Expr<'a>> {
    Ok(scores.builder.range(&scores.length(3)?).less(lengths.along(0, 4)))
}

fn attention<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    let queries = by_head(call, call.input(0)?, "q_num_heads")?;
    let with_past = |index: usize| {
        let own = by_head(call, call.input(index)?, "kv_num_heads")?;
        Ok::<_, Unfit>(call.optional(index + 3).map_or(own, |past| call.builder.concat(2, &[past, own])))
    };
    let (keys, values) = (with_past(1)?, with_past(2)?);
    let group = queries.length(1)?.divided(&keys.length(1)?).ok_or("its heads do not share their keys evenly")?;
    let product = scores(call, queries, keys.repeat(1, group.clone()))?;

    let hiding = |is_seen: Expr<'a>| product.like(0.0).only_if(is_seen, f32::NEG_INFINITY);
    let (mut biases, is_causal) = (Vec::new(), call.flag("is_causal", false));
    if let Some(mask) = call.optional(3) {
        let missing = keys.length(2)? - mask.length(axis(-1, mask.rank()?)?)?;
        let bias = if mask.dtype() == DType::Bool { hiding(mask) } else { mask.cast(DType::F32) };
        biases.push(bias.pad(&[[0.into(), missing]], f32::NEG_INFINITY));
    }
    if is_causal {
        biases.push(hiding(is_earlier(product, &call.optional(4).map_or(Ok(0.into()), |past| past.length(2))?)?));
    }
    biases.extend(call.optional(6).map(|lengths| is_within(product, lengths)).transpose()?.map(hiding));
    let (bias, cap) = (biases.into_iter().reduce(|sum, bias| sum + bias), call.float("softcap", 0.0));
    // Implementations disagree on what these mean together.
    if cap > 0.0 && bias.is_some() {
        return unsupported("softcap", format!("{cap}, with a mask,"));
    } else if is_causal && call.given(6).is_some() {
        return unsupported("is_causal", "1, with `nonpad_kv_seqlen`,");
    }
    let biased = bias.map_or(product, |bias| product + bias);
    let capped = if cap > 0.0 { (biased / cap).unary(Unary::Tanh) * cap } else { biased };
    let (weights, mode) = (capped.softmax(3), call.int("qk_matmul_output_mode", 0));
    let shown = [product, biased, capped, weights][mode.clamp(0, 3) as usize];
    Ok(vec![joined(weights.matmul(values.repeat(1, group)), call.input(0)?)?, keys, values, shown])
}

fn rotary<'a>(call: &Call<'a, '_>) -> Outputs<'a> {
    let [x, cosines, sines] = call.inputs()?;
    let placed = |table: Expr<'a>| call.optional(3).map_or(table, |ids| table.select(0, ids));
    one(joined(rotated(call, by_head(call, x, "num_heads")?, [cosines, sines].map(placed))?, x)?)
}

/// By angles whose cosines and sines are `[batch, tokens, pairs]`.
fn rotated<'a>(call: &Call<'a, '_>, x: Expr<'a>, angles: [Expr<'a>; 2]) -> Built<Expr<'a>> {
    let ([cos, sin], [_, _, pairs]) = (angles.map(|it| it.unsqueeze(1)), angles[0].dims()?);
    let (is_interleaved, turned) = (call.flag("interleaved", false), pairs.clone() * &2.into());
    let (start, step) = if is_interleaved { (1.into(), 2) } else { (pairs.clone(), 1) };
    let [a, b] = [0.into(), start].map(|start| x.strided(3, start, pairs.clone(), step));
    let halves = [a * cos - b * sin, a * sin + b * cos];
    let whole =
        if is_interleaved { call.builder.stack(4, halves).flatten(3, 5) } else { call.builder.concat(3, &halves) };
    Ok(call.builder.concat(3, &[whole, x.slice(3, turned.clone(), x.length(3)? - turned)]))
}
