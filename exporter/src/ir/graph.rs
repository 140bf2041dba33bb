//! One method of a model, as a list of typed nodes.

use std::collections::BTreeSet;
use std::ops::{Index, IndexMut};

use super::infer::infer;
use super::{Constant, DType, Data, Dim, Op, Port, TensorOp, TensorType, Weights};

/// Nodes are in an order that can run. Arguments and results come in the order of their nodes.
#[derive(Clone, Default)]
pub struct Graph {
    pub name: &'static str,
    /// The most tokens that the nodes take at once. They take more a chunk at a time. A result with a row for each
    /// token holds all their rows, and of any other the last chunk's counts.
    pub chunk: Option<usize>,
    /// Whether callers are not to be told how its sizes depend on each other.
    pub is_unconstrained: bool,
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

impl Node {
    pub fn tensor_op(&self) -> Option<&TensorOp> {
        if let Op::Tensor(op) = &self.op { Some(op) } else { None }
    }

    pub fn constant(&self) -> Option<&Constant> {
        if let Some(TensorOp::Constant(constant)) = self.tensor_op() { Some(constant) } else { None }
    }

    /// Its value, if it is a constant of one number.
    pub fn scalar(&self) -> Option<f64> {
        match self.constant()? {
            Constant::Data(_, Data::Floats(it)) if let [only] = it.values[..] => Some(only.into()),
            Constant::Data(_, Data::Ints(it)) if let [only] = it.values[..] => Some(only as f64),
            _ => None,
        }
    }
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
            (Op::Linear { weight, .. } | Op::Conv { weight, .. } | Op::Embedding(weight) | Op::AddTable(weight), _) => {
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

    /// Without the nodes that no result needs. Arguments stay.
    pub fn pruned(self) -> Self {
        let (mut needed, mut symbols) = (vec![false; self.nodes.len()], BTreeSet::new());
        for (place, node) in self.nodes.iter().enumerate().rev() {
            let op = node.tensor_op();
            needed[place] |= matches!(node.op, Op::Input(..) | Op::Output)
                || op.and_then(TensorOp::defines).is_some_and(|symbol| symbols.contains(symbol));
            if needed[place] {
                node.inputs.iter().for_each(|input| needed[input.0] = true);
                let sizes = node.ty.shape.iter().chain(op.into_iter().flat_map(TensorOp::sizes));
                symbols.extend(sizes.flat_map(Dim::symbols));
            }
        }
        let (mut graph, mut places) = (Self { nodes: Vec::new(), ..self }, Vec::new());
        for (mut node, is_needed) in self.nodes.into_iter().zip(needed) {
            places.push(Value(graph.nodes.len()));
            node.inputs.iter_mut().for_each(|input| *input = places[input.0]);
            graph.nodes.extend(is_needed.then_some(node));
        }
        graph
    }

    /// For each value, whether an argument's elements reach it. The others follow from constants and sizes.
    pub fn varying(&self) -> Vec<bool> {
        self.nodes.iter().fold(Vec::new(), |mut varying, node| {
            let is_source = matches!(node.op, Op::Input(..) | Op::Tensor(TensorOp::Random { .. }));
            varying.push(is_source || node.inputs.iter().any(|input| varying[input.0]));
            varying
        })
    }

    /// Where a decoder keeps only its last token's state.
    pub fn last_token(&self) -> Option<Value> {
        self.values().find(|&value| matches!(self[value].op, Op::LastToken))
    }

    pub fn has_tensor_ops(&self) -> bool {
        self.nodes.iter().any(|node| matches!(node.op, Op::Tensor(_) | Op::Conv { .. }))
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
