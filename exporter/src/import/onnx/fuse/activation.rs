//! Activations that a file spells out. Exporters have many spellings, so one is known by its values.

use std::collections::{BTreeMap, BTreeSet};

use crate::ir::eval::apply;
use crate::ir::{Activation, Array, Binary, DType, Data, Expr, Graph, Op, Rewriter, TensorOp, Unary, Value};

/// The longest spelling has about ten nodes.
const MOST_NODES: usize = 14;
/// Of a value, as a share of the input. The two forms of GELU differ by ten times as much.
const TOLERANCE: f32 = 1.5e-5;

const KNOWN: [Op; 5] = [
    Op::Activation(Activation::Gelu),
    Op::Activation(Activation::GeluTanh),
    Op::Activation(Activation::Silu),
    Op::Activation(Activation::QuickGelu),
    Op::Tensor(TensorOp::Unary(Unary::Hardswish)),
];

pub fn fuse<'a>(rewriter: &Rewriter<'a>, value: Value) -> Option<Expr<'a>> {
    let graph = rewriter.old;
    if !matches!(graph[value].tensor_op(), Some(TensorOp::Binary(Binary::Mul | Binary::Div))) {
        return None;
    }
    // Takes in the latest value that is read, until those taken read only one.
    let (mut read, mut inside) = (BTreeSet::from([value]), Vec::new());
    while inside.len() < MOST_NODES {
        let latest =
            read.pop_last().filter(|&latest| is_smooth(graph, latest) && graph[latest].ty == graph[value].ty)?;
        read.extend(graph[latest].inputs.iter().filter(|&&input| graph[input].scalar().is_none()));
        inside.insert(0, latest);
        if let ([x], 2..) = (&Vec::from_iter(&read)[..], inside.len())
            && let Some((op, factor)) = recognize(graph, **x, &inside)
        {
            return Some(rewriter.get(**x).then(op).reshape(&graph[value].ty.shape) * factor);
        }
    }
    None
}

/// Nothing made of these can agree with an activation at many points, and differ between them.
fn is_smooth(graph: &Graph, value: Value) -> bool {
    use Binary::{Add, Div, Max, Min, Mul, Sub};
    let is_plain = match &graph[value].op {
        Op::Tensor(TensorOp::Binary(op)) => matches!(op, Add | Sub | Mul | Div | Min | Max),
        Op::Tensor(TensorOp::Unary(op)) => matches!(op, Unary::Erf | Unary::Sigmoid | Unary::Tanh),
        op => matches!(op, Op::Clamp { .. }),
    };
    is_plain && graph[value].ty.dtype == DType::F32
}

/// The activation of which `nodes` compute a multiple, and the factor.
fn recognize(graph: &Graph, x: Value, nodes: &[Value]) -> Option<(Op, f32)> {
    let sizes = (1..=24).map(|step| step as f32 * 0.25).chain([0.01, 0.1, 9.0, 20.0, 100.0, 1e3, 1e5, 1e8]);
    let probes = Vec::from_iter(sizes.flat_map(|size| [-size, size]));
    let floats = |values: &[f32]| Data::Floats(Array::new(&[values.len()], values.to_vec()));
    let run = |op: &Op, inputs: &[&Data]| apply(op, inputs, &DType::F32.of([probes.len()]), &|_| 0);

    let mut values = BTreeMap::from([(x, floats(&probes))]);
    for &node in nodes {
        let inputs = &graph[node].inputs;
        values.extend(inputs.iter().filter_map(|&input| Some((input, floats(&[graph[input].scalar()? as f32])))));
        let result = run(&graph[node].op, &Vec::from_iter(inputs.iter().map(|input| &values[input])))?;
        values.insert(node, result);
    }
    let found = &values[nodes.last()?].floats()?.values;
    // Each of them leaves a large input as it is.
    let factor = Some(found.last()? / probes.last()?).filter(|factor| factor.is_normal())?;
    let factor = if (factor - 1.0).abs() < 1e-6 { 1.0 } else { factor };
    let agrees = |op: &Op| {
        let is_near = |((x, found), exact): ((&f32, &f32), &f32)| {
            (found / factor - exact).abs() <= TOLERANCE * x.abs().min(exact.abs().max(4.0))
        };
        run(op, &[&values[&x]]).is_some_and(|exact| {
            probes.iter().zip(found).zip(exact.floats().iter().flat_map(|it| &it.values)).all(is_near)
        })
    };
    KNOWN.into_iter().find(agrees).map(|op| (op, factor))
}
