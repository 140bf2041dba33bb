//! Picks the activations that are stored as fp16, which halves what linear layers and transfers must fetch.

use std::collections::BTreeMap;

use modelcut_manifests::Precision;
use rayon::prelude::*;

use super::kind::Kind;
use crate::error::Result;
use crate::ir::{Attention, AttentionMask, Graph, Norm, Op, Value, WeightId};
use crate::quant::{Plan, Quantized};
use crate::target::executorch::magnitude::{LARGEST, largest, length, longest_row};

/// What the weights say about the size of activations. The default has read none, and so proves less.
#[derive(Default)]
pub struct Fp16Activations {
    longest_rows: BTreeMap<WeightId, f32>,
}

impl Fp16Activations {
    /// Reads those layers whose results an fp16 layer takes in, after an activation or attention.
    pub fn measure(graphs: &[&Graph], quantized: &Quantized) -> Result<Self> {
        let is_fp16 = |weight| quantized.plan.of(weight) == Precision::Fp16;
        let mut layers = Vec::new();
        for graph in graphs {
            let read = graph.nodes.iter().filter(|node| node.op.layer().is_some_and(is_fp16));
            let sources = read.filter_map(|node| no_larger_than(graph, node.inputs[0]));
            let after_norms = sources.filter(|&source| norm_before(graph, source).is_some());
            layers.extend(after_norms.filter_map(|source| graph[source].op.layer()).filter(|&weight| is_fp16(weight)));
        }
        let measure = |&id: &WeightId| Ok((id, longest_row(&quantized.model.weights[id])?));
        let measured: Vec<Result<_>> = layers.par_iter().map(measure).collect();
        Ok(Self { longest_rows: measured.into_iter().collect::<Result<_>>()? })
    }

    /// For each value, [`Kind::Half`] if no input can make it overflow and its readers lose nothing by it.
    pub fn kinds(&self, graph: &Graph, plan: &Plan) -> Vec<Kind> {
        let is_fp16 = |weight| plan.of(weight) == Precision::Fp16;
        let is_fp16_layer = |value: &Value| graph[*value].op.layer().is_some_and(is_fp16);
        let kind = |(value, readers): (Value, Vec<Value>)| {
            let suits = |reader: &Value| is_fp16_layer(reader) || matches!(graph[*reader].op, Op::Add);
            let is_worthwhile = match graph[value].op {
                Op::Embedding(table) => is_fp16(table),
                _ => readers.iter().any(is_fp16_layer) && self.bound(graph, value).is_some_and(|bound| bound < LARGEST),
            };
            if is_worthwhile && readers.iter().all(suits) { Kind::Half } else { Kind::Texture }
        };
        graph.values().zip(graph.readers()).map(kind).collect()
    }

    /// What no element of `value` exceeds.
    fn bound(&self, graph: &Graph, value: Value) -> Option<f32> {
        if let Op::Norm(norm) = &graph[value].op {
            return norm.centred.then(|| length(norm, norm.gain.len()));
        }
        let source = no_larger_than(graph, value)?;
        let Op::Linear { weight, bias } = &graph[source].op else { return None };
        let input = length(norm_before(graph, source)?, graph[graph[source].inputs[0]].ty.width());
        // A product of two rows is at most the product of their lengths.
        Some(self.longest_rows.get(weight)? * input + bias.as_deref().map_or(0.0, largest))
    }
}

/// Whether fp16 holds it because it comes from a norm, and has at most been turned since.
pub fn is_normed(graph: &Graph, value: Value) -> bool {
    match &graph[value].op {
        Op::Rope { .. } => is_normed(graph, graph[value].inputs[0]),
        Op::Norm(norm) => length(norm, norm.gain.len()) < LARGEST,
        _ => false,
    }
}

/// No activation enlarges its input, and attention takes a mean of its values.
fn no_larger_than(graph: &Graph, value: Value) -> Option<Value> {
    match graph[value].op {
        Op::Activation(_) => Some(graph[value].inputs[0]),
        Op::Attention(Attention { mask: AttentionMask::None, .. }) => Some(graph[value].inputs[2]),
        _ => None,
    }
}

/// Only a layer norm, which is what encoders have. A decoder's calls are bound by its weights.
fn norm_before(graph: &Graph, value: Value) -> Option<&Norm> {
    match &graph[*graph[value].inputs.first()?].op {
        Op::Norm(norm) if norm.centred => Some(norm),
        _ => None,
    }
}
