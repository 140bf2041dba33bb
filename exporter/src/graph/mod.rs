//! A model as coarse operations on handles to weights. It knows no backend and no precision.

mod builder;
mod last_token;
mod weight;

use std::ops::{Index, IndexMut};

use modelcut_manifests::export::Interface;

pub use builder::Builder;
pub use weight::{Edit, Weight, WeightId, Weights};

pub struct Model {
    /// The checkpoint's `model_type`.
    pub architecture: String,
    pub interface: Interface,
    /// The token that starts a text, if the checkpoint names one.
    pub start_token: Option<u32>,
    pub weights: Weights,
    pub methods: Vec<Graph>,
}

/// One method. Nodes are in an order that can run, and the last is the result.
#[derive(Clone)]
pub struct Graph {
    pub name: &'static str,
    /// The bound of the one dynamic dimension.
    pub max_tokens: usize,
    pub nodes: Vec<Node>,
}

/// The result of a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Value(pub usize);

#[derive(Clone, Debug)]
pub struct Node {
    pub op: Op,
    pub inputs: Vec<Value>,
    /// The length of each row of the result. A row belongs to a token or, after pooling, to the whole input.
    pub width: usize,
}

/// Each case's comment starts with its inputs.
#[derive(Clone, Debug)]
pub enum Op {
    Input(Port),
    /// `tokens`, and `start` if it is not 0: each token's position.
    Positions,
    /// `tokens`: RoBERTa's positions, which count from `padding + 1` and skip that token.
    PositionsAfterPadding {
        padding: u32,
    },
    /// `ids`: their rows of a table.
    Embedding(WeightId),
    /// `x`
    Linear {
        weight: WeightId,
        bias: Option<Vec<f32>>,
    },
    /// `x`
    Norm(Norm),
    /// `x`
    Activation(Activation),
    /// `a, b`
    Add,
    /// `a, b`
    Multiply,
    /// `x`: each column times its factor.
    Scale(Vec<f32>),
    /// `x, positions`: in each head, turns element `i` of both halves by `position * frequencies[i]`.
    Rope {
        frequencies: Vec<f32>,
    },
    /// `queries, keys, values`, then what the [`Sight`] needs.
    Attention(Attention),
    /// `x, mask`: one row for the whole input.
    Pool(Pooling),
    /// `x`: its last row.
    LastToken,
    /// Any number of values, side by side.
    Concatenate,
    /// `x`: scaled to length 1.
    Normalize,
}

/// A method's arguments, which come in the order of their nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Port {
    Tokens,
    /// 1 for a token, 0 for padding.
    Mask,
    /// The position of the first token.
    Start,
}

#[derive(Clone, Debug)]
pub struct Norm {
    /// Whether the mean is subtracted first: layer norm, as against RMS norm.
    pub centred: bool,
    /// A row is normalized in runs of this length, so a head's length makes a norm for each head.
    pub gain: Vec<f32>,
    pub bias: Option<Vec<f32>>,
    pub epsilon: f32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activation {
    Gelu,
    GeluTanh,
    Relu,
    Silu,
    Tanh,
}

impl Activation {
    /// `GeluTanh` is `x * sigmoid(GELU_SLOPE * (x + GELU_CUBIC * x³))`.
    pub const GELU_SLOPE: f32 = 1.595_769;
    pub const GELU_CUBIC: f32 = 0.044_715;
}

#[derive(Clone, Copy, Debug)]
pub struct Attention {
    pub heads: usize,
    /// A divisor of `heads`: neighbouring query heads share keys and values.
    pub key_heads: usize,
    pub sight: Sight,
}

/// Which tokens a token attends to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sight {
    /// `mask`
    AllButPadding,
    /// `positions`: itself and those before it, which a cache of `context` tokens keeps between calls.
    Past { context: usize },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pooling {
    First,
    Max,
    Mean,
    /// The sum, divided by the square root of the number of tokens.
    RootMean,
}

impl Graph {
    pub fn values(&self) -> impl DoubleEndedIterator<Item = Value> + use<> {
        (0..self.nodes.len()).map(Value)
    }

    /// For each value, the nodes that read it, in order.
    pub fn readers(&self) -> Vec<Vec<Value>> {
        let mut readers = vec![Vec::new(); self.nodes.len()];
        for value in self.values() {
            self[value].inputs.iter().for_each(|input| readers[input.0].push(value));
        }
        readers
    }

    /// Puts a node right after its first input. That input's readers that are `redirected` read the node instead.
    pub fn insert(&mut self, node: Node, redirected: impl Fn(&Node) -> bool) {
        let Value(place) = node.inputs[0];
        for reader in &mut self.nodes {
            let first_moved = if redirected(reader) { place } else { place + 1 };
            reader.inputs.iter_mut().filter(|input| input.0 >= first_moved).for_each(|input| input.0 += 1);
        }
        self.nodes.insert(place + 1, node);
    }
}

impl Index<Value> for Graph {
    type Output = Node;

    fn index(&self, value: Value) -> &Node {
        &self.nodes[value.0]
    }
}

impl IndexMut<Value> for Graph {
    fn index_mut(&mut self, value: Value) -> &mut Node {
        &mut self.nodes[value.0]
    }
}
