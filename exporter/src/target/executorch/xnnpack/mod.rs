//! Decomposes each operation of a graph into XNNPACK nodes and a few CPU kernels.
//!
//! A value has the shape `[1, rows, width]`, or `[1, width]` once it is one row for the whole input.

mod attention;
mod nodes;
mod pooling;
mod values;

use modelcut_formats::pte::tables::xnnpack::NodeKind;
use modelcut_formats::pte::write::Extent::Fixed;
use modelcut_formats::pte::write::Method;
use modelcut_manifests::Precision;

use super::emitter::Tensor;
use super::lowering::Shared;
use super::store::Store;
use crate::ir::{Activation, Graph, Node, Norm, Op, WeightId};
use values::Xnnpack;

type Emitter<'a, 'b> = super::emitter::Emitter<'a, 'b, Xnnpack>;
type Lowering<'a, 'b> = super::lowering::Lowering<'a, 'b, Xnnpack>;

pub fn lower(graph: &Graph, store: &mut Store) -> Method {
    let mut lowering = Lowering::new(Xnnpack, graph, store);
    let mut results: Vec<Tensor> = Vec::new();
    for node in &graph.nodes {
        let inputs: Vec<Tensor> = node.inputs.iter().map(|input| results[input.0]).collect();
        results.push(lowering.node(node, &inputs));
    }
    lowering.finish(results[results.len() - 1]).0
}

impl Lowering<'_, '_> {
    fn node(&mut self, node: &Node, inputs: &[Tensor]) -> Tensor {
        match &node.op {
            Op::Input(port) => self.input(*port, node),
            Op::WithSpecialTokens(frame) => self.e.with_special_tokens(inputs[0], inputs[1], frame),
            Op::Positions => self.positions(inputs[0], inputs.get(1).copied()),
            Op::PositionsAfterPadding { padding } => self.positions_after_padding(inputs[0], *padding),
            Op::Indices(indices) => self.e.indices(indices.iter().map(|&index| index.into())),
            Op::Embedding(table) => self.embedding(*table, inputs[0]),
            Op::Linear { weight, bias } => self.linear(inputs[0], *weight, bias.as_deref()),
            Op::Norm(norm) => self.norm(inputs[0], norm),
            Op::Activation(activation) => self.activation(inputs[0], *activation),
            Op::Add => self.e.add(inputs[0], inputs[1]),
            Op::AddTable(table) => {
                let table = self.table(*table);
                self.e.add(inputs[0], table)
            }
            Op::Multiply => self.e.multiply(inputs[0], inputs[1]),
            Op::Scale(factors) => {
                let factors = self.e.floats(factors);
                self.e.multiply(inputs[0], factors)
            }
            &Op::Clamp { low, high } => {
                let raised = self.e.with_scalar(NodeKind::XnnMaximum, inputs[0], low);
                self.e.with_scalar(NodeKind::XnnMinimum, raised, high)
            }
            Op::TokenShift(shift) => self.token_shift(inputs[0], inputs[1], *shift),
            Op::Rope { frequencies } => self.rope(inputs[0], inputs[1], frequencies),
            Op::Attention(attention) => self.attention(attention, [inputs[0], inputs[1], inputs[2]], &inputs[3..]),
            Op::SplitHeads { heads } => self.split_heads(inputs[0], *heads),
            Op::JoinHeads { heads } => self.join_heads(inputs[0], *heads),
            Op::Pool(pooling) => self.pool(inputs[0], inputs[1], *pooling),
            Op::LastToken => self.e.last_row(inputs[0]),
            Op::EndRow { token } => self.end_row(inputs[0], inputs[1], *token),
            Op::Concatenate if inputs.iter().all(|&part| self.e.is_outside(part)) => self.e.joined(inputs),
            Op::Concatenate => self.e.concatenate(inputs),
            Op::Columns { start } => self.e.columns(inputs[0], *start, node.width),
            Op::Append(columns) => self.append(inputs[0], columns),
            Op::Normalize => self.normalize(inputs[0]),
            Op::Gather(gather) => self.gather(inputs[0], gather, node),
            Op::Frames { hop } => self.frames(inputs[0], *hop, node),
            Op::LogScale => self.log_scale(inputs[0]),
        }
    }

    fn linear(&mut self, mut x: Tensor, weight: WeightId, bias: Option<&[f32]>) -> Tensor {
        let filter = self.e.store.place(weight);
        if filter.precision >= Precision::Int8 {
            x = self.once_in_delegate(Shared::Quantized(x), |this| this.e.quantize(x));
        }
        self.e.fully_connected(x, filter, bias)
    }

    fn norm(&mut self, x: Tensor, norm: &Norm) -> Tensor {
        let e = &mut self.e;
        let (shape, length) = (e.shape(x), norm.gain.len());
        let mut y = if length == e.width(x) {
            x
        } else {
            e.reshape(x, &[shape[shape.len() - 2], Fixed(e.width(x) / length), Fixed(length)])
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
            Activation::QuickGelu => e.with_scalar(NodeKind::XnnMultiply, x, Activation::QUICK_SLOPE),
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
