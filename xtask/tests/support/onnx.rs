//! Builds tiny ONNX graphs. It declares the messages by itself, so that it cannot share a misreading with the importer.

use std::fs;
use std::path::{Path, PathBuf};

use prost::Message;
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

// ONNX's numbers for the types of elements.
pub const F32: i32 = 1;
pub const U8: i32 = 2;
pub const I8: i32 = 3;
pub const I32: i32 = 6;
pub const I64: i32 = 7;
pub const BOOL: i32 = 9;
pub const F16: i32 = 10;
pub const F64: i32 = 11;

/// A model, or the subgraph of a node. Lists of names and of dimensions are written with commas.
#[derive(Clone)]
pub struct Graph {
    model: Model,
    data_file: Option<String>,
    seed: u64,
}

impl Graph {
    /// At opset 17.
    pub fn new() -> Self {
        let graph = Body { name: "tiny".to_owned(), ..Body::default() };
        let opsets = vec![Opset { domain: String::new(), version: 17 }];
        Self { model: Model { ir_version: 10, graph, opsets, metadata: Vec::new() }, data_file: None, seed: 1 }
    }

    pub fn opset(mut self, version: i64) -> Self {
        self.model.opsets[0].version = version;
        self
    }

    /// For the weights that follow.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// A dimension is a number, a name, or `?` for neither. An empty `shape` is a scalar's, and `*` declares none.
    pub fn input(mut self, name: &str, dtype: i32, shape: &str) -> Self {
        self.model.graph.inputs.push(ValueInfo::new(name, dtype, shape));
        self
    }

    pub fn output(mut self, name: &str, dtype: i32, shape: &str) -> Self {
        self.model.graph.outputs.push(ValueInfo::new(name, dtype, shape));
        self
    }

    pub fn initializer(mut self, name: &str, tensor: Tensor) -> Self {
        self.model.graph.initializers.push(Tensor { name: name.to_owned(), ..tensor });
        self
    }

    pub fn floats(self, name: &str, shape: &[usize], values: &[f32]) -> Self {
        self.initializer(name, Tensor::floats(shape, values))
    }

    pub fn ints(self, name: &str, shape: &[usize], values: &[i64]) -> Self {
        self.initializer(name, Tensor::ints(shape, values))
    }

    /// Random floats, of a size that keeps a layer's outputs about as large as its inputs.
    pub fn weight(self, name: &str, shape: &[usize]) -> Self {
        let mut random = ChaCha8Rng::seed_from_u64(self.seed << 32 | self.model.graph.initializers.len() as u64);
        let bound = (3.0 / shape.iter().skip(1).product::<usize>().max(3) as f32).sqrt();
        let values = Vec::from_iter((0..shape.iter().product()).map(|_: usize| random.random_range(-bound..bound)));
        self.floats(name, shape, &values)
    }

    /// It is named after its operator and its place, as in `Conv_0`. An input that is left out is empty: `x,,scales`.
    pub fn node(mut self, operator: &str, inputs: &str, outputs: &str) -> Self {
        let (domain, operator) = operator.rsplit_once('.').unwrap_or(("", operator));
        self.model.graph.nodes.push(Node {
            inputs: list(inputs).map(str::to_owned).collect(),
            outputs: list(outputs).map(str::to_owned).collect(),
            name: format!("{operator}_{}", self.model.graph.nodes.len()),
            operator: operator.to_owned(),
            attributes: Vec::new(),
            domain: domain.to_owned(),
        });
        self
    }

    /// An attribute of the last node.
    pub fn with(mut self, name: &str, value: impl Into<Attribute>) -> Self {
        let attribute = Attribute { name: name.to_owned(), ..value.into() };
        self.model.graph.nodes.last_mut().unwrap().attributes.push(attribute);
        self
    }

    pub fn metadata(mut self, key: &str, value: &str) -> Self {
        self.model.metadata.push(Entry::new(key, value));
        self
    }

    /// Has `write` put the initializers that are floats in this file, beside the graph.
    pub fn external_data(self, file: &str) -> Self {
        Self { data_file: Some(file.to_owned()), ..self }
    }

    pub fn bytes(&self) -> Vec<u8> {
        self.model.encode_to_vec()
    }

    pub fn write(&self, path: impl AsRef<Path>) -> PathBuf {
        let (path, mut model, mut data) = (path.as_ref(), self.model.clone(), Vec::new());
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        if let Some(file) = &self.data_file {
            for tensor in model.graph.initializers.iter_mut().filter(|tensor| tensor.dtype == F32) {
                let bytes = tensor.data.take().unwrap();
                let [offset, length] = [data.len(), bytes.len()].map(|number| number.to_string());
                tensor.external =
                    vec![Entry::new("location", file), Entry::new("offset", &offset), Entry::new("length", &length)];
                tensor.location = 1;
                data.extend(bytes);
            }
            fs::write(path.with_file_name(file), data).unwrap();
        }
        fs::write(path, model.encode_to_vec()).unwrap();
        path.to_owned()
    }
}

fn list(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(str::trim).filter(move |_| !text.is_empty())
}

#[derive(Clone, PartialEq, Message)]
pub struct Tensor {
    #[prost(int64, repeated, packed = "false", tag = "1")]
    dims: Vec<i64>,
    #[prost(int32, tag = "2")]
    dtype: i32,
    #[prost(string, tag = "8")]
    name: String,
    #[prost(bytes = "vec", optional, tag = "9")]
    data: Option<Vec<u8>>,
    #[prost(message, repeated, tag = "13")]
    external: Vec<Entry>,
    #[prost(int32, tag = "14")]
    location: i32,
}

