//! Operations that do nothing, or undo the one before.

use crate::ir::{Binary, DType, Dim, Graph, Op, TensorOp, TensorType, Value};

pub enum Simpler {
    Value(Value),
    Op(TensorOp, Vec<Value>),
}

pub fn simplify(graph: &Graph, op: &Op, inputs: &[Value], ty: &TensorType) -> Option<Simpler> {
    let (Op::Tensor(op), &[first, ..]) = (op, inputs) else { return None };
    let x = &graph[first];
    let (same, keeps_type) = (Some(Simpler::Value(first)), x.ty == *ty);
    let of_source = |op: TensorOp| Some(Simpler::Op(op, vec![x.inputs[0]]));
    let is_empty = |value: &Value| graph[*value].ty.elements() == 0;

    match (op, x.tensor_op()) {
        (TensorOp::Reshape(_) | TensorOp::Expand(_) | TensorOp::Cast(_) | TensorOp::Pad(..), _) if keeps_type => same,
        (TensorOp::Slice { .. }, _) if keeps_type => same,
        (TensorOp::Concat(_), _) if inputs.len() == 1 => same,
        (TensorOp::Concat(_), _) if inputs.iter().any(is_empty) && !inputs.iter().all(is_empty) => {
            Some(Simpler::Op(op.clone(), inputs.iter().copied().filter(|part| !is_empty(part)).collect()))
        }
        (TensorOp::Reshape(_), Some(TensorOp::Reshape(_))) => of_source(op.clone()),
        (TensorOp::Cast(_), Some(TensorOp::Cast(DType::I64))) if graph[x.inputs[0]].ty.dtype != DType::F32 => {
            of_source(op.clone())
        }
        (TensorOp::Transpose(order), Some(TensorOp::Transpose(before))) => {
            of_source(TensorOp::Transpose(order.iter().map(|&axis| before[axis]).collect()))
        }
        // Moving axes of size 1 moves no element.
        (TensorOp::Transpose(order), _) if order.iter().filter(|&&axis| !x.ty.shape[axis].is_one()).is_sorted() => {
            Some(Simpler::Op(TensorOp::Reshape(ty.shape.clone()), inputs.to_vec()))
        }
        (&TensorOp::Select(axis), _) if let Some(start) = only_size(graph, inputs[1]) => {
            Some(Simpler::Op(TensorOp::Slice { axis, start, length: 1.into(), step: 1 }, vec![first]))
        }
        (&TensorOp::MatMul { transposed }, _)
            if let Some(TensorOp::Transpose(order)) = graph[inputs[1]].tensor_op() =>
        {
            let rank = order.len();
            let swaps_last = order.iter().copied().eq((0..rank - 2).chain([rank - 1, rank - 2]));
            swaps_last.then(|| {
                Simpler::Op(TensorOp::MatMul { transposed: !transposed }, vec![first, graph[inputs[1]].inputs[0]])
            })
        }
        // With a constant on the right, a pattern has one form.
        (TensorOp::Binary(Binary::Add | Binary::Mul), Some(TensorOp::Constant(_)))
            if graph[inputs[1]].constant().is_none() =>
        {
            Some(Simpler::Op(op.clone(), vec![inputs[1], first]))
        }
        (TensorOp::Binary(op), _) if keeps_type => match (op, graph[inputs[1]].scalar()?) {
            (Binary::Add | Binary::Sub, 0.0) | (Binary::Mul | Binary::Div | Binary::Pow, 1.0) => same,
            (Binary::Pow, 2.0) => Some(Simpler::Op(TensorOp::Binary(Binary::Mul), vec![first, first])),
            _ => None,
        },
        (TensorOp::Where, _) => {
            let chosen = inputs[if x.scalar()? != 0.0 { 1 } else { 2 }];
            Some(Simpler::Op(TensorOp::Expand(ty.shape.clone()), vec![chosen]))
        }
        _ => None,
    }
}

fn only_size(graph: &Graph, value: Value) -> Option<Dim> {
    let node = &graph[value];
    node.constant().filter(|_| node.ty.elements() == 1)?.sizes()?.values.pop()
}
