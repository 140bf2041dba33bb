//! The building blocks that architectures are written in.

use modelcut_manifests::export::WeightRole;

use super::{Activation, Graph, Node, Norm, Op, Port, Value, Weight, WeightId, Weights};
use crate::checkpoint::Tensors;
use crate::error::Result;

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
        Graph { name, max_tokens, nodes: self.nodes }
    }

    pub fn width(&self, value: Value) -> usize {
        self.nodes[value.0].width
    }

    pub fn input(&mut self, port: Port) -> Value {
        self.push(Op::Input(port), &[], 1)
    }

    /// An operation whose result is as wide as its first input.
    pub fn apply(&mut self, op: Op, inputs: &[Value]) -> Value {
        self.push(op, inputs, self.width(inputs[0]))
    }

    pub fn add(&mut self, a: Value, b: Value) -> Value {
        self.apply(Op::Add, &[a, b])
    }

    pub fn activate(&mut self, x: Value, activation: Activation) -> Value {
        self.apply(Op::Activation(activation), &[x])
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
        self.nodes.push(Node { op, inputs: inputs.to_vec(), width });
        Value(self.nodes.len() - 1)
    }
}
