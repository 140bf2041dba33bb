//! Runs a method as its file would, with the weights and the activations of some layers rounded.

use std::collections::BTreeMap;

use rayon::prelude::*;

use super::statistics::Statistics;
use crate::error::Result;
use crate::ir::eval::{Batch, Run};
use crate::ir::{Activation, Array, Graph, Node, Op, Storage, Value, Weight, Weights};
use crate::math::{self, Matrix};
use crate::quant::{Kernel, Levels, Scheme, int8};

/// Of the samples whose statistics are held at once.
const SAMPLES_AT_ONCE: usize = 4;

/// How a layer computes, from the fastest to the most exact.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// From bytes to bytes, on levels that the samples gave.
    Static,
    /// The runtime rounds its input by that input's own range, and its result is in floats.
    Dynamic,
    Float,
}

/// By layer. Any other is exact.
pub type Modes = BTreeMap<Value, Mode>;

pub struct Simulation {
    /// The method, on the weights below, which are in memory.
    graph: Graph,
    weights: Weights,
    /// Each layer with rounded weights, and the largest scale of those.
    rounded: BTreeMap<Value, (Op, f32)>,
    ranges: Vec<Option<[f32; 2]>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Rounding {
    To(Levels),
    EachRow,
    Whole,
}

/// A graph with a node for each conversion, and how the result of each node is rounded.
struct Program {
    graph: Graph,
    roundings: Vec<Option<Rounding>>,
    /// What each of the method's values has become.
    places: Vec<Value>,
}

impl Simulation {
    pub fn new(graph: &Graph, stored: &Weights) -> Result<Self> {
        let (mut graph, mut weights) = (graph.clone(), Weights::default());
        for node in &mut graph.nodes {
            match &mut node.op {
                Op::Linear { weight, .. } | Op::Conv { weight, .. } | Op::Embedding(weight) | Op::AddTable(weight) => {
                    *weight = weights.add(held(&stored[*weight], stored[*weight].read_all()?));
                }
                // It is within 0.0005 of the other, and has no call of `erf`, which is slow.
                Op::Activation(function @ Activation::Gelu) => *function = Activation::GeluTanh,
                _ => {}
            }
        }
        Ok(Self { graph, weights, rounded: BTreeMap::new(), ranges: Vec::new() })
    }

    /// Of each value that a layer, or any node on bytes, could read or give.
    pub fn observe(&self, samples: &[Batch], advance: &(dyn Fn() + Sync)) -> Result<Vec<Option<Statistics>>> {
        let (Self { graph, weights, .. }, readers) = (self, self.graph.readers());
        let rounds = |&value: &Value| Kernel::of(graph, weights, value).is_some() || graph[value].op.layer().is_some();
        let observe = |batch: &Batch| {
            let mut run = Run::new(graph, batch, None);
            let step = |value: Value| {
                run.step(graph, weights, value)?;
                let is_wanted = Kernel::of(graph, weights, value).is_some() || readers[value.0].iter().any(rounds);
                Ok(is_wanted.then(|| Statistics::of(&run[value])))
            };
            graph.values().map(step).collect::<Result<Vec<_>>>().inspect(|_| advance())
        };
        let mut all: Vec<Option<Statistics>> = vec![None; graph.nodes.len()];
        for samples in samples.chunks(SAMPLES_AT_ONCE) {
            for seen in samples.par_iter().map(observe).collect::<Vec<_>>() {
                for (all, seen) in all.iter_mut().zip(seen?) {
                    match (all, seen) {
                        (Some(all), Some(seen)) => all.add(&seen),
                        (all, seen) => *all = seen,
                    }
                }
            }
        }
        Ok(all)
    }

    /// Chooses each value's range, and rounds the weights of the `layers`. Their biases make up for the mean error.
    pub fn calibrate(&mut self, layers: impl Iterator<Item = Value>, statistics: &[Option<Statistics>]) -> Result<()> {
        let (Self { graph, weights, .. }, readers) = (&*self, self.graph.readers());
        let range = |(seen, readers): (&Option<Statistics>, &Vec<Value>)| {
            let is_function = |&&reader: &&Value| {
                Kernel::of(graph, weights, reader) == Some(Kernel::Table)
                    || matches!(graph[reader].op, Op::Clamp { .. })
            };
            seen.as_ref()?
                .range(readers.first().filter(|_| readers.len() == 1).filter(is_function).map(|&it| &graph[it].op))
        };
        self.ranges = statistics.par_iter().zip(&readers).map(range).collect();

        for layer in layers {
            let Node { mut op, inputs, .. } = self.graph[layer].clone();
            let (id, bias, conv) = match &mut op {
                Op::Linear { weight, bias } => (weight, bias.get_or_insert_default(), None),
                Op::Conv { weight, bias, conv } => (weight, bias, Some(*conv)),
                _ => continue,
            };
            let exact = self.weights[*id].whole()?;
            let encoded = int8::encode(&exact);
            let (rounded, rows, columns) = (int8::decode(&encoded), exact.rows(), exact.columns());
            let (groups, channels) = conv.map_or((1, columns), |conv| (conv.groups, conv.inputs(columns)));
            // Each pixel of a transposed one meets only some places of the window.
            let share =
                conv.filter(|it| it.transposed.is_some()).map_or(1, |it| it.windows[0].stride * it.windows[1].stride);
            bias.resize(rows, 0.0);
            if let Some(seen) = &statistics[inputs[0].0] {
                let means = Vec::from_iter((0..groups * channels).map(|channel| seen.mean(channel) / share as f32));
                for (row, bias) in bias.iter_mut().enumerate() {
                    let means = &means[row * groups / rows * channels..][..channels];
                    let mean = |of: &Matrix| of.row(row).chunks(channels).map(|it| math::dot(it, means)).sum::<f32>();
                    *bias += mean(&exact) - mean(&rounded);
                }
            }
            let rounded = held(&self.weights[*id], rounded);
            *id = self.weights.add(rounded);
            self.rounded.insert(layer, (op, math::max(&int8::scales(&encoded), |scale| scale)));
        }
        Ok(())
    }

