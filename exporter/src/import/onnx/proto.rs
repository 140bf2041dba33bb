//! The messages of `onnx.proto` that we read, with the fields that we use.

use prost::Message;
use prost::bytes::Bytes;

/// Each operation that a node becomes carries its label.
const LONGEST_LABEL: usize = 256;

#[derive(Message)]
pub struct Model {
    #[prost(message, optional, tag = 7)]
    pub graph: Option<Graph>,
    #[prost(message, repeated, tag = 8)]
    pub opsets: Vec<Opset>,
    #[prost(message, repeated, tag = 14)]
    pub metadata: Vec<Entry>,
    #[prost(message, repeated, tag = 25)]
    pub functions: Vec<Function>,
}

#[derive(Message)]
pub struct Opset {
    #[prost(string, tag = 1)]
    pub domain: String,
    #[prost(int64, tag = 2)]
    pub version: i64,
}

#[derive(Clone, Message)]
pub struct Entry {
    #[prost(string, tag = 1)]
    pub key: String,
    #[prost(bytes = "bytes", tag = 2)]
    pub value: Bytes,
}

#[derive(Clone, Message)]
pub struct Graph {
    #[prost(message, repeated, tag = 1)]
    pub nodes: Vec<Node>,
    #[prost(message, repeated, tag = 5)]
    pub initializers: Vec<Tensor>,
    #[prost(message, repeated, tag = 11)]
    pub inputs: Vec<ValueInfo>,
    #[prost(message, repeated, tag = 12)]
    pub outputs: Vec<ValueInfo>,
}

/// An operator that the model defines by others.
#[derive(Message)]
pub struct Function {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(string, repeated, tag = 4)]
    pub inputs: Vec<String>,
    #[prost(string, repeated, tag = 5)]
    pub outputs: Vec<String>,
    #[prost(message, repeated, tag = 7)]
    pub nodes: Vec<Node>,
    #[prost(string, tag = 10)]
    pub domain: String,
    #[prost(message, repeated, tag = 11)]
    pub defaults: Vec<Attribute>,
    #[prost(string, tag = 13)]
    pub overload: String,
}

#[derive(Clone, Message)]
pub struct Node {
    /// An empty name stands for one that is left out.
    #[prost(string, repeated, tag = 1)]
    pub inputs: Vec<String>,
    #[prost(string, repeated, tag = 2)]
    pub outputs: Vec<String>,
    #[prost(string, tag = 3)]
    pub name: String,
    #[prost(string, tag = 4)]
    pub operator: String,
    #[prost(message, repeated, tag = 5)]
    pub attributes: Vec<Attribute>,
    #[prost(string, tag = 7)]
    pub domain: String,
    #[prost(string, tag = 8)]
    pub overload: String,
}

#[derive(Clone, Message)]
pub struct Attribute {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(float, tag = 2)]
    pub float: f32,
    #[prost(int64, tag = 3)]
    pub int: i64,
    #[prost(bytes = "bytes", tag = 4)]
    pub text: Bytes,
    #[prost(message, optional, boxed, tag = 5)]
    pub tensor: Option<Box<Tensor>>,
    #[prost(message, optional, boxed, tag = 6)]
    pub graph: Option<Box<Graph>>,
    #[prost(float, repeated, tag = 7)]
    pub floats: Vec<f32>,
    #[prost(int64, repeated, tag = 8)]
    pub ints: Vec<i64>,
    #[prost(bytes = "bytes", repeated, tag = 9)]
    pub texts: Vec<Bytes>,
    /// In a function: the caller's attribute that it stands for.
    #[prost(string, tag = 21)]
    pub reference: String,
}

#[derive(Clone, Message)]
pub struct Tensor {
    #[prost(int64, repeated, tag = 1)]
    pub dims: Vec<i64>,
    #[prost(int32, tag = 2)]
    pub element: i32,
    #[prost(float, repeated, tag = 4)]
    pub floats: Vec<f32>,
    /// Also narrower integers, and the bits of 16-bit floats.
    #[prost(int32, repeated, tag = 5)]
    pub int32s: Vec<i32>,
    #[prost(int64, repeated, tag = 7)]
    pub int64s: Vec<i64>,
    #[prost(string, tag = 8)]
    pub name: String,
    #[prost(bytes = "bytes", tag = 9)]
    pub raw: Bytes,
    #[prost(double, repeated, tag = 10)]
    pub doubles: Vec<f64>,
    #[prost(uint64, repeated, tag = 11)]
    pub uint64s: Vec<u64>,
    #[prost(message, repeated, tag = 13)]
    pub external: Vec<Entry>,
    #[prost(bool, tag = 14)]
    pub is_external: bool,
}

#[derive(Clone, Message)]
pub struct ValueInfo {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(message, optional, tag = 2)]
    pub ty: Option<Type>,
}

#[derive(Clone, Message)]
pub struct Type {
    #[prost(message, optional, tag = 1)]
    pub tensor: Option<TensorType>,
}

#[derive(Clone, Message)]
pub struct TensorType {
    #[prost(int32, tag = 1)]
    pub element: i32,
    #[prost(message, optional, tag = 2)]
    pub shape: Option<Shape>,
}

#[derive(Clone, Message)]
pub struct Shape {
    #[prost(message, repeated, tag = 1)]
    pub dims: Vec<Dimension>,
}

#[derive(Clone, Message)]
pub struct Dimension {
    #[prost(int64, optional, tag = 1)]
    pub size: Option<i64>,
    #[prost(string, tag = 2)]
    pub name: String,
}

pub fn lookup<'a>(entries: &'a [Entry], key: &str) -> Option<&'a str> {
    std::str::from_utf8(&entries.iter().find(|entry| entry.key == key)?.value).ok()
}

pub fn is_standard(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}

impl Node {
    /// Many nodes have no name of their own.
    pub fn label(&self) -> &str {
        let label = [&self.name].into_iter().chain(&self.outputs).find(|it| !it.is_empty()).unwrap_or(&self.operator);
        &label[..label.floor_char_boundary(LONGEST_LABEL)]
    }

    /// The domain, name and overload of the function that it would call.
    pub fn callee(&self) -> [String; 3] {
        [&self.domain, &self.operator, &self.overload].map(String::clone)
    }

    /// About how long it takes to read, with its subgraphs.
    pub fn bulk(&self) -> usize {
        let names = [&self.domain, &self.operator, &self.overload].into_iter().chain(&self.inputs).chain(&self.outputs);
        let lists = self.attributes.iter().map(|it| 1 + (it.ints.len() + it.floats.len() + it.text.len()) / 16);
        let own = names.map(|name| 2 + name.len() / 64).chain(lists);
        own.chain(self.subgraphs().map(Graph::bulk)).sum()
    }

    pub fn subgraphs(&self) -> impl Iterator<Item = &Graph> {
        self.attributes.iter().filter_map(|attribute| attribute.graph.as_deref())
    }
}

impl Graph {
    pub fn bulk(&self) -> usize {
        self.nodes.iter().map(Node::bulk).sum::<usize>() + self.initializers.len() + self.inputs.len()
    }

    pub fn output_names(&self) -> Vec<&str> {
        self.outputs.iter().map(|output| &*output.name).collect()
    }
}
