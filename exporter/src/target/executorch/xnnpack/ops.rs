//! The nodes that XNNPACK takes, and those of them that need no cache.

use modelcut_formats::pte::write::Element;
use modelcut_formats::pte::write::Extent::Fixed;
use modelcut_formats::tables::xnnpack::NodeKind;
use modelcut_manifests::Precision;

use super::values::{Kind, Lowering, Xnnpack};
use crate::ir::{Activation, DType, Norm, Op, Pooling, TensorType, Value, WeightId};
use crate::quant::{encoded_bytes, stored_columns};
use crate::target::executorch::{Declined, Delegate, Shards, Shared, Tensor};

const MOST_AXES: usize = 6;
/// While a delegate loads, its weights are in memory twice: as the file has them, and packed.
const MOST_DELEGATE_BYTES: u64 = 128 << 20;

impl Delegate for Xnnpack {
    const NAME: &str = "XNNPACK";

    fn take(this: &mut Lowering, value: Value, inputs: &mut [Shards]) -> Result<Shards, Declined> {
        let scheme = this.store.quantized.plan.schemes.get(this.graph.name);
        if let Some(result) = scheme.and_then(|scheme| this.on_bytes(scheme, value, &inputs.concat())) {
            return Ok(vec![result]);
        }
        inputs.iter_mut().flatten().for_each(|input| *input = this.in_floats(*input));
        let (node, inputs) = (&this.graph[value], inputs.concat());
        let mut types = node.inputs.iter().map(|&input| &this.graph[input].ty).chain([&node.ty]);
        let is_plain = |ty: &TensorType| ty.dtype == DType::F32 && ty.shape.len() <= MOST_AXES && !ty.can_be_empty();
        // What follows from sizes alone is mostly indices, whose next kernel would end the delegate.
        let is_worthwhile = this.backend.varying[value.0] && !node.ty.shape.is_empty();
        if matches!(node.op, Op::Tensor(_) | Op::Clamp { .. }) && !(types.all(is_plain) && is_worthwhile) {
            return Err(Declined::NoOperator);
        }
        let result = match &node.op {
            Op::Linear { weight, bias } => this.linear(inputs[0], *weight, bias.as_deref()),
            Op::Norm(norm) => this.norm(inputs[0], norm),
            Op::Activation(activation) => this.activation(inputs[0], *activation),
            Op::Sqrt => this.unary(NodeKind::XnnSquareRoot, inputs[0]),
            Op::Add => this.add(inputs[0], inputs[1]),
            Op::AddTable(table) => this.add_table(inputs[0], *table),
            Op::Multiply => this.multiply(inputs[0], inputs[1]),
            Op::Scale(factors) => this.scale(inputs[0], factors),
            &Op::Clamp { low, high } => this.clamp(inputs[0], low, high),
            Op::Conv { weight, bias, conv } => this.convolution(inputs[0], *weight, bias, conv, node),
            Op::Tensor(op) => this.tensor(op, &inputs, node).ok_or(Declined::NoOperator)?,
            Op::Rope { frequencies, head } => this.rope(inputs[0], inputs[1], frequencies, *head),
            Op::Attention(attention) => this.attention(attention, &inputs, node),
            Op::SplitHeads(heads) => this.split_heads(inputs[0], *heads, node),
            Op::JoinHeads(heads) => this.join_heads(inputs[0], *heads, node),
            Op::Pool(pooling) => this.pool(inputs[0], inputs[1], *pooling),
            Op::Concatenate if !inputs.iter().all(|&part| this.is_outside(part)) => this.concatenate(&inputs),
            Op::Normalize => this.normalize(inputs[0]),
            _ => return Err(Declined::NoOperator),
        };
        Ok(vec![result])
    }
}

impl Lowering<'_, '_> {
    fn add_table(&mut self, x: Tensor, table: WeightId) -> Tensor {
        let table = self.store.place(table);
        let shape = [1, table.rows, table.columns].map(Fixed);
        let slot = self.method.constant(Element::F32, &shape, table.data);
        let table = self.outside(&shape, slot);
        self.add(x, table)
    }

