//! Decomposes each operation of a graph into XNNPACK nodes and a few CPU kernels.
//!
//! A value with a row for each token has the shape `[1, n, width]`; any other has `[1, width]`.

mod attention;
mod emitter;
mod kernels;
mod nodes;
mod pooling;
mod values;

use std::collections::BTreeMap;

use modelcut_artifacts::pte::tables::xnnpack::NodeKind;
use modelcut_artifacts::pte::write::Extent::{self, Fixed, UpTo};
use modelcut_artifacts::pte::write::{Element, Method, Slot};
use modelcut_manifests::Precision;

use super::store::Store;
use crate::graph::{Activation, Graph, Node, Norm, Op, Port, WeightId};
use emitter::{Emitter, Tensor};

pub fn lower(graph: &Graph, store: &mut Store) -> Method {
    let e = Emitter::new(graph.name, store);
    let mut lowering = Lowering { e, tokens: UpTo(graph.max_tokens), ends: BTreeMap::new(), shared: BTreeMap::new() };
    let mut results: Vec<Tensor> = Vec::new();
    for node in &graph.nodes {
        let inputs: Vec<Tensor> = node.inputs.iter().map(|input| results[input.0]).collect();
        results.push(lowering.node(node, &inputs));
    }
    lowering.e.finish(results[results.len() - 1])
}

struct Lowering<'a, 'b> {
    e: Emitter<'a, 'b>,
    tokens: Extent,
    /// For each tensor of positions, the position after its last.
    ends: BTreeMap<Tensor, Slot>,
    shared: BTreeMap<Shared, Tensor>,
}

/// What several operations need, and is computed once.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Shared {
    Quantized(Tensor),
    Float(Tensor),
    PaddingBias(Tensor),
    CausalBias {
        positions: Tensor,
        repeats: usize,
    },
    /// A function of the rotary angles at these positions, with the bits of their frequencies.
    Rotary(&'static str, Tensor, Vec<u32>),
}

impl Lowering<'_, '_> {
    fn node(&mut self, node: &Node, inputs: &[Tensor]) -> Tensor {
        match &node.op {
            Op::Input(port) => self.input(*port),
            Op::Positions => self.positions(inputs[0], inputs.get(1).copied()),
            Op::PositionsAfterPadding { padding } => self.positions_after_padding(inputs[0], *padding),
            Op::Embedding(table) => {
                let table = self.e.store.place(*table);
                self.e.look_up(table, inputs[0])
            }
            Op::Linear { weight, bias } => self.linear(inputs[0], *weight, bias.as_deref()),
            Op::Norm(norm) => self.norm(inputs[0], norm),
            Op::Activation(activation) => self.activation(inputs[0], *activation),
            Op::Add => self.e.add(inputs[0], inputs[1]),
            Op::Multiply => self.e.multiply(inputs[0], inputs[1]),
            Op::Scale(factors) => {
                let factors = self.e.floats(factors);
                self.e.multiply(inputs[0], factors)
            }
            Op::Rope { frequencies } => self.rope(inputs[0], inputs[1], frequencies),
            Op::Attention(attention) => self.attention(attention, [inputs[0], inputs[1], inputs[2]], inputs[3]),
            Op::Pool(pooling) => self.pool(inputs[0], inputs[1], *pooling),
            Op::LastToken => self.e.last_row(inputs[0]),
            Op::Concatenate => self.e.concatenate(inputs),
            Op::Normalize => self.normalize(inputs[0]),
        }
    }

    fn once(&mut self, key: Shared, make: impl FnOnce(&mut Self) -> Tensor) -> Tensor {
        if let Some(&tensor) = self.shared.get(&key) {
            return tensor;
        }
        let tensor = make(self);
        self.shared.insert(key, tensor);
        tensor
    }

    fn float(&mut self, integers: Tensor) -> Tensor {
        self.once(Shared::Float(integers), |this| this.e.cast(integers, Element::F32))
    }

    fn input(&mut self, port: Port) -> Tensor {
        let shape = if port == Port::Start { vec![Fixed(1)] } else { vec![Fixed(1), self.tokens] };
        let slot = self.e.method.tensor(Element::I64, &shape);
        self.e.method.input(slot);
        self.e.outside(&shape, slot)
    }

