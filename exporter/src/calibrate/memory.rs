//! How many bytes each step of calibration holds at its peak, from the model's shapes alone.

use crate::ir::{AttentionMask, Graph, Node, Op, Value};
use crate::quant::{Quantized, encoded_bytes};

const FLOAT: u64 = size_of::<f32>() as u64;

/// How much a method is run on at once.
#[derive(Clone, Copy)]
pub struct Extent {
    pub inputs: usize,
    /// Of all the inputs. With none, each size that varies is at its least.
    pub tokens: usize,
    /// Those of the tokens that the model writes.
    pub sampled: usize,
}

impl Extent {
    fn of(inputs: usize) -> Self {
        Self { inputs, tokens: 0, sampled: 0 }
    }

    fn bytes(self, node: &Node) -> u64 {
        let length = self.tokens.div_ceil(self.inputs.max(1));
        let sizes = node.ty.shape.iter().map(|dim| dim.at(&|symbol| length.max(symbol.min).min(symbol.max)) as u64);
        sizes.fold(FLOAT * self.inputs as u64, u64::saturating_mul)
    }
}

/// Sampling a text, or rounding the last method on it.
pub fn of_text(quantized: &Quantized, extent: Extent) -> u64 {
    let Some(graph) = quantized.model.methods.last() else { return 0 };
    let is_cached =
        |node: &&Node| matches!(&node.op, Op::Attention(it) if matches!(it.mask, AttentionMask::Causal { .. }));
    let cached = graph.nodes.iter().filter(is_cached).flat_map(|node| &node.inputs[1..3]);
    let cache: u64 = cached.map(|&value| FLOAT * (graph[value].ty.width() * extent.sampled) as u64).sum();
    cache.max(rounding(quantized, graph, extent, 2))
}

pub fn of_tower(quantized: &Quantized, inputs: usize) -> u64 {
    rounding(quantized, &quantized.model.methods[0], Extent::of(inputs), 1)
}

/// A general graph is held whole, exact and rounded.
pub fn of_samples(quantized: &Quantized, samples: usize) -> u64 {
    let Quantized { model, .. } = quantized;
    let values = model.methods.iter().flat_map(|graph| live(graph, Extent::of(samples))).max().unwrap_or(0);
    let weights: u64 = model.weights.iter().map(|(_, weight)| FLOAT * weight.count()).sum();
    if samples == 0 { 0 } else { 2 * (values + weights) }
}

/// With so many `runs` of the graph side by side.
fn rounding(Quantized { model, plan, .. }: &Quantized, graph: &Graph, extent: Extent, runs: u64) -> u64 {
    let (mut rounded, mut most) = (0, 0);
    for (node, live) in graph.nodes.iter().zip(live(graph, extent)) {
        let Some(id) = plan.four_bit_layer(node, &model.weights) else { continue };
        let weight = &model.weights[id];
        let (data, scales) = encoded_bytes(weight.rows, weight.columns, plan.of(id));
        rounded += data + scales;
        let statistics = FLOAT * (2 * weight.columns.pow(2) as u64 + 3 * weight.count());
        most = most.max(rounded + statistics + runs * live + extent.bytes(&graph[node.inputs[0]]) + extent.bytes(node));
    }
    most
}

/// For each node, its value and those that are still needed when it runs.
fn live(graph: &Graph, extent: Extent) -> Vec<u64> {
    let (mut freed, mut held) = (vec![0; graph.nodes.len()], 0);
    for (value, readers) in graph.values().zip(graph.readers()) {
        freed[readers.last().unwrap_or(&value).0] += extent.bytes(&graph[value]);
    }
    let step = |value: Value| {
        let peak = held + extent.bytes(&graph[value]);
        held = peak - freed[value.0];
        peak
    };
    graph.values().map(step).collect()
}
