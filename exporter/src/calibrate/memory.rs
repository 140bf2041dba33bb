//! How many bytes each step of calibration holds at its peak, from the model's shapes alone.

use modelcut_manifests::export::WeightRole;

use super::gradients::LOGITS_AT_ONCE;
use super::sensitivity::{self, PART};
use crate::ir::eval::{Cache, STARTS_IN_STRETCH, STRETCH};
use crate::ir::{AttentionMask, Graph, Node, Op, Symbol, Value};
use crate::quant::{Quantized, stored_bytes};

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
        // A method that an app calls token by token is calibrated on whole texts all the same.
        let size = |it: &Symbol| length.max(it.min).min(if it.max == 1 { usize::MAX } else { it.max });
        let sizes = node.ty.shape.iter().map(|dim| dim.at(&size) as u64);
        sizes.fold(FLOAT * self.inputs as u64, u64::saturating_mul)
    }
}

/// Sampling a text, tracing errors on it, or rounding the last method on it.
pub fn of_text(quantized: &Quantized, extent: Extent) -> u64 {
    let Some(graph) = quantized.model.methods.last() else { return 0 };
    sampling(quantized, graph, extent)
        .max(tracing(quantized, graph, extent))
        .max(rounding(quantized, graph, extent, true))
}

/// The keys and values of every token, and the weights that are held from step to step, in 16 bits.
fn sampling(Quantized { model, .. }: &Quantized, graph: &Graph, Extent { sampled, .. }: Extent) -> u64 {
    let is_cached =
        |node: &&Node| matches!(&node.op, Op::Attention(it) if matches!(it.mask, AttentionMask::Causal { .. }));
    let cached = graph.nodes.iter().filter(is_cached).flat_map(|node| &node.inputs[1..3]);
    let cache: u64 = cached.map(|&value| FLOAT * (graph[value].ty.width() * sampled) as u64).sum();
    let layers: u64 = graph.nodes.iter().filter_map(|node| node.op.layer()).map(|id| model.weights[id].count()).sum();
    if sampled == 0 { 0 } else { cache + (2 * layers).min(Cache::HELD_BYTES as u64) }
}

/// The moments of every layer, some also as if rotated, a stretch of values with its gradients, what the other stretches start with,
/// and a run of logits with its probe and a copy of each.
fn tracing(quantized: &Quantized, graph: &Graph, extent: Extent) -> u64 {
    let inputs = (extent.inputs * PART).div_ceil(extent.tokens.max(PART));
    let part = Extent { inputs, tokens: extent.tokens.min(PART), ..extent };
    let values: u64 = graph.nodes.iter().map(|node| part.bytes(node)).sum();
    let live = live(graph, part);
    let at_sums = Vec::from_iter(graph.nodes.iter().zip(&live).filter(|it| matches!(it.0.op, Op::Add)).map(|it| *it.1));
    let start = at_sums.iter().sum::<u64>() / at_sums.len().max(1) as u64;
    let length = (FLOAT * STRETCH as u64).max(STARTS_IN_STRETCH as u64 * start);
    // Gradients read about half of the values.
    let stretch = values.min(length) + 2 * live.iter().max().unwrap_or(&0) + values / 2 / length * start;
    let vocabulary = graph.last_token().and(graph.results().last()).map_or(0, |ty| ty.width());
    2 * moments(quantized) + stretch + 4 * FLOAT * (vocabulary * part.tokens).min(LOGITS_AT_ONCE) as u64
}

fn moments(quantized: &Quantized) -> u64 {
    let (layers, weights) = (sensitivity::scope(quantized).0, &quantized.model.weights);
    layers.into_iter().map(|id| FLOAT * sensitivity::moments(&weights[id]) as u64).sum()
}

pub fn of_tower(quantized: &Quantized, inputs: usize) -> u64 {
    rounding(quantized, &quantized.model.methods[0], Extent::of(inputs), false)
}

/// A general graph is held whole, exact and rounded.
pub fn of_samples(quantized: &Quantized, samples: usize) -> u64 {
    let Quantized { model, .. } = quantized;
    let values = model.methods.iter().flat_map(|graph| live(graph, Extent::of(samples))).max().unwrap_or(0);
    let weights: u64 = model.weights.iter().map(|(_, weight)| FLOAT * weight.count()).sum();
    if samples == 0 { 0 } else { 2 * (values + weights) }
}

/// Where the layers are fitted, the exact graph runs beside the rounded one, and moments give way to rounded weights.
fn rounding(quantized: &Quantized, graph: &Graph, extent: Extent, is_fitted: bool) -> u64 {
    let Quantized { model, plan, .. } = quantized;
    let (runs, mut held) = if is_fitted { (2, moments(quantized)) } else { (1, 0) };
    let mut most = 0;
    for (node, live) in graph.nodes.iter().zip(live(graph, extent)) {
        let Some(id) = plan.low_bit_layer(node, &model.weights) else { continue };
        let weight = &model.weights[id];
        held += stored_bytes(weight, plan.of(id));
        if weight.role == WeightRole::Layer {
            let statistics = FLOAT * (2 * weight.columns.pow(2) as u64 + 3 * weight.count());
            let copies = runs * extent.bytes(&graph[node.inputs[0]]) + extent.bytes(node);
            most = most.max(held + statistics + runs * live + copies);
            held = held.saturating_sub(if is_fitted { FLOAT * sensitivity::moments(weight) as u64 } else { 0 });
        }
    }
    most.max(held)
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
