//! The tensor operations that the backend has operators for. `layouts` has said which forms of them it takes.

use modelcut_formats::pte::write::Extent::Fixed;
use modelcut_formats::pte::write::{Element, Slot};

use super::calls::{NULL, PendingCall, arguments};
use super::delegate::{Argument, Lowering};
use super::kind::Kind;
use crate::ir::{Binary, Dim, Node, Reduction, TensorOp, Unary};
use crate::target::executorch::{Shared, Tensor};

impl Lowering<'_, '_> {
    pub(super) fn tensor(&mut self, op: &TensorOp, inputs: &[Tensor], kind: Kind, node: &Node) -> Option<Tensor> {
        let (x, shape) = (inputs[0], self.shape_of(node));
        let unknowns = shape.iter().filter(|extent| !matches!(extent, Fixed(_))).count();
        let (operator, arguments) = match *op {
            TensorOp::Unary(Unary::LeakyRelu(slope)) => ("aten.leaky_relu.default", arguments![x, slope]),
            TensorOp::Unary(op) => (unary_operator(op)?, arguments![x]),
            TensorOp::Binary(Binary::Add) => ("aten.add.Tensor", arguments![x, inputs[1], 1.0]),
            TensorOp::Binary(Binary::Sub) => ("aten.sub.Tensor", arguments![x, inputs[1], 1.0]),
            TensorOp::Binary(Binary::Mul) => ("aten.mul.Tensor", arguments![x, inputs[1]]),
            TensorOp::Binary(Binary::Div) => ("aten.div.Tensor", arguments![x, inputs[1]]),
            TensorOp::Binary(Binary::Min) => ("aten.minimum.default", arguments![x, inputs[1]]),
            TensorOp::Binary(Binary::Pow) => {
                ("aten.pow.Tensor_Scalar", arguments![x, self.graph[node.inputs[1]].scalar()? as f32])
            }
            TensorOp::Reduce(reduction, ref axes) => match reduction {
                Reduction::Sum => return Some(self.reduce("aten.sum.dim_IntList", x, axes[0])),
                Reduction::Mean => return Some(self.reduce("aten.mean.dim", x, axes[0])),
                Reduction::Max => ("aten.amax.default", arguments![x, vec![axes[0] as i64], true]),
                Reduction::Min => ("aten.amin.default", arguments![x, vec![axes[0] as i64], true]),
                _ => return None,
            },
            TensorOp::Softmax(_) => ("aten._softmax.default", arguments![x, -1, false]),
            TensorOp::LogSoftmax(_) => ("aten._log_softmax.default", arguments![x, -1, false]),
            TensorOp::MatMul { transposed } => {
                let right = if transposed { self.permute(inputs[1], [0, 2, 1]) } else { inputs[1] };
                return Some(self.matmul(x, right));
            }

            TensorOp::Reshape(_) if unknowns <= 1 => return Some(self.reshape_as(kind, x, &shape)),
            TensorOp::Reshape(ref dims) => ("aten.view_copy.default", arguments![x, self.passed_sizes(dims)?]),
            TensorOp::Transpose(ref order) => {
                ("aten.permute_copy.default", arguments![x, Vec::from_iter(order.iter().map(|&axis| axis as i64))])
            }
            TensorOp::Expand(ref dims) => ("aten.expand_copy.default", arguments![x, self.passed_sizes(dims)?, false]),
            TensorOp::Slice { axis, ref start, ref length, step } => {
                // The backend wraps an end that lies beyond the axis.
                let end = start.clone() + (length.clone() - 1.into()) * &step.into() + 1.into();
                let [start, end] = [start, &end].map(|dim| match dim.as_signed() {
                    Some(fixed) => Some(Argument::from(fixed)),
                    None => self.passed_size(dim).map(Argument::from),
                });
                ("aten.slice_copy.Tensor", arguments![x, axis as i64, start?, end?, step as i64])
            }
            TensorOp::Concat(axis) => return Some(self.joined_along(axis, inputs)),
            TensorOp::Pad(ref margins, fill) => {
                let margins = Vec::from_iter(margins.iter().map(|margin| margin.each_ref().map(Dim::bound)));
                return Some(self.pad(x, &margins, fill));
            }
            TensorOp::Pool(pool) => return Some(self.pooling(x, pool, &shape)),
            TensorOp::Resize { resize, .. } => return Some(self.resize(x, resize, &shape)),
            _ => return None,
        };
        let y = self.make(PendingCall::new(operator, arguments, kind, &shape));
        Some(if matches!(op, TensorOp::Unary(Unary::Sqrt | Unary::Exp)) { self.cleaned(y) } else { y })
    }

    pub(super) fn joined_along(&mut self, axis: usize, parts: &[Tensor]) -> Tensor {
        let whole = self.concatenate(parts, axis);
        self.cleaned(whole)
    }

    /// With zeros in the spare places of its last texels. Products take those in with a weight of 0,
    /// so a NaN or an infinity there would spread.
    fn cleaned(&mut self, x: Tensor) -> Tensor {
        let (kind, shape) = (self.kind(x), self.shape(x));
        match shape.iter().rev().nth(kind.packed()) {
            _ if kind == Kind::Large => x,
            Some(Fixed(length)) if length.is_multiple_of(4) => x,
            _ => self.like(x, "aten.view_copy.default", arguments![x, NULL], &shape),
        }
    }

    fn passed_sizes(&mut self, dims: &[Dim]) -> Option<Argument> {
        match dims.iter().map(Dim::as_signed).collect::<Option<Vec<_>>>() {
            Some(fixed) => Some(fixed.into()),
            None => dims.iter().map(|dim| self.passed_size(dim)).collect::<Option<_>>().map(Argument::Tensors),
        }
    }

    /// A size that the method works out and hands to the delegate.
    fn passed_size(&mut self, dim: &Dim) -> Option<Tensor> {
        let size = self.int(dim)?;
        Some(self.once(Shared::Size(dim.clone()), |this| this.passed(size)))
    }

    pub(super) fn passed(&mut self, integer: Slot) -> Tensor {
        let one = self.method.int(1);
        let arguments = [self.method.int_list(&[one]), integer];
        let tensor = self.call("aten::full.out", &arguments, Element::I64, &[Fixed(1)]);
        self.taken_as(Kind::Position, tensor)
    }
}

fn unary_operator(op: Unary) -> Option<&'static str> {
    Some(match op {
        Unary::Abs => "aten.abs.default",
        Unary::Neg => "aten.neg.default",
        Unary::Sqrt => "aten.sqrt.default",
        Unary::Exp => "aten.exp.default",
        Unary::Sigmoid => "aten.sigmoid.default",
        Unary::Tanh => "aten.tanh.default",
        Unary::Hardswish => "aten.hardswish.default",
        _ => return None,
    })
}
