//! The building blocks that architectures are written in.

use modelcut_manifests::export::{Interface, WeightRole};

use super::Checkpoint;
use crate::error::Result;
use crate::ir::DType::I64;
use crate::ir::{Activation, Dim, Gather, Graph, Model, Node, Norm, Op, Port, Storage, TensorType, Tensors, Value};
use crate::ir::{Weight, WeightId, Weights};
use crate::math::Matrix;

/// Builds a model a method at a time, asking the checkpoint for each tensor by name and expected shape.
pub struct Builder<'a> {
    pub checkpoint: &'a Checkpoint,
    pub tensors: &'a Tensors,
    pub weights: Weights,
    pub graph: Graph,
    methods: Vec<Graph>,
}

impl<'a> Builder<'a> {
    pub fn new(checkpoint: &'a Checkpoint) -> Self {
        let (weights, graph, methods) = Default::default();
        Self { checkpoint, tensors: &checkpoint.tensors, weights, graph, methods }
    }

    /// Ends a method, and starts the next.
    pub fn method(&mut self, name: &'static str, result: Value) {
        self.apply(Op::Output, &[result]);
        self.methods.push(Graph { name, ..std::mem::take(&mut self.graph) });
    }

    pub fn finish(self, interface: Interface) -> Model {
        let (source, Self { weights, methods, .. }) = (self.checkpoint.source.clone(), self);
        Model { source, interface, start_token: None, stop_tokens: Vec::new(), decoder: None, weights, methods }
    }

    pub fn width(&self, value: Value) -> usize {
        self.graph[value].ty.width()
    }

    pub fn apply(&mut self, op: Op, inputs: &[Value]) -> Value {
        self.graph.push(self.graph.node(op, inputs, &self.weights))
    }

    pub fn input(&mut self, port: Port, ty: TensorType) -> Value {
        self.apply(Op::Input(port, ty), &[])
    }

    /// An argument with an integer for each of up to `max_tokens` tokens.
    pub fn token_input(&mut self, port: Port, max_tokens: usize) -> Value {
        self.input(port, I64.of([1.into(), Dim::symbol("tokens", 1, max_tokens)]))
    }

    /// A row for each of `rows`, which lists the runs of `x` to lay end to end in it.
    pub fn gather(&mut self, x: Value, run: usize, rows: &[Vec<Option<usize>>]) -> Value {
        let picks = rows.iter().flatten().map(|pick| pick.map(|run| run as u32)).collect();
        self.apply(Op::Gather(Gather { run, picks, shape: vec![1, rows.len(), rows[0].len() * run] }), &[x])
    }

