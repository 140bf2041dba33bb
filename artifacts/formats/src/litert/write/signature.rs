//! One entry point of a TFLite model: a graph of fixed shapes, with named inputs and outputs.

use super::operator::Operator;

/// A run of bytes that all the signatures of a model share. It is known by its length before its contents exist.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Buffer(pub(super) usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tensor(pub(super) usize);

/// With its number in `TensorType`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element {
    F32 = 0,
    F16 = 1,
    I32 = 2,
    I8 = 9,
    /// In two's complement, the even one in a byte's low half.
    I4 = 17,
}

/// What the levels of a matrix are multiplied by.
#[derive(Clone, Copy)]
pub enum Scales {
    /// One for each row. They are given while the weights stream.
    Rows,
    /// A tensor has one in fp16 for each run of so many columns.
    Blocks(Tensor, usize),
}

pub(super) struct Declared {
    pub name: String,
    pub element: Element,
    pub shape: Vec<usize>,
    pub buffer: Option<Buffer>,
    pub scales: Option<Scales>,
}

pub(super) struct Node {
    pub operator: Operator,
    pub inputs: Vec<Tensor>,
    pub output: Tensor,
}

#[derive(Default)]
pub struct Signature {
    pub(super) tensors: Vec<Declared>,
    pub(super) nodes: Vec<Node>,
    pub(super) inputs: Vec<(String, Tensor)>,
    pub(super) outputs: Vec<(String, Tensor)>,
}

impl Signature {
    pub fn input(&mut self, name: &str, element: Element, shape: &[usize]) -> Tensor {
        let tensor = self.declare(name, element, shape, None, None);
        self.inputs.push((name.to_owned(), tensor));
        tensor
    }

    pub fn output(&mut self, name: &str, tensor: Tensor) {
        self.outputs.push((name.to_owned(), tensor));
    }

    pub fn declare(
        &mut self,
        name: &str,
        element: Element,
        shape: &[usize],
        buffer: Option<Buffer>,
        scales: Option<Scales>,
    ) -> Tensor {
        self.tensors.push(Declared { name: name.to_owned(), element, shape: shape.to_vec(), buffer, scales });
        Tensor(self.tensors.len() - 1)
    }

    /// Adds a node, whose result has this `element` and `shape`.
    pub fn apply(&mut self, operator: Operator, inputs: &[Tensor], element: Element, shape: &[usize]) -> Tensor {
        let output = self.declare("", element, shape, None, None);
        self.nodes.push(Node { operator, inputs: inputs.to_vec(), output });
        output
    }

    pub fn shape(&self, tensor: Tensor) -> Vec<usize> {
        self.tensors[tensor.0].shape.clone()
    }

    pub fn element(&self, tensor: Tensor) -> Element {
        self.tensors[tensor.0].element
    }

    /// For each tensor, whether it is an input or leads to an output. The others are not written.
    pub(super) fn needed(&self) -> Vec<bool> {
        let mut needed = vec![false; self.tensors.len()];
        self.inputs.iter().chain(&self.outputs).for_each(|(_, tensor)| needed[tensor.0] = true);
        for node in self.nodes.iter().rev() {
            let is_needed = needed[node.output.0];
            node.inputs.iter().for_each(|input| needed[input.0] |= is_needed);
        }
        for (place, tensor) in self.tensors.iter().enumerate() {
            if let Some(Scales::Blocks(scales, _)) = tensor.scales {
                needed[scales.0] |= needed[place];
            }
        }
        needed
    }
}