    fn positions(&mut self, tokens: Tensor, start: Option<Tensor>) -> Tensor {
        let count = self.e.size(tokens, 1);
        let (start, end) = match start.map(|start| self.e.item(start)) {
            Some(start) => (start, self.e.int_sum(start, count)),
            None => (self.e.method.int(0), count),
        };
        let positions = self.e.range(start, end, Element::I64, self.tokens);
        self.ends.insert(positions, end);
        positions
    }

    fn positions_after_padding(&mut self, tokens: Tensor, padding: u32) -> Tensor {
        let e = &mut self.e;
        let (padding, one, same_type) = (e.method.int(padding.into()), e.method.int(1), e.method.none());
        let real = e.map("aten::ne.Scalar_out", tokens, &[padding], Element::Bool);
        let real = e.cast(real, Element::I64);
        let counted = e.map("aten::cumsum.out", real, &[one, same_type], Element::I64);
        let real = e.slot(real);
        let skipping = e.map("aten::mul.out", counted, &[real], Element::I64);
        e.map("aten::add.Scalar_out", skipping, &[padding, one], Element::I64)
    }

    fn linear(&mut self, mut x: Tensor, weight: WeightId, bias: Option<&[f32]>) -> Tensor {
        let filter = self.e.store.place(weight);
        if filter.precision >= Precision::Int8 {
            // Rounded activations cannot leave the delegate that made them.
            let key = Shared::Quantized(x);
            if self.shared.get(&key).is_some_and(|&rounded| !self.e.in_open_delegate(rounded)) {
                self.shared.remove(&key);
            }
            x = self.once(key, |this| this.e.quantize(x));
        }
        self.e.fully_connected(x, filter, bias)
    }

    fn norm(&mut self, x: Tensor, norm: &Norm) -> Tensor {
        let e = &mut self.e;
        let (shape, length) = (e.shape(x), norm.gain.len());
        let mut y = if length == e.width(x) {
            x
        } else {
            e.reshape(x, &[self.tokens, Fixed(e.width(x) / length), Fixed(length)])
        };
        if norm.centred {
            let mean = e.row_sums(y, 1.0 / length as f32, None);
            y = e.binary(NodeKind::XnnSubtract, y, mean);
        }
        let squares = e.unary(NodeKind::XnnSquare, y);
        let variance = e.row_sums(squares, 1.0 / length as f32, Some(norm.epsilon));
        let scale = e.unary(NodeKind::XnnReciprocalSquareRoot, variance);
        y = e.multiply(y, scale);
        if norm.gain.iter().any(|&gain| gain != 1.0) {
            let gain = e.floats(&norm.gain);
            y = e.multiply(y, gain);
        }
        if let Some(bias) = &norm.bias {
            let bias = e.floats(bias);
            y = e.add(y, bias);
        }
        e.reshape(y, &shape)
    }

    fn activation(&mut self, x: Tensor, activation: Activation) -> Tensor {
        let e = &mut self.e;
        let gate = match activation {
            Activation::Gelu => return e.unary(NodeKind::XnnGelu, x),
            Activation::Relu => return e.with_scalar(NodeKind::XnnMaximum, x, 0.0),
            Activation::Tanh => return e.unary(NodeKind::XnnTanh, x),
            Activation::Silu => x,
            // Shipped runtimes lack the node for this; (1 + tanh(u)) / 2 is sigmoid(2u).
            Activation::GeluTanh => {
                let squares = e.unary(NodeKind::XnnSquare, x);
                let cubic =
                    e.with_scalar(NodeKind::XnnMultiply, squares, Activation::GELU_SLOPE * Activation::GELU_CUBIC);
                let slope = e.with_scalar(NodeKind::XnnAdd, cubic, Activation::GELU_SLOPE);
                e.multiply(slope, x)
            }
        };
        let gate = e.unary(NodeKind::XnnSigmoid, gate);
        e.multiply(gate, x)
    }

    fn normalize(&mut self, x: Tensor) -> Tensor {
        let squares = self.e.unary(NodeKind::XnnSquare, x);
        let sum = self.e.row_sums(squares, 1.0, None);
        let length = self.e.unary(NodeKind::XnnSquareRoot, sum);
        let length = self.e.with_scalar(NodeKind::XnnMaximum, length, 1e-12);
        self.e.binary(NodeKind::XnnDiv, x, length)
    }
}