    pub(super) fn linear(&mut self, mut x: Tensor, weight: WeightId, bias: Option<&[f32]>) -> Tensor {
        let mut filter = self.store.place(weight);
        filter.columns = stored_columns(filter.columns, filter.precision);
        let (own, _) = encoded_bytes(filter.rows, filter.columns, filter.precision);
        let open = self.backend.packed.filter(|&(latest, _)| self.in_open_delegate(latest));
        let mut bytes = own + open.map_or(0, |(_, bytes)| bytes);
        if open.is_some() && bytes > MOST_DELEGATE_BYTES {
            self.close();
            bytes = own;
        }
        if filter.columns > self.width(x) {
            x = self.once_in_delegate(Shared::Padded(x, filter.columns), |this| this.padded(x, filter.columns));
        }
        if filter.precision >= Precision::Int8 {
            x = self.once_in_delegate(Shared::Quantized(x), |this| {
                this.unary_to(Kind::Quantized(1), NodeKind::XnnConvert, x)
            });
        }
        let result = self.fully_connected(x, filter, bias);
        self.backend.packed = Some((result, bytes));
        result
    }

    fn norm(&mut self, x: Tensor, norm: &Norm) -> Tensor {
        let (shape, length) = (self.shape(x), norm.gain.len());
        let mut y = if length == self.width(x) {
            x
        } else {
            self.reshape(x, &[shape[shape.len() - 2], Fixed(self.width(x) / length), Fixed(length)])
        };
        if norm.centred {
            let mean = self.row_sums(y, 1.0 / length as f32, None);
            y = self.binary(NodeKind::XnnSubtract, y, mean);
        }
        let squares = self.unary(NodeKind::XnnSquare, y);
        let variance = self.row_sums(squares, 1.0 / length as f32, Some(norm.epsilon));
        let scale = self.unary(NodeKind::XnnReciprocalSquareRoot, variance);
        y = self.multiply(y, scale);
        if norm.gain.iter().any(|&gain| gain != 1.0) {
            y = self.scale(y, &norm.gain);
        }
        if let Some(bias) = &norm.bias {
            let bias = self.floats(bias);
            y = self.add(y, bias);
        }
        self.reshape(y, &shape)
    }

    pub(super) fn activation(&mut self, x: Tensor, activation: Activation) -> Tensor {
        let gate = match activation {
            Activation::Gelu => return self.unary(NodeKind::XnnGelu, x),
            Activation::Relu => return self.with_scalar(NodeKind::XnnMaximum, x, 0.0),
            Activation::Tanh => return self.unary(NodeKind::XnnTanh, x),
            Activation::Silu => x,
            Activation::QuickGelu => self.with_scalar(NodeKind::XnnMultiply, x, Activation::QUICK_SLOPE),
            // Shipped runtimes lack the node for this; (1 + tanh(u)) / 2 is sigmoid(2u).
            Activation::GeluTanh => {
                let squares = self.unary(NodeKind::XnnSquare, x);
                let cubic =
                    self.with_scalar(NodeKind::XnnMultiply, squares, Activation::GELU_SLOPE * Activation::GELU_CUBIC);
                let slope = self.with_scalar(NodeKind::XnnAdd, cubic, Activation::GELU_SLOPE);
                self.multiply(slope, x)
            }
        };
        let gate = self.unary(NodeKind::XnnSigmoid, gate);
        self.multiply(gate, x)
    }

    fn normalize(&mut self, x: Tensor) -> Tensor {
        let squares = self.unary(NodeKind::XnnSquare, x);
        let sum = self.row_sums(squares, 1.0, None);
        let length = self.unary(NodeKind::XnnSquareRoot, sum);
        let length = self.with_scalar(NodeKind::XnnMaximum, length, 1e-12);
        self.binary(NodeKind::XnnDiv, x, length)
    }

    fn pool(&mut self, x: Tensor, tokens: Tensor, pooling: Pooling) -> Tensor {
        let pooled = match pooling {
            Pooling::First => self.slice(x, 1, 0, 1),
            Pooling::Max => self.column_maxima(x),
            Pooling::Mean | Pooling::RootMean => {
                let ones = self.ones(tokens);
                let (sum, count) = (self.matmul(ones, x, false), self.matmul(ones, ones, true));
                let divisor = if pooling == Pooling::Mean { count } else { self.unary(NodeKind::XnnSquareRoot, count) };
                self.binary(NodeKind::XnnDiv, sum, divisor)
            }
        };
        self.reshape(pooled, &[Fixed(1), Fixed(self.width(x))])
    }
}
