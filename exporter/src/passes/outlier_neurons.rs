//! Takes the few outlier neurons out of an int8 feed-forward block, and runs them beside it in floats.
//!
//! Trained models have a handful of neurons that fire a hundred times harder than the rest, through weights that are
//! thirty times larger. Each coarsens the 8-bit steps of every token that it fires on, and of every row that it writes.
//! Their weights give them away, so this needs no text.

use half::f16;
use modelcut_manifests::Precision;

use super::Context;
use crate::error::Result;
use crate::ir::{Edit, Graph, Model, Op, Value, Weight, WeightId, Weights};
use crate::math::{self, Matrix};
use crate::quant::{Plan, Quantized};

/// How many neurons of a block are taken out: about one in a hundred.
const NEURONS: usize = 32;
/// A neuron is an outlier if its largest weight is so many times that of the median neuron.
const OUTLIER_RATIO: f32 = 8.0;

pub fn run(cx: &mut Context) -> Result<()> {
    let Quantized { model: Model { methods, weights, .. }, plan, .. } = cx.quantized;
    for graph in methods.iter_mut().filter(|_| cx.rounds_activations) {
        // From the end, so that new nodes leave the numbers of the blocks still to come.
        for value in graph.values().rev() {
            let Some(block) = Block::ending_at(value, graph, plan) else { continue };
            if let Some(neurons) = loudest_neurons(&weights[block.down.1])? {
                block.isolate(&neurons, graph, weights, plan)?;
            }
        }
    }
    Ok(())
}

/// Two int8 layers around an activation, with nothing else reading what lies between them.
struct Block {
    up: (Value, WeightId),
    activation: Value,
    down: (Value, WeightId),
}

impl Block {
    fn ending_at(down: Value, graph: &Graph, plan: &Plan) -> Option<Self> {
        let layer = |value| graph[value].op.layer().filter(|&id| plan.of(id) == Precision::Int8).map(|id| (value, id));
        let down = layer(down)?;
        let activation = Some(graph[down.0].inputs[0]).filter(|&value| matches!(graph[value].op, Op::Activation(_)))?;
        let up = layer(graph[activation].inputs[0])?;
        let readers = graph.readers();
        let is_closed = readers[up.0.0].len() == 1 && readers[activation.0].len() == 1;
        (is_closed && graph[activation].ty.width() > 2 * NEURONS).then_some(Self { up, activation, down })
    }

    fn isolate(self, neurons: &[usize], graph: &mut Graph, weights: &mut Weights, plan: &mut Plan) -> Result<()> {
        let Self { up: (up, reading), activation, down: (down, writing) } = self;
        let (rows, mut columns) = (weights[reading].pick_rows(neurons.iter().copied())?, Vec::new());
        weights[writing].for_each_row(|row| columns.extend(neurons.iter().map(|&neuron| row[neuron])))?;

        // Every activation is zero at zero, so a neuron without weights or a bias is silent.
        let mut kept = vec![1.0; graph[up].ty.width()];
        neurons.iter().for_each(|&neuron| kept[neuron] = 0.0);
        weights[reading].edit(Edit::ScaleRows(kept.clone()));
        weights[writing].edit(Edit::ScaleColumns(kept));
        let bias = match &mut graph[up].op {
            Op::Linear { bias: Some(bias), .. } => {
                Some(neurons.iter().map(|&neuron| std::mem::take(&mut bias[neuron])).collect())
            }
            _ => None,
        };

        let mut layer = |of: WeightId, matrix: Matrix, bias| {
            // Their weights are the largest of all, and the user cannot choose a precision for them.
            let fits = f16::from_f32(math::max(matrix.values(), f32::abs)).is_finite();
            let weight = weights.add(Weight::auxiliary(&format!("{}.outliers", weights[of].name), matrix));
            plan.set(weight, if fits { Precision::Fp16 } else { Precision::Fp32 });
            Op::Linear { weight, bias }
        };
        let side = [
            layer(reading, rows, bias),
            graph[activation].op.clone(),
            layer(writing, Matrix::new(NEURONS, columns), None),
        ];
        let (mut end, down) = (graph[up].inputs[0], Value(down.0 + side.len()));
        for op in side {
            graph.insert(graph.node(op, &[end], weights), |_| false);
            end.0 += 1;
        }
        graph.insert(graph.node(Op::Add, &[down, end], weights), |_| true);
        Ok(())
    }
}

/// The columns with the largest weights, if any of them is an outlier.
fn loudest_neurons(down: &Weight) -> Result<Option<Vec<usize>>> {
    let mut largest = vec![0.0f32; down.columns];
    down.for_each_row(|row| largest.iter_mut().zip(row).for_each(|(most, weight)| *most = most.max(weight.abs())))?;
    let mut neurons: Vec<usize> = (0..down.columns).collect();
    neurons.sort_by(|&a, &b| largest[b].total_cmp(&largest[a]));
    let has_outliers = largest[neurons[0]] > OUTLIER_RATIO * largest[neurons[down.columns / 2]];
    Ok(has_outliers.then(|| neurons[..NEURONS].to_vec()))
}
