//! Finds the coarse operations in a graph of tensor operations, so that it gets their kernels and their precisions.

mod activation;
mod affine;
mod attention;
mod layer;
mod norm;
mod pattern;

use std::borrow::Cow;

use crate::ir::{Built, Constant, DType, Graph, TensorOp, Unfit, Weights};

pub fn run(graph: Graph, weights: &mut Weights) -> Built<Graph> {
    let graph = graph.rewritten(weights, |it, value| {
        activation::fuse(it, value).or_else(|| norm::fuse(it, value)).or_else(|| attention::fuse(it, value))
    })?;
    // Layers come last, since they take in the factors that the others leave.
    let mut graph = graph.rewritten(weights, layer::fuse)?;
    for node in &mut graph.nodes {
        if let Some(stored @ Constant::Stored(_)) = node.constant()
            && let Some(data) = stored.data().map_err(Unfit::unreadable)?.map(Cow::into_owned)
        {
            node.op = TensorOp::Constant(Constant::Data(DType::F32, data).into()).into();
        }
    }
    Ok(graph)
}
