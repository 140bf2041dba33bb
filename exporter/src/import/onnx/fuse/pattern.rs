//! What patterns are matched with.

use crate::ir::{Binary, Graph, TensorOp, Value};

/// Its two inputs, if `value` is this operation.
pub fn binary(graph: &Graph, value: Value, op: Binary) -> Option<[Value; 2]> {
    let is_op = matches!(graph[value].tensor_op(), Some(TensorOp::Binary(it)) if *it == op);
    graph[value].inputs[..].try_into().ok().filter(|_| is_op)
}

/// The input and the number, if `value` is this operation with a single number that changes no shape.
pub fn with_number(graph: &Graph, value: Value, op: Binary) -> Option<(Value, f32)> {
    let [x, number] = binary(graph, value, op)?;
    Some((x, graph[number].scalar()? as f32)).filter(|_| graph[x].ty == graph[value].ty)
}

/// What `value` is a multiple of, and the factor.
pub fn unscaled(graph: &Graph, mut value: Value) -> (Value, f32) {
    let mut factor = 1.0;
    let divided = |value| with_number(graph, value, Binary::Div).map(|(x, divisor)| (x, divisor.recip()));
    while let Some((x, by)) = with_number(graph, value, Binary::Mul).or_else(|| divided(value)) {
        (value, factor) = (x, factor * by);
    }
    (value, factor)
}
