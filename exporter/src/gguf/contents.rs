//! What a file holds of a model, under llama.cpp's names.

use modelcut_artifacts::gguf::{Metadata, TensorType, Value, keys};
use modelcut_manifests::export::ExportOptions;

use crate::error::{Error, Result};
use crate::graph::{Model, Node, Op, WeightId};
use crate::math::Matrix;

/// Of the layouts of quantized blocks. It has not changed since 2023.
const QUANTIZATION_VERSION: u32 = 2;

pub struct Contents {
    architecture: &'static str,
    /// The rows of the word table.
    pub tokens: usize,
    pub metadata: Metadata,
    pub tensors: Vec<(String, Tensor)>,
}

pub enum Tensor {
    /// At its planned precision.
    Weight(WeightId, RowOrder),
    // These are small, and stay in fp32.
    Vector(Vec<f32>),
    Table(Matrix),
}

#[derive(Clone, Copy)]
pub enum RowOrder {
    Kept,
    /// In each head of this size, the two halves alternate: for RoPE that turns neighbours, where the checkpoint's
    /// turns an element of each half.
    Interleaved(usize),
}

impl RowOrder {
    /// The rows that move among themselves.
    pub fn period(self) -> usize {
        if let Self::Interleaved(head) = self { head } else { 1 }
    }

    /// Reorders whole periods of rows, each `length` long.
    pub fn apply<T: Copy>(self, values: &[T], length: usize) -> Vec<T> {
        let Self::Interleaved(head) = self else { return values.to_vec() };
        let source = |row: usize| row - row % head + row % head / 2 + row % 2 * (head / 2);
        (0..values.len() / length).flat_map(|row| &values[source(row) * length..][..length]).copied().collect()
    }
}

impl Contents {
    pub fn new(architecture: &'static str, tokens: usize, options: &ExportOptions) -> Self {
        let mut metadata = Metadata::default();
        metadata.set(keys::ARCHITECTURE, architecture);
        metadata.set("general.type", "model");
        if let Some(file_type) = TensorType::of(options.precision).and_then(TensorType::file_type) {
            metadata.set(keys::FILE_TYPE, file_type);
        }
        metadata.set("general.quantization_version", QUANTIZATION_VERSION);
        Self { architecture, tokens, metadata, tensors: Vec::new() }
    }

    /// Sets a key under the architecture's name.
    pub fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.metadata.set(&format!("{}.{key}", self.architecture), value);
    }

    /// The same for sizes, which a configuration keeps far below 32 bits.
    pub fn set_sizes<const N: usize>(&mut self, sizes: [(&str, usize); N]) {
        sizes.into_iter().for_each(|(key, size)| self.set(key, size as u32));
    }

    pub fn vector(&mut self, name: &str, values: Vec<f32>) {
        self.tensors.push((name.to_owned(), Tensor::Vector(values)));
    }

    pub fn table(&mut self, name: &str, values: Matrix) {
        self.tensors.push((format!("{name}.weight"), Tensor::Table(values)));
    }

    pub fn layer(&mut self, name: &str, layer: &Layer, order: RowOrder) {
        self.tensors.push((format!("{name}.weight"), Tensor::Weight(layer.weight, order)));
        layer.bias.iter().for_each(|bias| self.vector(&format!("{name}.bias"), order.apply(bias, 1)));
    }
}

/// A matrix with the vectors that calibration may change along with it, and that so come from the graph.
pub struct Layer<'a> {
    pub weight: WeightId,
    pub bias: Option<&'a [f32]>,
    /// Of the norm that it reads; empty if it reads none.
    pub input_gain: &'a [f32],
}

impl<'a> Layer<'a> {
    /// The one whose name in the checkpoint is `name`, after whatever prefix the model was saved with.
    pub fn find(model: &'a Model, name: &str) -> Option<Self> {
        let (weight, _) = model.weights.iter().find(|(_, weight)| weight.name.ends_with(name))?;
        let mut layer = Self { weight, bias: None, input_gain: &[] };
        for graph in &model.methods {
            for node in &graph.nodes {
                if let Node { op: Op::Linear { weight: id, bias }, inputs, .. } = node
                    && *id == weight
                {
                    layer.bias = bias.as_deref();
                    if let Op::Norm(norm) = &graph[inputs[0]].op {
                        layer.input_gain = &norm.gain;
                    }
                }
            }
        }
        Some(layer)
    }

    pub fn named(model: &'a Model, name: &str) -> Result<Self> {
        let hint = "check that config.json belongs to these weights";
        Self::find(model, name).ok_or_else(|| Error::new(name.as_ref(), "the model has no such layer", hint))
    }
}

/// Every operation of the model, from which a family learns what its settings came to.
pub fn operations(model: &Model) -> impl Iterator<Item = &Op> {
    model.methods.iter().flat_map(|graph| &graph.nodes).map(|node| &node.op)
}
