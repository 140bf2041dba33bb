//! The nodes that compute on calibrated bytes, and the conversions around them.

use modelcut_formats::pte::write::Extent::Fixed;
use modelcut_formats::tables::xnnpack::NodeKind;

use super::values::{Kind, Lowering};
use crate::ir::{Activation, Conv, Op, Value, WeightId};
use crate::quant::{Kernel, Levels, Scheme, int8};
use crate::target::executorch::{Shared, Tensor};

impl Lowering<'_, '_> {
    /// `None` where only floats will do after all.
    pub(super) fn on_bytes(&mut self, scheme: &Scheme, value: Value, inputs: &[Tensor]) -> Option<Tensor> {
        let (kernel, node, levels) = (scheme.kernels[value.0]?, &self.graph[value], scheme.levels[value.0]);
        let inputs =
            Vec::from_iter(inputs.iter().zip(&node.inputs).map(|(&x, input)| self.in_bytes(x, *input, scheme)));
        let (x, kind, shape) = (inputs[0], Kind::Bytes(levels), self.shape_of(node));
        Some(match (kernel, &node.op) {
            (_, Op::Conv { weight, bias, conv }) => {
                let bias = self.integer_bias(*weight, bias, conv, [scheme.levels[node.inputs[0].0], levels]);
                self.convolution_to(kind, [x, bias], *weight, conv, &shape)
            }
            (_, &Op::Clamp { low, high }) => {
                let [least, most] = levels.steps().map(|steps| steps * levels.scale);
                if low <= least && most <= high { x } else { self.clamp(x, low.max(least), high.min(most)) }
            }
            (Kernel::Sum, _) => self.binary_to(kind, NodeKind::XnnAdd, x, inputs[1]),
            (Kernel::Product, _) => self.binary_to(kind, NodeKind::XnnMultiply, x, inputs[1]),
            (Kernel::Mean, _) => self.pixel_means(kind, x),
            // At load, XNNPACK makes one table of a chain from bytes to bytes, as long as no link has two readers.
            (_, Op::Activation(Activation::Silu)) => {
                let gate = self.unary_to(Kind::Bytes(Levels::spanning([0.0, 1.0])), NodeKind::XnnSigmoid, x);
                self.binary_to(kind, NodeKind::XnnMultiply, gate, x)
            }
            (Kernel::Table, op) => {
                let x = self.unary(NodeKind::XnnConvert, x);
                let y = if let &Op::Activation(function) = op {
                    self.activation(x, function)
                } else {
                    self.tensor(node.tensor_op()?, &[x], node)?
                };
                self.unary_to(kind, NodeKind::XnnConvert, y)
            }
            _ => self.tensor(node.tensor_op()?, &inputs, node)?,
        })
    }

    pub(super) fn in_floats(&mut self, x: Tensor) -> Tensor {
        if matches!(self.kind(x), Kind::Bytes(_)) {
            self.once(Shared::Float(x), |this| this.unary(NodeKind::XnnConvert, x))
        } else {
            x
        }
    }

    fn in_bytes(&mut self, x: Tensor, value: Value, scheme: &Scheme) -> Tensor {
        let convert = |this: &mut Self| this.unary_to(Kind::Bytes(scheme.levels[value.0]), NodeKind::XnnConvert, x);
        if matches!(self.kind(x), Kind::Bytes(_)) { x } else { self.once(Shared::Bytes(value), convert) }
    }

    /// In steps of the input's scale times each filter's.
    fn integer_bias(&mut self, weight: WeightId, bias: &[f32], conv: &Conv, [input, output]: [Levels; 2]) -> Tensor {
        let scales =
            Vec::from_iter(int8::scales(&self.store.quantized.rounded[&weight]).iter().map(|it| it * input.scale));
        let steps = Vec::from_iter(bias.iter().zip(&scales).map(|(bias, scale)| (bias / scale).round() as i32));
        let kind = Kind::IntegerBias {
            data: self.marked_bias(bytemuck::cast_slice(&steps), (conv, input, output, &scales)),
            scales: self.store.floats(&scales),
        };
        self.held(kind, &[Fixed(bias.len())])
    }
}
