//! Layer norms and RMS norms over the last axis.

use super::affine::Affine;
use super::pattern::{binary, with_number};
use crate::ir::{Binary, Expr, Graph, Norm, Op, Reduction, Rewriter, TensorOp, Unary, Value};

/// A norm holds a gain for each place, even where the file has none.
const LONGEST: usize = 1 << 20;

pub fn fuse<'a>(rewriter: &Rewriter<'a>, value: Value) -> Option<Expr<'a>> {
    let graph = rewriter.old;
    let (deviations, root) = quotient(graph, value)?;
    let (variance, epsilon) = match graph[root].tensor_op()? {
        TensorOp::Unary(Unary::Sqrt) => with_number(graph, graph[root].inputs[0], Binary::Add)?,
        _ => return None,
    };
    let shape = &graph[deviations].ty.shape;
    shape.last()?.constant().filter(|&length| length <= LONGEST && graph[value].ty.shape == *shape)?;
    binary(graph, averaged(graph, variance)?, Binary::Mul).filter(|factors| *factors == [deviations; 2])?;

    let centred = binary(graph, deviations, Binary::Sub).filter(|&[x, mean]| averaged(graph, mean) == Some(x));
    let affine = Affine::after(rewriter, value, shape.len() - 1);
    let norm = Norm { centred: centred.is_some(), gain: affine.scale.clone(), bias: affine.bias_if_any(), epsilon };
    Some(affine.replace(rewriter, rewriter.get(centred.map_or(deviations, |[x, _]| x)).then(Op::Norm(norm))))
}

/// `a / b`, which may be written `a * (1 / b)`.
fn quotient(graph: &Graph, value: Value) -> Option<(Value, Value)> {
    let inverse =
        |value| binary(graph, value, Binary::Div).filter(|[one, _]| graph[*one].scalar() == Some(1.0)).map(|it| it[1]);
    match binary(graph, value, Binary::Mul) {
        Some([a, b]) => Some(a).zip(inverse(b)).or_else(|| Some(b).zip(inverse(a))),
        None => binary(graph, value, Binary::Div).map(Into::into),
    }
}

/// That of whose last axis `value` is the mean.
fn averaged(graph: &Graph, value: Value) -> Option<Value> {
    let node = &graph[value];
    matches!(node.tensor_op()?, TensorOp::Reduce(Reduction::Mean, axes) if *axes == [node.ty.shape.len() - 1])
        .then(|| node.inputs[0])
}
