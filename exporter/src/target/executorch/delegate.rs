//! Gives each node to the delegate if that takes it, and otherwise to CPU kernels. What neither takes is refused.

use std::collections::BTreeMap;

use modelcut_formats::pte::write::{Extent, Method};

use super::backend::element;
use super::{Backend, Lowering, Store, Tensor};
use crate::ir::{DType, Graph, Op, Value};

/// A value's columns, in as many tensors as its delegate needs. Most values have one.
pub type Shards = Vec<Tensor>;

/// Why a delegate does not take a node.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Declined {
    /// The node is beyond this limit of an operator that it has.
    Limit(String),
    NoOperator,
}

impl Declined {
    /// Of the refusal, where the CPU does not take the node either.
    fn cause(&self) -> &str {
        match self {
            Self::Limit(limit) => limit,
            Self::NoOperator => "neither that nor the CPU has such an operator",
        }
    }
}

pub trait Delegate: Backend + Sized {
    const NAME: &str;

    /// Lowers a node, or says why it does not. Then it leaves the `inputs` in a form that CPU kernels can read.
    fn take(lowering: &mut Lowering<Self>, value: Value, inputs: &mut [Shards]) -> Result<Shards, Declined>;
}

/// The error is the cause of a refusal, with each node that it holds for.
pub fn lower<D: Delegate>(graph: &Graph, delegate: &mut D, store: &mut Store) -> Result<Method, String> {
    let mut lowering = Lowering::new(delegate, graph, store);
    lowering.begin_chunks();
    lower_rest(lowering, Vec::new())
}

/// Ends a method of whose first nodes these are the `results`.
pub fn lower_rest<D: Delegate>(mut lowering: Lowering<D>, mut results: Vec<Shards>) -> Result<Method, String> {
    let end = lowering.graph.nodes.len();
    lower_until(&mut lowering, &mut results, end)?;
    lowering.end_chunks();
    Ok(lowering.finish())
}

/// Lowers further nodes, until there are `end` results.
pub fn lower_until<D: Delegate>(
    lowering: &mut Lowering<D>,
    results: &mut Vec<Shards>,
    end: usize,
) -> Result<(), String> {
    let graph = lowering.graph;
    let mut refused: BTreeMap<Declined, Vec<String>> = BTreeMap::new();
    for (value, node) in graph.values().zip(&graph.nodes[..end]).skip(results.len()) {
        let mut inputs = Vec::from_iter(node.inputs.iter().map(|input| results[input.0].clone()));
        let open = inputs.iter().flatten().copied().find(|&input| lowering.in_open_delegate(input));
        let (first_call, mut declined) = (lowering.calls(), None);
        let result = D::take(lowering, value, &mut inputs).or_else(|reason| {
            declined = Some(reason.clone());
            let inputs = Vec::from_iter(inputs.iter().map(|shards| lowering.joined(shards)));
            lowering.portable(node, &inputs).map(|result| vec![result]).ok_or(reason)
        });
        // For `inspect`, which shows why each delegate ends.
        if open.is_some_and(|input| !lowering.in_open_delegate(input)) && graph.has_tensor_ops() {
            let reason = format!("{}: {}", node.op, why_on_cpu::<D>(graph, value, declined));
            (first_call..lowering.calls()).for_each(|call| lowering.method.explain(call, &node.name, reason.clone()));
        }
        let refusal = |cause: &str| format!("it cannot run on {}: {cause}: {}", D::NAME, graph.describe(value));
        let shards = result.unwrap_or_else(|cause| {
            // It goes on with a stand-in, to find the others.
            refused.entry(cause).or_default().push(graph.describe(value));
            let shape = lowering.shape_of(node);
            let slot = lowering.method.tensor(element(node.ty.dtype), &shape);
            vec![lowering.outside(&shape, slot)]
        });
        lowering.note_symbols(node, shards[0]);
        // A delegate may arrange a value as it likes, but a wrong size would fail only in the app.
        let elements = |shape: Vec<Extent>| shape.iter().map(|extent| extent.bound()).product::<usize>();
        let lowered: usize = shards.iter().map(|&shard| elements(lowering.shape(shard))).sum();
        if lowered != elements(lowering.shape_of(node)) && !matches!(node.op, Op::Input(..)) {
            return Err(refusal(&format!("{} was lowered to {lowered} elements", node.ty)));
        }
        results.push(shards);
        // The layers of a checkpoint repeat, and its first refusal says all.
        if !refused.is_empty() && !graph.has_tensor_ops() {
            break;
        }
    }
    if !refused.is_empty() {
        let causes =
            Vec::from_iter(refused.iter().map(|(why, nodes)| format!("{}: {}", why.cause(), nodes.join("; "))));
        return Err(format!("it cannot run on {}: {}", D::NAME, causes.join("; and ")));
    }
    Ok(())
}

/// `declined` is what the delegate said, unless it took the node.
fn why_on_cpu<D: Delegate>(graph: &Graph, value: Value, declined: Option<Declined>) -> String {
    let types = || graph[value].inputs.iter().chain([&value]).map(|&it| &graph[it].ty);
    match declined {
        None => format!("{} needs CPU kernels for a part of it", D::NAME),
        Some(Declined::Limit(reason)) => reason,
        _ if types().any(|ty| ty.dtype != DType::F32) => format!("{} takes no integers or booleans", D::NAME),
        _ if types().any(|ty| ty.can_be_empty()) => format!("{} takes no tensor that can be empty", D::NAME),
        _ if types().any(|ty| ty.fixed().is_none()) => format!("{} lacks it, at least where sizes vary", D::NAME),
        _ => format!("{} lacks it, at least in this form", D::NAME),
    }
}
