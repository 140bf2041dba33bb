//! Evens out what an error costs in each of a layer's columns, since neighbouring columns share one step.
//!
//! A column whose input is loud is scaled up, so that it is rounded more finely, and that input is scaled down where
//! it is made: in a norm's gain, or in the row of the layer before, which has a scale of its own.

use super::sensitivity::Sensitivity;
use crate::error::Result;
use crate::ir::{Edit, Graph, Model, Op, Value, WeightId};
use crate::math;
use crate::quant::Quantized;

/// The most that a column is scaled by, either way. The text is short, and may have missed what makes an input loud.
const LARGEST_FACTOR: f32 = 4.0;

pub fn run(quantized: &mut Quantized, sensitivity: &mut Sensitivity) -> Result<()> {
    let Quantized { model: Model { methods, weights, .. }, plan, .. } = quantized;
    let Some(graph) = methods.last_mut() else { return Ok(()) };
    let readers = graph.readers();
    for value in graph.values() {
        let layer = |&reader: &Value| graph[reader].op.layer().filter(|it| sensitivity.inputs.contains_key(it));
        let layers = readers[value.0].iter().map(layer).collect::<Option<Vec<WeightId>>>().unwrap_or_default();
        let Some((maker, channels)) = maker(graph, &readers, value) else { continue };
        let is_on_grid = layers.iter().copied().chain(graph[maker].op.layer()).any(|it| weights[it].is_on_grid);
        if is_on_grid || !layers.iter().any(|&it| plan.of(it).is_low_bit()) {
            continue;
        }

        let [mut inputs, mut columns] = [(); 2].map(|()| vec![0.0; graph[maker].ty.width()]);
        for &layer in &layers {
            let energies = weights[layer].column_energies()?;
            for ((&channel, input), column) in channels.iter().zip(&sensitivity.inputs[&layer]).zip(energies) {
                (inputs[channel], columns[channel]) = (inputs[channel] + input, columns[channel] + column);
            }
        }
        let factors = factors(&inputs, &columns);
        for layer in layers {
            weights[layer].edit(Edit::ScaleColumns(channels.iter().map(|&channel| factors[channel]).collect()));
        }
        let inverses = Vec::from_iter(factors.iter().map(|factor| factor.recip()));
        match &mut graph[maker].op {
            Op::Norm(norm) => norm.scale(&inverses),
            Op::Linear { weight, bias } => {
                bias.iter_mut().flatten().zip(&inverses).for_each(|(bias, inverse)| *bias *= inverse);
                weights[*weight].edit(Edit::ScaleRows(inverses));
                sensitivity.scale_outputs(*weight, &factors);
            }
            _ => {}
        }
    }
    Ok(())
}

/// The node whose columns can be scaled to scale those of `value` and nothing else, and its column for each of those.
fn maker(graph: &Graph, readers: &[Vec<Value>], value: Value) -> Option<(Value, Vec<usize>)> {
    let (node, width) = (&graph[value], graph[value].ty.width());
    let is_own_layer = |input: &Value| graph[*input].op.layer().is_some() && readers[input.0] == [value];
    match &node.op {
        Op::Norm(norm) if norm.gain.len() == width => Some((value, (0..width).collect())),
        Op::Multiply => {
            let layer = node.inputs.iter().copied().filter(is_own_layer).find(|&it| graph[it].ty.width() == width)?;
            Some((layer, (0..width).collect()))
        }
        Op::Attention(it) => {
            let (size, repeats) = (width / it.heads, it.heads / it.key_heads);
            let channels = (0..width).map(|column| column / size / repeats * size + column % size);
            Some((Some(node.inputs[2]).filter(is_own_layer)?, channels.collect()))
        }
        _ => None,
    }
}

/// The loss goes as the sum of the scaled `inputs` times that of the scaled `columns`, both being energies. These
/// factors make it least, once each energy has been drawn towards the usual one.
fn factors(inputs: &[f32], columns: &[f32]) -> Vec<f32> {
    let [inputs, columns] = [inputs, columns].map(|energies| {
        let usual = math::median(energies).max(1e-30);
        energies.iter().map(move |energy| energy / usual + 0.25)
    });
    let factor =
        |(input, column): (f32, f32)| (input / column).sqrt().sqrt().clamp(LARGEST_FACTOR.recip(), LARGEST_FACTOR);
    inputs.zip(columns).map(factor).map(|factor| if factor.is_nan() { 1.0 } else { factor }).collect()
}
