//! A model as coarse operations on handles to weights. It knows no backend and no precision.

pub mod eval;
mod op;
mod weight;

use std::ops::{Index, IndexMut};

use modelcut_manifests::export::Interface;

pub use op::{
    Activation, Attention, AttentionMask, DistanceBias, Gather, LogScale, MASKED, Norm, Op, Pooling, Port,
    SpecialTokens, TokenShift,
};
pub use weight::{BLOCK_ELEMENTS, Edit, Weight, WeightId, Weights};

pub struct Model {
    pub interface: Interface,
    /// The token that starts a text, if the checkpoint names one.
    pub start_token: Option<u32>,
    pub weights: Weights,
    /// In the order in which an input passes through them: a tower, a lookup of tokens, a decoder.
    pub methods: Vec<Graph>,
}

impl Model {
    /// Without one, the model is only its matrices, for a runtime that has the graph itself.
    pub fn has_graph(&self) -> bool {
        !self.methods.is_empty()
    }

    /// The method that takes an image or sound, and that argument.
    pub fn tower(&self) -> Option<(&Graph, &Node)> {
        let is_sensed = |node: &&Node| matches!(node.op, Op::Input(Port::Image { .. } | Port::Samples));
        self.methods.iter().find_map(|graph| Some((graph, graph.nodes.iter().find(is_sensed)?)))
    }
}

/// One method. Nodes are in an order that can run, and the last is the result.
#[derive(Clone)]
pub struct Graph {
    pub name: &'static str,
    /// The most tokens that the nodes take at once; 0 for a method that takes none.
    pub max_tokens: usize,
    /// The most that a caller may give. If that is more, the nodes take them a chunk at a time, and the last result counts.
    pub longest_input: usize,
    pub nodes: Vec<Node>,
}

/// The result of a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Value(pub usize);

#[derive(Clone, Debug)]
pub struct Node {
    pub op: Op,
    pub inputs: Vec<Value>,
    pub rows: Rows,
    /// The length of each row of the result.
    pub width: usize,
}

/// How many rows a value has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rows {
    /// One for the whole input, which a method returns as `[1, width]`.
    One,
    /// So many for each token.
    PerToken(usize),
    Fixed(usize),
}

impl Rows {
    pub const TOKENS: Self = Self::PerToken(1);
}

impl Node {
    /// An operation on `input` alone, whose result has its shape.
    pub fn after(input: Value, graph: &Graph, op: Op) -> Self {
        Self { op, inputs: vec![input], rows: graph[input].rows, width: graph[input].width }
    }
}

impl Graph {
    pub fn values(&self) -> impl DoubleEndedIterator<Item = Value> + use<> {
        (0..self.nodes.len()).map(Value)
    }

    pub fn has_layers(&self) -> bool {
        self.nodes.iter().any(|node| matches!(node.op, Op::Linear { .. }))
    }

    /// The rows and the width of the result, for one token if they depend on the tokens.
    pub fn result_shape(&self) -> (usize, usize) {
        match self.nodes[self.nodes.len() - 1] {
            Node { rows: Rows::One, width, .. } => (1, width),
            Node { rows: Rows::PerToken(rows) | Rows::Fixed(rows), width, .. } => (rows, width),
        }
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
