//! Picks the keys and values that are cached as fp16, which halves their memory and what each token must fetch.

use std::collections::BTreeSet;
use std::f32::consts::SQRT_2;

use modelcut_manifests::Precision;
use rayon::prelude::*;

use crate::error::Result;
use crate::ir::{Attention, AttentionMask, Graph, Op, Value, Weights};
use crate::quant::Quantized;
use crate::target::executorch::magnitude::{LARGEST, largest, length, longest_row};

/// Those that no input can make overflow, and that come from a layer whose own rounding is far coarser.
pub fn halves(graph: &Graph, Quantized { model, plan, .. }: &Quantized) -> Result<BTreeSet<Value>> {
    let cached = graph.nodes.iter().flat_map(|node| match node.op {
        Op::Attention(Attention { mask: AttentionMask::Causal { .. }, .. }) => &node.inputs[1..3],
        _ => &[],
    });
    let is_coarse = |value: &Value| {
        let mut sources = std::iter::successors(Some(*value), |&it| graph[it].inputs.first().copied());
        sources.find_map(|it| graph[it].op.layer()).is_some_and(|layer| plan.of(layer) >= Precision::Int8)
    };
    let measure = |&value: &Value| Ok((bound(graph, value, &model.weights)? < LARGEST).then_some(value));
    let measured: Vec<Result<_>> = Vec::from_iter(cached.copied().filter(is_coarse)).par_iter().map(measure).collect();
    measured.into_iter().filter_map(Result::transpose).collect()
}

/// What no element of `value` exceeds.
fn bound(graph: &Graph, value: Value, weights: &Weights) -> Result<f32> {
    let node = &graph[value];
    Ok(match &node.op {
        Op::Norm(norm) => length(norm, norm.gain.len()),
        Op::Rope { .. } => SQRT_2 * bound(graph, node.inputs[0], weights)?,
        Op::Scale(factors) => largest(factors) * bound(graph, node.inputs[0], weights)?,
        // A product of two rows is at most the product of their lengths.
        Op::Linear { weight, bias } => {
            longest_row(&weights[*weight])? * row_bound(graph, node.inputs[0]) + bias.as_deref().map_or(0.0, largest)
        }
        _ => f32::INFINITY,
    })
}

/// What no row of `value` exceeds in length.
fn row_bound(graph: &Graph, value: Value) -> f32 {
    let node = &graph[value];
    match &node.op {
        Op::Norm(norm) => length(norm, node.ty.width()),
        Op::Scale(factors) => largest(factors) * row_bound(graph, node.inputs[0]),
        _ => f32::INFINITY,
    }
}
