//! Evens out the columns of layers that read a norm. It needs no text.
//!
//! Training leaves a few channels very loud, and gives them very small weights. Such a channel coarsens
//! the 8-bit steps of all the others, and its own weights round badly. So each input channel is scaled by
//! the size of its column, and the column is scaled back.
//!
//! In an encoder, some channels are also outliers on single tokens. The feed-forward rows that write them give them away.

use modelcut_manifests::Precision;
use modelcut_manifests::export::WeightRole;
use rayon::prelude::*;

use super::Context;
use crate::error::Result;
use crate::ir::{Edit, Graph, Model, Op, Value, Weight, Weights};
use crate::math;
use crate::quant::{Plan, Quantized};

/// A column of zeros would otherwise be scaled without bound.
const SMALLEST_FACTOR: f32 = 1.0 / 64.0;

pub fn run(cx: &mut Context) -> Result<()> {
    let Quantized { model: Model { methods, weights, decoder, .. }, plan, .. } = cx.quantized;
    // In a runtime's own graph only a decoder's norms can take up the factors, and only four bits gain by them.
    let applies = cx.stores_graph || decoder.is_some() && plan.has_low_bits();
    let equalize = |graph| equalize(graph, weights, plan, cx.rounds_activations, cx.stores_graph);
    methods.iter_mut().filter(|_| applies).try_for_each(equalize)
}

fn equalize(
    graph: &mut Graph,
    weights: &mut Weights,
    plan: &Plan,
    rounds_inputs: bool,
    adds_nodes: bool,
) -> Result<()> {
    let readers = graph.readers();
    // From the end, so that a new node leaves the numbers of the norms still to come.
    for value in graph.values().rev() {
        if !matches!(&graph[value].op, Op::Norm(norm) if norm.gain.len() == graph[value].ty.width()) {
            continue;
        }
        // Float layers go along with their quantized neighbours, so that the factors still fold into the norm.
        let layers = graph.nodes.iter().filter(|node| node.inputs == [value]).filter_map(|node| node.op.layer());
        let layers = Vec::from_iter(layers.filter(|&layer| weights[layer].role == WeightRole::Layer));
        if layers.iter().all(|&it| plan.of(it) < Precision::Int8) || layers.iter().any(|&it| weights[it].is_on_grid) {
            continue;
        }
        if !adds_nodes && layers.len() < readers[value.0].len() {
            continue;
        }
        let mut factors = column_sizes(&layers.iter().map(|&id| &weights[id]).collect::<Vec<_>>())?;
        // Four bits have no accuracy to spare for the activations' sake.
        let is_int8 = rounds_inputs && layers.iter().all(|&layer| plan.of(layer) == Precision::Int8);
        if let Some(writer) =
            last_feed_forward(graph, weights, value).filter(|_| is_int8 && layers.len() < readers[value.0].len())
        {
            factors.iter_mut().zip(outlier_ratios(writer)?).for_each(|(factor, ratio)| *factor /= ratio.sqrt());
        }
        for &layer in &layers {
            weights[layer].edit(Edit::ScaleColumns(factors.iter().map(|factor| factor.recip()).collect()));
        }
        match &mut graph[value].op {
            Op::Norm(norm) if layers.len() == readers[value.0].len() => norm.scale(&factors),
            // Something else reads the norm as it is, so the layers get a scaled copy.
            _ => {
                let scaled = graph.node(Op::Scale(factors), &[value], weights);
                graph.insert(scaled, |reader| reader.op.layer().is_some_and(|layer| layers.contains(&layer)));
            }
        }
    }
    Ok(())
}

/// The latest layer before `norm` that narrows its input to that norm's width.
fn last_feed_forward<'a>(graph: &Graph, weights: &'a Weights, norm: Value) -> Option<&'a Weight> {
    let mut layers = graph.nodes[..norm.0].iter().rev().filter_map(|node| Some(&weights[node.op.layer()?]));
    layers.find(|it| it.role == WeightRole::Layer && it.rows == graph[norm].ty.width() && it.columns > it.rows)
}

/// Each row's largest weight as a multiple of the median row's, and at least 1.
fn outlier_ratios(layer: &Weight) -> Result<Vec<f32>> {
    let mut largest = Vec::new();
    layer.for_each_row(|row| largest.push(math::max(row, f32::abs)))?;
    let median = math::median(&largest).max(1e-20);
    Ok(largest.iter().map(|largest| (largest / median).clamp(1.0, SMALLEST_FACTOR.recip())).collect())
}

/// Each column's root mean square as a multiple of the whole's.
fn column_sizes(layers: &[&Weight]) -> Result<Vec<f32>> {
    let mut energies = vec![0.0; layers[0].columns];
    for part in layers.par_iter().map(|layer| layer.column_energies()).collect::<Result<Vec<_>>>()? {
        math::add_scaled(&mut energies, 1.0, &part);
    }
    let mean = math::sum(&energies, |energy| energy).max(1e-20) / energies.len() as f32;
    Ok(energies.iter().map(|energy| (energy / mean).sqrt().max(SMALLEST_FACTOR)).collect())
}