    pub fn first_row(&mut self, x: Value) -> Value {
        let run = self.width(x);
        self.apply(Op::Gather(Gather { run, picks: [Some(0)].into(), shape: vec![1, run] }), &[x])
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

    pub fn multiply(&mut self, a: Value, b: Value) -> Value {
        self.apply(Op::Multiply, &[a, b])
    }

    pub fn activate(&mut self, x: Value, activation: Activation) -> Value {
        self.apply(Op::Activation(activation), &[x])
    }

    pub fn scale(&mut self, x: Value, factor: f32) -> Value {
        self.apply(Op::Scale(vec![factor]), &[x])
    }

    pub fn rope(&mut self, x: Value, positions: Value, frequencies: &[f32]) -> Value {
        self.apply(Op::Rope { frequencies: frequencies.to_vec(), head: 2 * frequencies.len() }, &[x, positions])
    }

    pub fn columns(&mut self, x: Value, start: usize, width: usize) -> Value {
        if width == self.width(x) { x } else { self.apply(Op::Columns(start..start + width), &[x]) }
    }

    pub fn concatenate(&mut self, parts: &[Value]) -> Value {
        if let [only] = parts { *only } else { self.apply(Op::Concatenate, parts) }
    }

    pub fn matrix(&mut self, name: &str, role: WeightRole, shape: [usize; 2]) -> Result<WeightId> {
        let tensor = self.tensors.take(&format!("{name}.weight"), &shape)?;
        Ok(self.weights.add(Weight::stored(name, role, tensor, shape)))
    }

    pub fn embed(&mut self, ids: Value, table: WeightId) -> Value {
        self.apply(Op::Embedding(table), &[ids])
    }

    /// The rows of `ids` in the word table, plus those of their `positions` in the table `name`.
    pub fn embed_at(&mut self, [ids, positions]: [Value; 2], words: WeightId, name: &str, places: Matrix) -> Value {
        let places = self.weights.add(Weight::auxiliary(name, places));
        let (words, places) = (self.embed(ids, words), self.embed(positions, places));
        self.add(words, places)
    }

    pub fn project(&mut self, x: Value, weight: WeightId, bias: Option<Vec<f32>>) -> Value {
        self.apply(Op::Linear { weight, bias }, &[x])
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
        let (stored, shape) = ([width, inputs], [padded, self.width(x)]);
        let storage = if stored == shape { Storage::Stored(tensor) } else { Storage::Padded(tensor, stored) };
        let weight = self.weights.add(Weight::new(name, WeightRole::Layer, storage, shape));
        let mut bias = self.tensors.vector(&format!("{name}.bias"), width)?;
        bias.resize(padded, 0.0);
        Ok(self.project(x, weight, Some(bias)))
    }

    /// As [`Self::linear`], in layers that give these `widths` of its outputs in turn.
    pub fn linear_parts(&mut self, name: &str, x: Value, widths: &[usize], biased: bool) -> Result<Vec<Value>> {
        let (outputs, inputs, mut end) = (widths.iter().sum(), self.width(x), 0);
        let tensor = self.tensors.take(&format!("{name}.weight"), &[outputs, inputs])?;
        let bias = biased.then(|| self.tensors.vector(&format!("{name}.bias"), outputs)).transpose()?;
        let part = |&width: &usize| {
            let weight = Weight::stored(name, WeightRole::Layer, tensor.after(end * inputs), [width, inputs]);
            let weight = self.weights.add(weight);
            end += width;
            self.project(x, weight, bias.as_ref().map(|bias| bias[end - width..end].to_vec()))
        };
        Ok(widths.iter().map(part).collect())
    }

    /// An RMS norm with no gain.
    pub fn plain_norm(&mut self, x: Value, length: usize, epsilon: f32) -> Value {
        self.apply(Op::Norm(Norm { centred: false, gain: vec![1.0; length], bias: None, epsilon }), &[x])
    }

    pub fn layer_norm(&mut self, name: &str, x: Value, epsilon: f32) -> Result<Value> {
        // The first BERT checkpoints kept TensorFlow's names.
        let names = if self.tensors.has(&format!("{name}.gamma")) { ["gamma", "beta"] } else { ["weight", "bias"] };
        let [gain, bias] = names.map(|part| self.tensors.vector(&format!("{name}.{part}"), self.width(x)));
        Ok(self.norm(name, x, Norm { centred: true, gain: gain?, bias: Some(bias?), epsilon }))
    }

    /// Normalizes each run of `length` elements.
    pub fn rms_norm(&mut self, name: &str, x: Value, length: usize, epsilon: f32) -> Result<Value> {
        let gain = self.tensors.vector(&format!("{name}.weight"), length)?;
        Ok(self.norm(name, x, Norm { centred: false, gain, bias: None, epsilon }))
    }

    pub fn norm(&mut self, name: &str, x: Value, norm: Norm) -> Value {
        self.graph.push(Node { name: name.to_owned(), ..self.graph.node(Op::Norm(norm), &[x], &self.weights) })
    }

    /// The layer `name` that gives a logit for each of the configuration's labels.
    pub fn classify(&mut self, name: &str, x: Value) -> Result<Value> {
        let classes = self.checkpoint.config.classes()?;
        // A lone row is not worth rounding, and could not be told from the sums that a norm takes.
        let role = if classes == 1 { WeightRole::Auxiliary } else { WeightRole::Vocabulary };
        let head = self.matrix(name, role, [classes, self.width(x)])?;
        Ok(self.project(x, head, Some(self.tensors.vector(&format!("{name}.bias"), classes)?)))
    }
}
