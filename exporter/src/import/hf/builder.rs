//! The building blocks that architectures are written in.

use modelcut_manifests::export::WeightRole;

use crate::error::Result;
use crate::import::hf::checkpoint::Tensors;
use crate::ir::{Activation, Gather, Graph, Node, Norm, Op, Port, Rows, Value, Weight, WeightId, Weights};
use crate::math::Matrix;

/// Builds one method, asking the checkpoint for each tensor by name and expected shape.
pub struct Builder<'a> {
    pub tensors: &'a Tensors,
    pub weights: &'a mut Weights,
    nodes: Vec<Node>,
}

impl<'a> Builder<'a> {
    pub fn new(tensors: &'a Tensors, weights: &'a mut Weights) -> Self {
        Self { tensors, weights, nodes: Vec::new() }
    }

    /// Ends the method, whose result is the value that was made last.
    pub fn finish(self, name: &'static str, max_tokens: usize) -> Graph {
        Graph { name, max_tokens, longest_input: max_tokens, nodes: self.nodes }
    }

    pub fn width(&self, value: Value) -> usize {
        self.nodes[value.0].width
    }

    /// An argument that holds integers.
    pub fn input(&mut self, port: Port) -> Value {
        self.shaped(
            Op::Input(port),
            &[],
            if matches!(port, Port::Start | Port::Starts) { Rows::One } else { Rows::TOKENS },
            1,
        )
    }

    /// An operation whose result has the shape that follows from its first input.
    pub fn apply(&mut self, op: Op, inputs: &[Value]) -> Value {
        let Node { rows, width, .. } = self.nodes[inputs[0].0];
        let (rows, width) = match op {
            Op::Positions => (rows, 1),
            Op::Pool(_) | Op::LastToken | Op::EndRow { .. } => (Rows::One, width),
            Op::SplitHeads { heads } => (Rows::PerToken(heads), width),
            Op::JoinHeads { .. } => (Rows::TOKENS, width),
            _ => (rows, width),
        };
        self.shaped(op, inputs, rows, width)
    }

    pub fn shaped(&mut self, op: Op, inputs: &[Value], rows: Rows, width: usize) -> Value {
        self.nodes.push(Node { op, inputs: inputs.to_vec(), rows, width });
        Value(self.nodes.len() - 1)
    }

    /// A row for each of `rows`, which lists the runs of `x` to lay end to end in it.
    pub fn gather(&mut self, x: Value, run: usize, rows: &[Vec<Option<usize>>]) -> Value {
        let picks = rows.iter().flatten().map(|pick| pick.map(|run| run as u32)).collect();
        self.shaped(Op::Gather(Gather { run, picks }), &[x], Rows::Fixed(rows.len()), rows[0].len() * run)
    }

    pub fn first_row(&mut self, x: Value) -> Value {
        let run = self.width(x);
        self.shaped(Op::Gather(Gather { run, picks: [Some(0)].into() }), &[x], Rows::One, run)
    }

    pub fn add_table(&mut self, name: &str, x: Value, table: Matrix) -> Value {
        let table = self.weights.add(Weight::auxiliary(name, table));
        self.apply(Op::AddTable(table), &[x])
    }

    /// A layer that stays in fp32 at every precision.
    pub fn exact_linear(&mut self, name: &str, x: Value, weights: Matrix, bias: Option<Vec<f32>>) -> Value {
        let weight = self.weights.add(Weight::auxiliary(name, weights));
        self.project(x, weight, bias)
    }

    pub fn add(&mut self, a: Value, b: Value) -> Value {
        self.apply(Op::Add, &[a, b])
    }

    pub fn activate(&mut self, x: Value, activation: Activation) -> Value {
        self.apply(Op::Activation(activation), &[x])
    }

    pub fn scale(&mut self, x: Value, factor: f32) -> Value {
        self.apply(Op::Scale(vec![factor]), &[x])
    }

    pub fn rope(&mut self, x: Value, positions: Value, frequencies: &[f32]) -> Value {
        self.apply(Op::Rope { frequencies: frequencies.to_vec() }, &[x, positions])
    }

    pub fn columns(&mut self, x: Value, start: usize, width: usize) -> Value {
        if width == self.width(x) { x } else { self.push(Op::Columns { start }, &[x], width) }
    }

