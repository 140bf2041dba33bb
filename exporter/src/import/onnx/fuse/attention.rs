//! Attention: `softmax(q * kᵀ * scale + bias) * v`, over the heads of one sequence.

use super::pattern::{binary, unscaled};
use crate::ir::{Attention, AttentionMask, Binary, DType, Dim, Expr, Graph, Op, Reduction, Rewriter, TensorOp, Unary};
use crate::ir::{Value, broadcast};

/// No score changes a number so large, so to add it is to put it in the score's place.
const HIDES: f64 = -1e30;

pub fn fuse<'a>(rewriter: &Rewriter<'a>, value: Value) -> Option<Expr<'a>> {
    let graph = rewriter.old;
    let (given, values, values_turned) = factors(graph, value)?;
    let weights = without_nans(graph, given).unwrap_or(given);
    let (batch, [heads, queries, keys]) = graph[weights].ty.shape.split_last_chunk()?;
    let (first, last) = (batch.len(), batch.len() + 2);
    if !matches!(graph[weights].tensor_op()?, TensorOp::Softmax(axis) if *axis == last)
        || rewriter.readers[given.0].len() > 1
    {
        return None;
    }
    let (scores, bias) = unbiased(rewriter, graph[weights].inputs[0]);
    let (product, scale) = unscaled(graph, scores);
    let (q, k, keys_by_row) = factors(graph, product)?;
    let ((q, q_scale), (k, k_scale)) = (unscaled(graph, q), unscaled(graph, k));

    let (count, size) = (heads.constant()?, graph[q].ty.shape.last()?.constant()?);
    let by_row = |x: Value, is_so: bool| if is_so { rewriter.get(x) } else { rewriter.get(x).swap(last - 1, last) };
    let shape = |a: &Dim, b: &Dim| [batch, &[a.clone(), b.clone(), size.into()]].concat();
    let is_shaped = |x: Value, is_by_row: bool, rows: &Dim| {
        let mut shape = shape(heads, rows);
        shape.swap(last - usize::from(!is_by_row), last);
        graph[x].ty.shape == shape
    };
    let parts = [(q, true, queries), (k, keys_by_row, keys), (values, !values_turned, keys)];
    if !batch.iter().all(Dim::is_one)
        || graph[weights].ty.can_be_empty()
        || !parts.iter().all(|it| is_shaped(it.0, it.1, it.2))
    {
        return None;
    }

    // Each has its heads side by side again, which undoes how the file parted them.
    let joined = |(x, is_so, rows): (Value, bool, &Dim)| {
        by_row(x, is_so).swap(first, first + 1).reshape(&[1.into(), rows.clone(), (count * size).into()])
    };
    let mut inputs = parts.map(joined).to_vec();
    let scale = scale * q_scale * k_scale * (size as f32).sqrt();
    if (scale - 1.0).abs() > 1e-6 {
        inputs[0] = inputs[0] * scale;
    }
    if let Some(bias) = bias {
        let shape = broadcast(&bias.shape().ok()?, &[1.into(), 1.into(), keys.clone()])?;
        let finite = if weights == given { bias } else { bias.max(f32::MIN) };
        inputs.push(finite.expand(&shape).reshape(&shape[shape.len() - 3..]));
    }
    let mask = if bias.is_some() { AttentionMask::Added } else { AttentionMask::None };
    let mut mixed =
        rewriter.builder.apply(Op::Attention(Attention::new(count, mask)), &inputs).reshape(&shape(queries, heads));
    if let Some(bias) = bias.filter(|_| weights != given) {
        // A query that sees no key gets zeros.
        let sees = bias.with_rank(last + 1).reduce(Reduction::Max, [last]).greater(f32::NEG_INFINITY);
        mixed = mixed * sees.cast(DType::F32).swap(first, first + 1);
    }
    Some(mixed.swap(first, first + 1))
}

/// The two of a product, and whether the second is transposed.
fn factors(graph: &Graph, value: Value) -> Option<(Value, Value, bool)> {
    let &TensorOp::MatMul { transposed } = graph[value].tensor_op()? else { return None };
    Some((graph[value].inputs[0], graph[value].inputs[1], transposed))
}

/// The condition and the two choices, if `value` is a `Where` that stretches its last choice no further.
fn choices(graph: &Graph, value: Value) -> Option<[Value; 3]> {
    let inputs: [Value; 3] = graph[value].inputs[..].try_into().ok()?;
    (matches!(graph[value].tensor_op()?, TensorOp::Where) && graph[inputs[2]].ty == graph[value].ty).then_some(inputs)
}

/// What `value` is with zeros for its NaNs, as PyTorch writes its attention.
fn without_nans(graph: &Graph, value: Value) -> Option<Value> {
    let [test, zero, x] = choices(graph, value)?;
    let is_test = matches!(graph[test].tensor_op()?, TensorOp::Unary(Unary::IsNan)) && graph[test].inputs == [x];
    (is_test && graph[zero].scalar() == Some(0.0)).then_some(x)
}

/// The scores, and what is added to them or hides some.
fn unbiased<'a>(rewriter: &Rewriter<'a>, sum: Value) -> (Value, Option<Expr<'a>>) {
    let graph = rewriter.old;
    match (binary(graph, sum, Binary::Add), choices(graph, sum)) {
        (Some([a, b]), _) if factors(graph, unscaled(graph, a).0).is_some() => (a, Some(rewriter.get(b))),
        (Some([a, b]), _) => (b, Some(rewriter.get(a))),
        (_, Some([hidden, fill, scores])) if graph[fill].scalar().is_some_and(|fill| fill <= HIDES) => {
            (scores, Some(rewriter.get(fill).only_if(rewriter.get(hidden), 0.0)))
        }
        _ => (sum, None),
    }
}