    /// The one that goes with a layer's rounded weights.
    pub fn bias(&self, layer: Value) -> Vec<f32> {
        match &self.rounded[&layer].0 {
            Op::Linear { bias: Some(bias), .. } | Op::Conv { bias, .. } => bias.clone(),
            _ => Vec::new(),
        }
    }

    /// A layer of `modes` that cannot be static becomes what it is `otherwise`.
    pub fn scheme(&self, modes: &mut Modes, otherwise: impl Fn(Value) -> Mode) -> Scheme {
        let chosen = |value| (modes.get(&value) == Some(&Mode::Static)).then(|| self.rounded[&value].1);
        let scheme = Scheme::new(&self.graph, &self.weights, &self.ranges, chosen);
        let left_out =
            modes.iter_mut().filter(|(layer, mode)| **mode == Mode::Static && scheme.kernels[layer.0].is_none());
        left_out.for_each(|(&layer, mode)| *mode = otherwise(layer));
        scheme
    }

    /// For each sample, what `measure` makes of its number and of the `watched` values, which are in order.
    pub fn run<T: Send>(
        &self,
        (modes, scheme): (&Modes, &Scheme),
        samples: &[Batch],
        watched: &[Value],
        measure: impl Fn(usize, Vec<Array<f32>>) -> T + Sync,
    ) -> Vec<Result<T>> {
        let Program { graph, roundings, places } = &self.program(modes, scheme);
        let watched = Vec::from_iter(watched.iter().map(|value| places[value.0]));
        let run = |(number, batch): (usize, &Batch)| {
            let (mut run, mut results) = (Run::new(graph, batch, None), Vec::new());
            for value in graph.values().take(watched.last().map_or(0, |last| last.0 + 1)) {
                run.step(graph, &self.weights, value)?;
                run.update(value, |x| match roundings[value.0] {
                    Some(Rounding::To(levels)) => levels.round(x),
                    Some(Rounding::EachRow) => int8::round_activations(x),
                    Some(Rounding::Whole) => {
                        Levels::spanning([-math::max(x.values(), |x| -x), math::max(x.values(), |x| x)]).round(x)
                    }
                    None => {}
                });
                if watched.contains(&value) {
                    results.push(Array { shape: run.shape(graph, value), values: run[value].values().to_vec() });
                }
            }
            Ok(measure(number, results))
        };
        samples.par_iter().enumerate().with_max_len(1).map(run).collect()
    }

    fn program(&self, modes: &Modes, scheme: &Scheme) -> Program {
        let (mut graph, mut roundings, mut places) = (Graph::default(), Vec::new(), Vec::<Value>::new());
        graph.name = self.graph.name;
        for value in self.graph.values() {
            let (mut node, mode) = (self.graph[value].clone(), modes.get(&value).copied().unwrap_or(Mode::Float));
            let in_bytes = |value: Value| scheme.kernels[value.0].map(|_| Rounding::To(scheme.levels[value.0]));
            let by_row = node.op.filter().is_none_or(|(_, conv)| conv.is_pointwise());
            for input in &mut node.inputs {
                let rounding = match mode {
                    Mode::Dynamic => Some(if by_row { Rounding::EachRow } else { Rounding::Whole }),
                    _ => in_bytes(value)
                        .filter(|_| in_bytes(*input).is_none())
                        .map(|_| Rounding::To(scheme.levels[input.0])),
                };
                *input = places[input.0];
                if rounding.is_some() {
                    // An output passes its input on as it is.
                    *input = graph.push(graph.node(Op::Output, &[*input], &self.weights));
                    roundings.push(rounding);
                }
            }
            if mode != Mode::Float {
                node.op = self.rounded[&value].0.clone();
            }
            places.push(graph.push(node));
            roundings.push(in_bytes(value));
        }
        Program { graph, roundings, places }
    }
}

fn held(like: &Weight, values: Matrix) -> Weight {
    Weight::new(&like.name, like.role, Storage::Computed(values), [like.rows, like.columns])
}
