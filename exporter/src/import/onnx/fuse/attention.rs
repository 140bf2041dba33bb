//! Attention: `softmax(q * kᵀ * scale + bias) * v`, over the heads of one sequence.

use super::pattern::{binary, unscaled};
use crate::ir::{Attention, AttentionMask, Binary, Dim, Expr, Op, Rewriter, TensorOp, Value, broadcast};

pub fn fuse<'a>(rewriter: &Rewriter<'a>, value: Value) -> Option<Expr<'a>> {
    let graph = rewriter.old;
    let factors = |value: Value| match graph[value].tensor_op()? {
        &TensorOp::MatMul { transposed } => Some((graph[value].inputs[0], graph[value].inputs[1], transposed)),
        _ => None,
    };
    let (weights, values, values_turned) = factors(value)?;
    let (batch, [heads, queries, keys]) = graph[weights].ty.shape.split_last_chunk()?;
    let is_softmax = matches!(graph[weights].tensor_op()?, TensorOp::Softmax(axis) if *axis == batch.len() + 2);
    let sum =
        graph[weights].inputs.first().copied().filter(|_| is_softmax && rewriter.readers[weights.0].len() == 1)?;
    let is_scores = |value: Value| factors(unscaled(graph, value).0).is_some();
    let (scores, bias) = match binary(graph, sum, Binary::Add) {
        Some([a, b]) if is_scores(a) => (a, Some(b)),
        Some([a, b]) => (b, Some(a)),
        None => (sum, None),
    };
    let (product, scale) = unscaled(graph, scores);
    let (q, k, keys_by_row) = factors(product)?;
    let ((q, q_scale), (k, k_scale)) = (unscaled(graph, q), unscaled(graph, k));

    let (last, size) = (batch.len() + 2, graph[q].ty.shape.last()?.constant()?);
    let by_row = |x: Value, is_so: bool| if is_so { rewriter.get(x) } else { rewriter.get(x).swap(last - 1, last) };
    let parts = [(rewriter.get(q), queries), (by_row(k, keys_by_row), keys), (by_row(values, !values_turned), keys)];
    let has_shape = |(x, rows): &(Expr, &Dim)| {
        x.shape().ok() == Some([batch, &[heads.clone(), (*rows).clone(), size.into()]].concat())
    };
    if !batch.iter().all(Dim::is_one) || !parts.iter().all(has_shape) || graph[weights].ty.can_be_empty() {
        return None;
    }

    // Each has its heads side by side again, which undoes how the file parted them.
    let (count, first) = (heads.constant()?, batch.len());
    let mut inputs = parts
        .map(|(x, rows)| x.swap(first, first + 1).reshape(&[1.into(), rows.clone(), (count * size).into()]))
        .to_vec();
    let scale = scale * q_scale * k_scale * (size as f32).sqrt();
    if (scale - 1.0).abs() > 1e-6 {
        inputs[0] = inputs[0] * scale;
    }
    if let Some(bias) = bias {
        let shape = broadcast(&graph[bias].ty.shape, &[1.into(), 1.into(), keys.clone()])?;
        inputs.push(rewriter.get(bias).expand(&shape).reshape(&shape[shape.len() - 3..]));
    }
    let mask = if bias.is_some() { AttentionMask::Added } else { AttentionMask::None };
    let mixed = rewriter.builder.apply(Op::Attention(Attention::new(count, mask)), &inputs);
    Some(mixed.reshape(&[batch, &[queries.clone(), heads.clone(), size.into()]].concat()).swap(first, first + 1))
}
