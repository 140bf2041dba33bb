//! One method of a model, as a list of typed nodes.

use std::ops::{Index, IndexMut};

use super::infer::infer;
use super::{DType, Op, Port, TensorType, Weights};

/// Nodes are in an order that can run. Arguments and results come in the order of their nodes.
#[derive(Clone, Default)]
pub struct Graph {
    pub name: &'static str,
    /// The most tokens that the nodes take at once. They take more a chunk at a time, and the last result counts.
    pub chunk: Option<usize>,
    pub nodes: Vec<Node>,
}

/// The result of a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Value(pub usize);

#[derive(Clone, Debug)]
pub struct Node {
    /// The layer of the model that it is, or else the latest that it follows.
    pub name: String,
    pub op: Op,
    pub inputs: Vec<Value>,
    pub ty: TensorType,
}

impl Graph {
    pub fn values(&self) -> impl DoubleEndedIterator<Item = Value> + use<> {
        (0..self.nodes.len()).map(Value)
    }

    pub fn arguments(&self) -> impl Iterator<Item = (Port, &TensorType)> {
        self.nodes.iter().filter_map(|node| if let Op::Input(port, ty) = &node.op { Some((*port, ty)) } else { None })
    }

    pub fn results(&self) -> impl Iterator<Item = &TensorType> {
        self.nodes.iter().filter(|node| matches!(node.op, Op::Output)).map(|node| &node.ty)
    }

    /// The most tokens that a caller may give; 0 for a method that takes none.
    pub fn max_tokens(&self) -> usize {
        let mut lengths = self.arguments().filter_map(|(_, ty)| ty.shape.get(1));
        lengths.find(|length| length.constant().is_none()).map_or(0, |length| length.bound())
    }

    /// For each value, the nodes that read it, in order.
    pub fn readers(&self) -> Vec<Vec<Value>> {
        let mut readers = vec![Vec::new(); self.nodes.len()];
        for value in self.values() {
            self[value].inputs.iter().for_each(|input| readers[input.0].push(value));
        }
        readers
    }

    pub fn infer(&self, op: &Op, inputs: &[Value], weights: &Weights) -> Option<TensorType> {
        infer(op, &Vec::from_iter(inputs.iter().map(|&input| &self[input].ty)), weights)
    }

    /// A node to push or to insert. If `op` cannot take those inputs, the verifier will say so.
    pub fn node(&self, op: Op, inputs: &[Value], weights: &Weights) -> Node {
        let name = match (&op, inputs.iter().max()) {
            (Op::Linear { weight, .. } | Op::Embedding(weight) | Op::AddTable(weight), _) => {
                weights[*weight].name.clone()
            }
            (_, Some(&latest)) => self[latest].name.clone(),
            (_, None) => "input".to_owned(),
        };
        let ty = self.infer(&op, inputs, weights).unwrap_or_else(|| DType::F32.of([1]));
        Node { name, op, inputs: inputs.to_vec(), ty }
    }

    pub fn push(&mut self, node: Node) -> Value {
        self.nodes.push(node);
        Value(self.nodes.len() - 1)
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
