//! One run of a graph, a node at a time.

use std::collections::BTreeMap;
use std::ops::Index;

use rayon::prelude::*;

use super::attention::{self, Cache};
use super::batch::Batch;
use super::sample::Sizes;
use super::{each, ops, signal, spatial};
use crate::error::{Result, refusal};
use crate::ir::{AttentionMask, Graph, Op, Port, TokenShift, Value, Weights};
use crate::math::{self, Matrix};

/// A value is dropped once its last reader has run.
pub struct Run<'a> {
    pub(super) batch: &'a Batch,
    pub(super) values: BTreeMap<Value, Matrix>,
    pub(super) last_readers: Vec<Option<Value>>,
    /// Of each of the batch's samples.
    pub(super) sizes: Vec<Sizes>,
    /// How many nodes have run.
    pub(super) done: usize,
    /// With a cache, each text is one token that continues what the cache holds.
    cache: Option<&'a mut Cache>,
}

impl<'a> Run<'a> {
    pub fn new(graph: &Graph, batch: &'a Batch, cache: Option<&'a mut Cache>) -> Self {
        let last_readers = graph.readers().iter().map(|readers| readers.last().copied()).collect();
        let sizes = batch.samples.iter().map(|sample| sample.sizes.clone()).collect();
        Self { batch, values: BTreeMap::new(), last_readers, sizes, done: 0, cache }
    }

    /// Goes on from `rows` as the value of a node, where nothing later reads an earlier one. With a decoder's states
    /// for its `LastToken`, that gives the logits of any tokens.
    pub fn after(graph: &Graph, batch: &'a Batch, value: Value, rows: Matrix) -> Self {
        let mut run = Self::new(graph, batch, None);
        run.set(graph, value, rows);
        run
    }

    /// Of a value, in the first sample.
    pub fn shape(&self, graph: &Graph, value: Value) -> Vec<usize> {
        self.sizes[0].shape(&graph[value].ty)
    }

    /// Runs the nodes that are left, and returns the result.
    pub fn complete(mut self, graph: &Graph, weights: &Weights) -> Result<Matrix> {
        graph.values().skip(self.done).try_for_each(|value| self.step(graph, weights, value))?;
        Ok(self.values.pop_last().map_or_else(|| Matrix::zeros(0, 1), |(_, result)| result))
    }

    /// Runs the nodes up to and with `last`.
    pub fn run_through(&mut self, graph: &Graph, weights: &Weights, last: Value) -> Result<()> {
        (self.done..=last.0).try_for_each(|value| self.step(graph, weights, Value(value)))
    }

