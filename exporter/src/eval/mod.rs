//! Runs a graph in fp32, a node at a time over many texts, for calibration.

mod attention;
mod ops;

use std::collections::BTreeMap;
use std::ops::{Index, Range};

use crate::error::Result;
use crate::graph::{Graph, Op, Port, Value, Weights};
use crate::math::Matrix;
pub use attention::Cache;

/// Texts laid end to end, with no padding.
pub struct Batch {
    tokens: Vec<u32>,
    texts: Vec<Range<usize>>,
    /// The position of each text's first token.
    start: usize,
}

impl Batch {
    pub fn new(texts: &[Vec<u32>], start: usize) -> Self {
        let mut batch = Self { tokens: Vec::new(), texts: Vec::new(), start };
        for text in texts {
            batch.texts.push(batch.tokens.len()..batch.tokens.len() + text.len());
            batch.tokens.extend(text);
        }
        batch
    }

    pub fn len(&self) -> usize {
        self.tokens.len()
    }
}

/// One run of a graph. A value is dropped once its last reader has run.
pub struct Run<'a> {
    batch: &'a Batch,
    values: BTreeMap<Value, Matrix>,
    last_readers: Vec<Option<Value>>,
    /// With a cache, each text is one token that continues what the cache holds.
    cache: Option<&'a mut Cache>,
}

impl<'a> Run<'a> {
    pub fn new(graph: &Graph, batch: &'a Batch, cache: Option<&'a mut Cache>) -> Self {
        let last_readers = graph.readers().iter().map(|readers| readers.last().copied()).collect();
        Self { batch, values: BTreeMap::new(), last_readers, cache }
    }

    /// Runs every node, and returns the result: a row for each text.
    pub fn complete(mut self, graph: &Graph, weights: &Weights) -> Result<Matrix> {
        graph.values().try_for_each(|value| self.step(graph, weights, value))?;
        Ok(self.values.pop_last().map_or_else(|| Matrix::zeros(0, 1), |(_, result)| result))
    }

    pub fn step(&mut self, graph: &Graph, weights: &Weights, value: Value) -> Result<()> {
        let (node, batch) = (&graph[value], self.batch);
        let input = |index: usize| &self.values[&node.inputs[index]];
        let column = |values: Vec<u32>| Matrix::new(1, values.into_iter().map(|value| value as f32).collect());
        let result = match &node.op {
            Op::Input(Port::Tokens) => column(batch.tokens.clone()),
            // The batch itself knows where texts begin and end.
            Op::Input(Port::Mask | Port::Start) => column(Vec::new()),
            Op::Positions => column(
                batch.texts.iter().flat_map(|text| batch.start as u32..(batch.start + text.len()) as u32).collect(),
            ),
            Op::PositionsAfterPadding { padding } => column(ops::positions_after_padding(batch, *padding)),
            Op::Embedding(table) => ops::look_up(&weights[*table], input(0))?,
            Op::Linear { weight, bias } => ops::linear(input(0), &weights[*weight], bias.as_deref())?,
            Op::Attention(shape) => {
                let inputs = [input(0), input(1), input(2)];
                match &mut self.cache {
                    Some(cache) => cache.attend(value, shape, inputs),
                    None => attention::attend(shape, inputs, &batch.texts),
                }
            }
            Op::Pool(pooling) => ops::pool(input(0), &batch.texts, *pooling),
            Op::LastToken => ops::gather(input(0), batch.texts.iter().map(|text| text.end - 1)),
            Op::Concatenate => ops::concatenate(&(0..node.inputs.len()).map(input).collect::<Vec<_>>()),
            Op::Norm(norm) => self.in_place(graph, value, |x, _| ops::norm(x, norm)),
            Op::Activation(activation) => self.in_place(graph, value, |x, _| ops::activate(x, *activation)),
            Op::Normalize => self.in_place(graph, value, |x, _| x.normalize_rows()),
            Op::Scale(factors) => self.in_place(graph, value, |x, _| x.scale_columns(factors)),
            Op::Add => self.in_place(graph, value, |a, b| a.add_scaled(1.0, b[0])),
            Op::Multiply => self.in_place(graph, value, |a, b| ops::multiply(a, b[0])),
            Op::Rope { frequencies } => {
                self.in_place(graph, value, |x, positions| ops::rope(x, positions[0], frequencies))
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