impl Tensor {
    /// `bytes` need not fill `shape`, so that a graph can be broken.
    pub fn raw(dtype: i32, shape: &[usize], bytes: impl IntoIterator<Item = u8>) -> Self {
        let dims = shape.iter().map(|&size| size as i64).collect();
        Self { dims, dtype, data: Some(bytes.into_iter().collect()), ..Self::default() }
    }

    pub fn floats(shape: &[usize], values: &[f32]) -> Self {
        Self::raw(F32, shape, values.iter().flat_map(|value| value.to_le_bytes()))
    }

    pub fn ints(shape: &[usize], values: &[i64]) -> Self {
        Self::raw(I64, shape, values.iter().flat_map(|value| value.to_le_bytes()))
    }
}

#[derive(Clone, PartialEq, Message)]
pub struct Attribute {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(float, optional, tag = "2")]
    float: Option<f32>,
    #[prost(int64, optional, tag = "3")]
    int: Option<i64>,
    #[prost(string, optional, tag = "4")]
    text: Option<String>,
    #[prost(message, optional, tag = "5")]
    tensor: Option<Tensor>,
    #[prost(message, optional, tag = "6")]
    graph: Option<Body>,
    #[prost(float, repeated, packed = "false", tag = "7")]
    floats: Vec<f32>,
    #[prost(int64, repeated, packed = "false", tag = "8")]
    ints: Vec<i64>,
    #[prost(string, repeated, tag = "9")]
    texts: Vec<String>,
    #[prost(int32, tag = "20")]
    kind: i32,
}

macro_rules! attributes {
    ($($kind:literal: [$($generic:tt)*] $rust:ty => $field:ident = $convert:expr;)+) => {$(
        impl<$($generic)*> From<$rust> for Attribute {
            fn from(value: $rust) -> Self {
                let convert: fn($rust) -> _ = $convert;
                Self { kind: $kind, $field: convert(value), ..Self::default() }
            }
        }
    )+};
}

attributes! {
    1: [] f32 => float = Some;
    2: [] i64 => int = Some;
    3: [] &str => text = |text| Some(text.to_owned());
    4: [] Tensor => tensor = Some;
    5: [] Graph => graph = |graph| Some(graph.model.graph);
    6: [const N: usize] [f32; N] => floats = Vec::from;
    7: [const N: usize] [i64; N] => ints = Vec::from;
    7: [] Vec<i64> => ints = |ints| ints;
    8: [const N: usize] [&str; N] => texts = |texts| Vec::from(texts.map(str::to_owned));
}

#[derive(Clone, PartialEq, Message)]
struct Model {
    #[prost(int64, tag = "1")]
    ir_version: i64,
    #[prost(message, required, tag = "7")]
    graph: Body,
    #[prost(message, repeated, tag = "8")]
    opsets: Vec<Opset>,
    #[prost(message, repeated, tag = "14")]
    metadata: Vec<Entry>,
}

#[derive(Clone, PartialEq, Message)]
struct Opset {
    #[prost(string, tag = "1")]
    domain: String,
    #[prost(int64, tag = "2")]
    version: i64,
}

#[derive(Clone, PartialEq, Message)]
struct Entry {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(string, tag = "2")]
    value: String,
}

impl Entry {
    fn new(key: &str, value: &str) -> Self {
        Self { key: key.to_owned(), value: value.to_owned() }
    }
}

#[derive(Clone, PartialEq, Message)]
struct Body {
    #[prost(message, repeated, tag = "1")]
    nodes: Vec<Node>,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(message, repeated, tag = "5")]
    initializers: Vec<Tensor>,
    #[prost(message, repeated, tag = "11")]
    inputs: Vec<ValueInfo>,
    #[prost(message, repeated, tag = "12")]
    outputs: Vec<ValueInfo>,
}

#[derive(Clone, PartialEq, Message)]
struct Node {
    #[prost(string, repeated, tag = "1")]
    inputs: Vec<String>,
    #[prost(string, repeated, tag = "2")]
    outputs: Vec<String>,
    #[prost(string, tag = "3")]
    name: String,
    #[prost(string, tag = "4")]
    operator: String,
    #[prost(message, repeated, tag = "5")]
    attributes: Vec<Attribute>,
    #[prost(string, tag = "7")]
    domain: String,
}

#[derive(Clone, PartialEq, Message)]
struct ValueInfo {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(message, required, tag = "2")]
    kind: Type,
}

impl ValueInfo {
    fn new(name: &str, dtype: i32, shape: &str) -> Self {
        let dim = |word: &str| {
            let size = word.parse().ok();
            Dim { size, name: (size.is_none() && word != "?").then(|| word.to_owned()) }
        };
        let shape = (shape != "*").then(|| Shape { dims: list(shape).map(dim).collect() });
        Self { name: name.to_owned(), kind: Type { tensor: TensorType { dtype, shape } } }
    }
}

#[derive(Clone, PartialEq, Message)]
struct Type {
    #[prost(message, required, tag = "1")]
    tensor: TensorType,
}

#[derive(Clone, PartialEq, Message)]
struct TensorType {
    #[prost(int32, tag = "1")]
    dtype: i32,
    #[prost(message, optional, tag = "2")]
    shape: Option<Shape>,
}

#[derive(Clone, PartialEq, Message)]
struct Shape {
    #[prost(message, repeated, tag = "1")]
    dims: Vec<Dim>,
}

#[derive(Clone, PartialEq, Message)]
struct Dim {
    #[prost(int64, optional, tag = "1")]
    size: Option<i64>,
    #[prost(string, optional, tag = "2")]
    name: Option<String>,
}