    pub fn step(&mut self, graph: &Graph, weights: &Weights, value: Value) -> Result<()> {
        let (node, batch) = (&graph[value], self.batch);
        let input = |index: usize| &self.values[&node.inputs[index]];
        let column = |values: Vec<u32>| Matrix::new(1, values.into_iter().map(|value| value as f32).collect());
        let spans = |index: usize| batch.spans(&graph[node.inputs[index]].ty, input(index).rows(), &self.sizes);
        let parts = |index: usize| each::parts(input(index), &graph[node.inputs[index]].ty, &self.sizes);
        let result = match &node.op {
            Op::Input(..) if !batch.samples.is_empty() => {
                let place = graph.nodes[..value.0].iter().filter(|node| matches!(node.op, Op::Input(..))).count();
                each::joined(&node.ty, batch.samples.iter().map(|sample| sample.arguments[place].values.clone()))
            }
            Op::Input(Port::Tokens, _) => column(batch.tokens.clone()),
            Op::Input(Port::TokenTypes, _) => column(batch.token_types()),
            // The batch itself knows where texts begin and end.
            Op::Input(Port::Mask | Port::Start | Port::Starts, _) => column(Vec::new()),
            Op::Input(
                Port::Image { .. } | Port::Page | Port::TextLine | Port::Samples | Port::Rows | Port::Tensor,
                _,
            ) => batch.floats.as_deref().map_or_else(|| Matrix::zeros(0, node.ty.width()), Matrix::clone),
            // Its texts come whole, with their special tokens.
            Op::WithSpecialTokens(_) | Op::RowsFor(_) | Op::Output => self.in_place(graph, value, |_, _| {}),
            Op::Positions => column(
                batch.texts.iter().flat_map(|text| batch.start as u32..(batch.start + text.len()) as u32).collect(),
            ),
            Op::PositionsAfterPadding(padding) => column(batch.positions_after_padding(*padding)),
            Op::Indices(indices) => column(indices.to_vec()),
            Op::Embedding(table) => ops::look_up(&weights[*table], input(0))?,
            Op::Linear { weight, bias } => {
                let held = self.cache.as_mut().map(|cache| cache.hold(value, &weights[*weight])).transpose()?;
                ops::linear(input(0), &weights[*weight], held.flatten(), bias.as_deref())?
            }
            Op::Attention(shape) => {
                let inputs = [input(0), input(1), input(2)];
                match (&mut self.cache, shape.mask) {
                    (Some(cache), AttentionMask::Causal { .. }) => cache.attend(value, shape, inputs),
                    (_, AttentionMask::Added) => attention::attend(shape, inputs, [&spans(0), &spans(1)], &parts(3)),
                    _ => attention::attend(shape, inputs, [&spans(0), &spans(1)], &[]),
                }
            }
            &Op::TokenShift(TokenShift { steps, .. }) => match &mut self.cache {
                Some(cache) => cache.delay(value, input(0), steps),
                None => ops::token_shift(input(0), &batch.texts, steps),
            },
            Op::Columns(it) => Matrix::from_fn(input(0).rows(), it.len(), |row, i| input(0).row(row)[it.start + i]),
            Op::Append(columns) => {
                ops::concatenate(&[input(0), &Matrix::new(columns.len(), columns.repeat(input(0).rows()))])
            }
            &Op::Clamp { low, high } => self.in_place(graph, value, |x, _| x.update_values(|x| x.max(low).min(high))),
            Op::SplitHeads(heads) => attention::split_heads(input(0), *heads),
            Op::JoinHeads(heads) => attention::join_heads(input(0), *heads),
            Op::EndRow(token) => ops::gather(input(0), batch.ends(*token)),
            Op::Gather(gather) => signal::gather(input(0), &spans(0), gather, node.ty.width()),
            &Op::Frames { hop, window } => signal::frames(input(0), hop, window),
            Op::LogScale => signal::log_scale(input(0), &spans(0)),
            Op::AddTable(table) => {
                let table = weights[*table].read_all()?;
                let add = |index: usize, row: &mut [f32]| math::add_scaled(row, 1.0, table.row(index % table.rows()));
                self.in_place(graph, value, |x, _| x.update_rows(add))
            }
            Op::Conv { weight, bias, conv } => {
                let filter = weights[*weight].whole()?;
                let convolve = |((shape, x), sizes): (each::Part, &Sizes)| {
                    spatial::convolve(x, [&shape, &sizes.shape(&node.ty)], &filter, bias, conv)
                };
                each::joined(&node.ty, parts(0).into_par_iter().zip(&self.sizes).map(convolve).collect::<Vec<_>>())
            }
            Op::Tensor(_) if each::works_in_place(graph, value) => {
                let sizes = self.sizes.clone();
                self.in_place(graph, value, |x, others| each::update(graph, value, x, others, &sizes))
            }
            Op::Tensor(_) => {
                let inputs = Vec::from_iter(node.inputs.iter().map(|input| &self.values[input]));
                each::applied(graph, value, &inputs, &mut self.sizes).ok_or_else(|| {
                    let cause = format!("a calibration sample takes {} out of its bounds", graph.describe(value));
                    refusal(node.name.as_ref(), cause, "check that the graph runs on each sample, at the given `dims`")
                })?
            }
            Op::Pool(pooling) => ops::pool(input(0), &batch.texts, *pooling),
            Op::LastToken => ops::gather(input(0), batch.texts.iter().map(|text| text.end - 1)),
            Op::Concatenate => ops::concatenate(&(0..node.inputs.len()).map(input).collect::<Vec<_>>()),
            Op::Norm(norm) => self.in_place(graph, value, |x, _| ops::norm(x, norm)),
            Op::Activation(activation) => self.in_place(graph, value, |x, _| ops::activate(x, *activation)),
            Op::Sqrt => self.in_place(graph, value, |x, _| x.update_values(f32::sqrt)),
            Op::Normalize => self.in_place(graph, value, |x, _| x.normalize_rows()),
            Op::Scale(factors) => self.in_place(graph, value, |x, _| x.scale_columns(factors)),
            Op::Add => self.in_place(graph, value, |a, b| ops::add(a, b[0])),
            Op::Multiply => self.in_place(graph, value, |a, b| ops::multiply(a, b[0])),
            Op::Rope { frequencies, head } => {
                self.in_place(graph, value, |x, positions| ops::rope(x, positions[0], frequencies, *head))
            }
        };
        self.set(graph, value, result);
        Ok(())
    }

    /// Takes `result` as the node's value, in place of running it.
    pub fn set(&mut self, graph: &Graph, value: Value, result: Matrix) {
        for input in graph[value].inputs.iter().filter(|input| self.last_readers[input.0] == Some(value)) {
            self.values.remove(input);
        }
        self.values.insert(value, result);
        self.done = value.0 + 1;
    }

    /// Changes a value that has been computed, for the readers still to come.
    pub fn update(&mut self, value: Value, change: impl FnOnce(&mut Matrix)) {
        self.values.entry(value).and_modify(change);
    }

    /// Applies `change` to the node's first input, which is copied only if something else still needs it.
    fn in_place(&mut self, graph: &Graph, value: Value, change: impl FnOnce(&mut Matrix, &[&Matrix])) -> Matrix {
        let (first, rest) = (graph[value].inputs[0], &graph[value].inputs[1..]);
        let spent = self.last_readers[first.0] == Some(value) && !rest.contains(&first);
        let taken = if spent { self.values.remove(&first) } else { None };
        let mut result = taken.unwrap_or_else(|| self.values[&first].clone());
        change(&mut result, &rest.iter().map(|input| &self.values[input]).collect::<Vec<_>>());
        result
    }
}

/// A value that has been computed and is still needed.
impl Index<Value> for Run<'_> {
    type Output = Matrix;

    fn index(&self, value: Value) -> &Matrix {
        &self.values[&value]
    }
}