    pub fn append(&mut self, x: Value, columns: Vec<f32>) -> Value {
        let width = self.width(x) + columns.len();
        self.push(Op::Append(columns), &[x], width)
    }

    pub fn concatenate(&mut self, parts: &[Value]) -> Value {
        match parts {
            [only] => *only,
            _ => self.push(Op::Concatenate, parts, parts.iter().map(|&part| self.width(part)).sum()),
        }
    }

    pub fn matrix(&mut self, name: &str, role: WeightRole, shape: [usize; 2]) -> Result<WeightId> {
        let tensor = self.tensors.take(&format!("{name}.weight"), &shape)?;
        Ok(self.weights.add(Weight::stored(name, role, tensor, shape)))
    }

    pub fn embed(&mut self, ids: Value, table: WeightId) -> Value {
        self.push(Op::Embedding(table), &[ids], self.weights[table].columns)
    }

    pub fn project(&mut self, x: Value, weight: WeightId, bias: Option<Vec<f32>>) -> Value {
        self.push(Op::Linear { weight, bias }, &[x], self.weights[weight].rows)
    }

    /// The checkpoint's linear layer `name`.
    pub fn linear(&mut self, name: &str, x: Value, width: usize, biased: bool) -> Result<Value> {
        let weight = self.matrix(name, WeightRole::Layer, [width, self.width(x)])?;
        let bias = biased.then(|| self.tensors.vector(&format!("{name}.bias"), width)).transpose()?;
        Ok(self.project(x, weight, bias))
    }

    /// The same, as if the checkpoint's `[width, inputs]` were filled up with zeros to `padded` outputs and to `x`.
    pub fn padded_linear(&mut self, name: &str, x: Value, [width, inputs]: [usize; 2], padded: usize) -> Result<Value> {
        let tensor = self.tensors.take(&format!("{name}.weight"), &[width, inputs])?;
        let weight = self.weights.add(Weight::padded(name, tensor, [width, inputs], [padded, self.width(x)]));
        let mut bias = self.tensors.vector(&format!("{name}.bias"), width)?;
        bias.resize(padded, 0.0);
        Ok(self.project(x, weight, Some(bias)))
    }

    /// As [`Self::linear`], in `count` layers that each give `width` of its outputs.
    pub fn linear_parts(
        &mut self,
        name: &str,
        x: Value,
        [count, width]: [usize; 2],
        biased: bool,
    ) -> Result<Vec<Value>> {
        let inputs = self.width(x);
        let tensor = self.tensors.take(&format!("{name}.weight"), &[count * width, inputs])?;
        let bias = biased.then(|| self.tensors.vector(&format!("{name}.bias"), count * width)).transpose()?;
        let part = |first: usize| {
            let weight = Weight::stored(name, WeightRole::Layer, tensor.after(first * inputs), [width, inputs]);
            let weight = self.weights.add(weight);
            self.project(x, weight, bias.as_ref().map(|bias| bias[first..first + width].to_vec()))
        };
        Ok((0..count * width).step_by(width).map(part).collect())
    }

    /// An RMS norm with no gain.
    pub fn plain_norm(&mut self, x: Value, length: usize, epsilon: f32) -> Value {
        self.apply(Op::Norm(Norm { centred: false, gain: vec![1.0; length], bias: None, epsilon }), &[x])
    }

    pub fn layer_norm(&mut self, name: &str, x: Value, epsilon: f32) -> Result<Value> {
        // The first BERT checkpoints kept TensorFlow's names.
        let names = if self.tensors.has(&format!("{name}.gamma")) { ["gamma", "beta"] } else { ["weight", "bias"] };
        let [gain, bias] = names.map(|part| self.tensors.vector(&format!("{name}.{part}"), self.width(x)));
        Ok(self.apply(Op::Norm(Norm { centred: true, gain: gain?, bias: Some(bias?), epsilon }), &[x]))
    }

    /// Normalizes each run of `length` elements.
    pub fn rms_norm(&mut self, name: &str, x: Value, length: usize, epsilon: f32) -> Result<Value> {
        let gain = self.tensors.vector(&format!("{name}.weight"), length)?;
        Ok(self.apply(Op::Norm(Norm { centred: false, gain, bias: None, epsilon }), &[x]))
    }

    fn push(&mut self, op: Op, inputs: &[Value], width: usize) -> Value {
        self.shaped(op, inputs, self.nodes[inputs[0].0].rows, width)
    }
}
