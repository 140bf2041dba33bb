//! What a file holds of a model, under llama.cpp's names.

use modelcut_formats::gguf::{Metadata, Value, file_type, keys};
use modelcut_manifests::Precision;

use super::layer::Layer;
use crate::ir::WeightId;

/// Of the layouts of quantized blocks. It has not changed since 2023.
const QUANTIZATION_VERSION: u32 = 2;

pub struct Contents {
    architecture: String,
    pub metadata: Metadata,
    pub tensors: Vec<(String, Tensor)>,
    /// The second file of a model that sees.
    pub projector: Option<Box<Contents>>,
}

pub enum Tensor {
    /// The rows of these weights one after another, at their planned precision.
    Weights(Vec<WeightId>, Order),
    /// Small enough to hold, and to stay in fp32. The length of a row is the first of its dimensions.
    Floats { dims: Vec<usize>, values: Vec<f32> },
}

#[derive(Clone, Copy)]
pub enum Order {
    Kept,
    /// The same, and each of the weights is a matrix of its own along a third dimension.
    Stacked,
    /// In each head of this size, the two halves alternate: for RoPE that turns neighbours, where the checkpoint's
    /// turns an element of each half.
    Interleaved(usize),
    /// Each row is heads. Only weights that are yet to be rounded can be put in this order.
    TiledColumns(Tiling),
}

impl Order {
    /// The rows that move among themselves.
    pub fn period(self) -> usize {
        if let Self::Interleaved(head) = self { head } else { 1 }
    }

    /// Reorders whole periods of rows, each `length` long.
    pub fn apply<T: Copy>(self, values: Vec<T>, length: usize) -> Vec<T> {
        match self {
            Self::Kept | Self::Stacked => values,
            Self::Interleaved(head) => {
                let halves = Tiling { groups: 2, members: head / 2 };
                values.chunks(head * length).map(|head| halves.apply(head)).collect::<Vec<_>>().concat()
            }
            Self::TiledColumns(tiling) => Vec::from_iter(values.chunks(length).map(|row| tiling.apply(row))).concat(),
        }
    }
}

/// From heads that lie group by group, to the first of each group, then the second of each, and so on.
#[derive(Clone, Copy)]
pub struct Tiling {
    pub groups: usize,
    pub members: usize,
}

impl Tiling {
    /// For values of which each head has an equal run.
    pub fn apply<T: Copy>(self, values: &[T]) -> Vec<T> {
        let heads = self.groups * self.members;
        let length = values.len() / heads;
        let order = (0..heads).map(|index| index % self.groups * self.members + index / self.groups);
        order.map(|head| &values[head * length..][..length]).collect::<Vec<_>>().concat()
    }
}

impl Contents {
    /// `kind` is `model`, or `mmproj` for an image projector.
    pub fn new(architecture: &str, kind: &str, label: Precision) -> Self {
        let mut metadata = Metadata::default();
        metadata.set(keys::ARCHITECTURE, architecture);
        metadata.set("general.type", kind);
        if let Some(file_type) = file_type(label) {
            metadata.set(keys::FILE_TYPE, file_type);
        }
        metadata.set("general.quantization_version", QUANTIZATION_VERSION);
        Self { architecture: architecture.to_owned(), metadata, tensors: Vec::new(), projector: None }
    }

    /// Sets a key under the architecture's name.
    pub fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.metadata.set(&format!("{}.{key}", self.architecture), value);
    }

    /// The same for sizes, which a configuration keeps far below 32 bits.
    pub fn set_sizes<const N: usize>(&mut self, sizes: [(&str, usize); N]) {
        sizes.into_iter().for_each(|(key, size)| self.set(key, size as u32));
    }

    /// The same for a size of each block, which is one number if they are all alike.
    pub fn set_each(&mut self, key: &str, sizes: impl IntoIterator<Item = usize>) {
        match &sizes.into_iter().map(|size| size as i32).collect::<Vec<_>>()[..] {
            [first, rest @ ..] if rest.iter().all(|other| other == first) => self.set(key, *first as u32),
            sizes => self.set(key, Value::I32s(sizes.to_vec())),
        }
    }

    pub fn vector(&mut self, name: &str, values: Vec<f32>) {
        self.floats(name, &[values.len()], values);
    }

    pub fn floats(&mut self, name: &str, dims: &[usize], values: Vec<f32>) {
        self.tensors.push((name.to_owned(), Tensor::Floats { dims: dims.to_vec(), values }));
    }

    pub fn layer(&mut self, name: &str, layer: Layer, order: Order) {
        self.tensors.push((format!("{name}.weight"), Tensor::Weights(layer.parts, order)));
        if !layer.bias.is_empty() {
            self.vector(&format!("{name}.bias"), order.apply(layer.bias, 1));
        }
    }
}
