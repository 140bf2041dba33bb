//! The tensor operations, each as a CPU kernel or a few.

use modelcut_formats::pte::write::Extent::Fixed;
use modelcut_formats::pte::write::{Element, Slot};

use crate::ir::{Array, Binary, Constant, DType, Data, Dim, Reduction, TensorOp, TensorType, Unary};
use crate::target::executorch::backend::{element, extents};
use crate::target::executorch::{Backend, Lowering, Tensor};

impl<B: Backend> Lowering<'_, '_, B> {
    /// `None` for pools and resizing, which a target decomposes if its delegate lacks them.
    pub fn tensor_op(&mut self, op: &TensorOp, inputs: &[Tensor], ty: &TensorType) -> Option<Tensor> {
        let slots = Vec::from_iter(inputs.iter().map(|&input| self.slot(input)));
        let after = |rest: &[Slot]| [&slots, rest].concat();
        let (name, arguments) = match *op {
            TensorOp::Constant(ref constant) => return self.known(constant, ty),
            TensorOp::Range(ref length) => ("aten::arange.out", vec![self.int(length)?]),
            TensorOp::Random { is_normal, ref shape } => {
                (if is_normal { "aten::randn.out" } else { "aten::rand.out" }, vec![self.ints(shape)?])
            }
            TensorOp::Count(_) => ("aten::arange.out", vec![self.item(inputs[0])]),
            TensorOp::NonZero(_) => ("aten::nonzero.out", slots),
            TensorOp::Cast(dtype) => return Some(self.cast(inputs[0], element(dtype))),
            TensorOp::Unary(Unary::Hardswish) => return Some(self.hardswish(inputs[0])),
            TensorOp::Unary(Unary::LeakyRelu(slope)) => {
                ("aten::leaky_relu.out", after(&[self.method.double(slope.into())]))
            }
            TensorOp::Unary(Unary::Elu(alpha)) => {
                ("aten::elu.out", after(&[alpha, 1.0, 1.0].map(|it| self.method.double(it.into()))))
            }
            TensorOp::Unary(op) => (unary_kernel(op)?, slots),
            TensorOp::Binary(Binary::Div) if ty.dtype == DType::I64 => {
                ("aten::div.out_mode", after(&[self.method.string("trunc".to_owned())]))
            }
            // For integers, the kernel gives the dividend's sign.
            TensorOp::Binary(Binary::Mod) if ty.dtype == DType::I64 => {
                let mut steps = [Binary::Fmod, Binary::Add, Binary::Fmod].into_iter();
                return steps.try_fold(inputs[0], |x, op| self.tensor_op(&TensorOp::Binary(op), &[x, inputs[1]], ty));
            }
            TensorOp::Binary(op @ (Binary::Add | Binary::Sub)) => (binary_kernel(op), after(&[self.number(1)])),
            TensorOp::Binary(op) => (binary_kernel(op), slots),
            TensorOp::Where => ("aten::where.self_out", slots),

            TensorOp::Reduce(kind, ref axes) => {
                let (list, first, keep, none) =
                    (self.numbers(axes), self.number(axes[0]), self.method.bool(true), self.method.none());
                match kind {
                    Reduction::Sum => ("aten::sum.IntList_out", after(&[list, keep, none])),
                    Reduction::Mean => ("aten::mean.out", after(&[list, keep, none])),
                    Reduction::Max => ("aten::amax.out", after(&[list, keep])),
                    Reduction::Min => ("aten::amin.out", after(&[list, keep])),
                    Reduction::Product => ("aten::prod.int_out", after(&[first, keep, none])),
                    Reduction::ArgMax => ("aten::argmax.out", after(&[first, keep])),
                    Reduction::ArgMin => ("aten::argmin.out", after(&[first, keep])),
                }
            }
            TensorOp::Softmax(axis) => ("aten::_softmax.out", after(&[self.number(axis), self.method.bool(false)])),
            TensorOp::LogSoftmax(axis) => {
                ("aten::_log_softmax.out", after(&[self.number(axis), self.method.bool(false)]))
            }
            TensorOp::CumSum(axis) => ("aten::cumsum.out", after(&[self.number(axis), self.method.none()])),
            TensorOp::TopK { axis, ref count, largest } => {
                let shape = extents(&ty.shape, None);
                let results = [self.method.element_of(slots[0]), Element::I64].map(|it| self.method.tensor(it, &shape));
                let settings = [self.int(count)?, self.number(axis), self.method.bool(largest), self.method.bool(true)];
                let returned = self.method.tensor_list(&results);
                self.kernel("aten::topk.values", [after(&settings), results.to_vec(), vec![returned]].concat());
                return Some(self.outside(&shape, results[1]));
            }
            TensorOp::MatMul { transposed } => return self.product([inputs[0], inputs[1]], transposed, ty),

            TensorOp::Reshape(ref shape) => ("aten::view_copy.out", after(&[self.ints(shape)?])),
            TensorOp::Transpose(ref order) => ("aten::permute_copy.out", after(&[self.numbers(order)])),
            TensorOp::Expand(ref shape) => {
                ("aten::expand_copy.out", after(&[self.ints(shape)?, self.method.bool(false)]))
            }
            TensorOp::Slice { axis, ref start, ref length, step } => {
                let end = start.clone() + length.clone() * &step.into();
                (
                    "aten::slice_copy.Tensor_out",
                    after(&[self.number(axis), self.int(start)?, self.int(&end)?, self.number(step)]),
                )
            }
            TensorOp::Flip(axis) => ("aten::flip.out", after(&[self.numbers(&[axis])])),
            TensorOp::Concat(axis) => ("aten::cat.out", vec![self.method.tensor_list(&slots), self.number(axis)]),
            TensorOp::Pad(ref margins, fill) => {
                let fill =
                    if ty.dtype == DType::F32 { self.method.double(fill.into()) } else { self.method.int(fill as i64) };
                ("aten::constant_pad_nd.out", after(&[self.ints(margins.iter().rev().flatten())?, fill]))
            }
            TensorOp::Select(axis) => ("aten::index_select.out", vec![slots[0], self.number(axis), slots[1]]),
            TensorOp::Gather(axis) => {
                ("aten::gather.out", vec![slots[0], self.number(axis), slots[1], self.method.bool(false)])
            }
            TensorOp::Scatter { axis, adds } => {
                let name = if adds { "aten::scatter_add.out" } else { "aten::scatter.src_out" };
                (name, vec![slots[0], self.number(axis), slots[1], slots[2]])
            }

            TensorOp::Conv(conv) if conv.windows.iter().all(|window| window.padding == [0; 2]) => {
                let lists = [
                    conv.windows.map(|it| it.stride),
                    [0; 2],
                    conv.windows.map(|it| it.dilation),
                    conv.transposed.unwrap_or_default(),
                ];
                let [stride, padding, dilation, extra] = lists.map(|list| self.numbers(&list));
                let (no_bias, is_transposed) = (self.method.none(), self.method.bool(conv.transposed.is_some()));
                (
                    "aten::convolution.out",
                    after(&[no_bias, stride, padding, dilation, is_transposed, extra, self.number(conv.groups)]),
                )
            }
            TensorOp::Conv(_) | TensorOp::Pool(_) | TensorOp::Resize { .. } | TensorOp::Scan(_) => return None,
        };
        Some(self.call(name, &arguments, element(ty.dtype), &extents(&ty.shape, None)))
    }

    fn number(&mut self, number: usize) -> Slot {
        self.method.int(number as i64)
    }

    fn numbers(&mut self, numbers: &[usize]) -> Slot {
        let items = Vec::from_iter(numbers.iter().map(|&number| self.number(number)));
        self.method.int_list(&items)
    }

    fn known(&mut self, constant: &Constant, ty: &TensorType) -> Option<Tensor> {
        let shape = extents(&ty.shape, None);
        let bytes = match constant {
            _ if ty.elements() == 0 => {
                let arguments = [self.ints(&ty.shape)?, self.method.none()];
                return Some(self.call("aten::empty.out", &arguments, element(ty.dtype), &shape));
            }
            Constant::Data(_, Data::Floats(floats)) => return Some(self.floats_shaped(&floats.values, &shape)),
            Constant::Data(_, Data::Ints(ints)) => {
                let width = element(ty.dtype).size() as usize;
                Vec::from_iter(ints.values.iter().flat_map(|int| int.to_le_bytes().into_iter().take(width)))
            }
            Constant::Sizes(sizes) => return self.sizes_as_tensor(sizes, ty),
            Constant::Stored(_) => return None,
        };
        let blob = self.store.program.literal(&bytes);
        let slot = self.method.constant(element(ty.dtype), &shape, blob);
        Some(self.outside(&shape, slot))
    }

    fn sizes_as_tensor(&mut self, sizes: &Array<Dim>, ty: &TensorType) -> Option<Tensor> {
        let each = |size: &Dim| {
            let arguments = [self.numbers(&[1]), self.int(size)?];
            Some(self.call("aten::full.out", &arguments, Element::I64, &[Fixed(1)]))
        };
        let parts: Vec<Tensor> = sizes.values.iter().map(each).collect::<Option<_>>()?;
        let list = self.joined_as(Element::I64, &parts);
        self.tensor_op(&TensorOp::Reshape(ty.shape.clone()), &[list], ty)
    }

    fn hardswish(&mut self, x: Tensor) -> Tensor {
        let [zero, half, one, sixth] = [0.0, 0.5, 1.0, 1.0 / 6.0].map(|it| self.method.double(it));
        let gate = self.map("aten::mul.Scalar_out", x, &[sixth], Element::F32);
        let gate = self.map("aten::add.Scalar_out", gate, &[half, one], Element::F32);
        let gate = self.map("aten::clamp.out", gate, &[zero, one], Element::F32);
        self.combined("aten::mul.out", x, gate, Element::F32)
    }

    /// The kernels take matrices, or equally long lists of them.
    fn product(&mut self, factors: [Tensor; 2], transposed: bool, ty: &TensorType) -> Option<Tensor> {
        let (batches, matrix) = ty.shape.split_last_chunk::<2>()?;
        let list = Vec::from_iter((!batches.is_empty()).then(|| batches.iter().product::<Dim>()));
        let mut slots = Vec::new();
        for (index, x) in factors.into_iter().enumerate() {
            let (mut slot, mut own) = (self.slot(x), self.shape(x).split_off(batches.len()));
            let mut call = |this: &mut Self, name, rest: &[Slot], outer: &[Dim], own: &[_]| {
                let result =
                    this.call(name, &[&[slot], rest].concat(), Element::F32, &[&extents(outer, None), own].concat());
                slot = this.slot(result);
            };
            if !batches.is_empty() {
                let sizes = [0, 1].map(|axis| self.size(x, (batches.len() + axis) as i64));
                let [all, flat] = [batches, &list].map(|outer| {
                    let outer: Option<Vec<Slot>> = outer.iter().map(|dim| self.int(dim)).collect();
                    Some(self.method.int_list(&[&outer?, &sizes[..]].concat()))
                });
                let is_implicit = self.method.bool(false);
                call(self, "aten::expand_copy.out", &[all?, is_implicit], batches, &own);
                call(self, "aten::view_copy.out", &[flat?], &list, &own);
            }
            if index == 1 && transposed {
                own.reverse();
                let axes = [list.len(), list.len() + 1].map(|axis| self.number(axis));
                call(self, "aten::transpose_copy.int_out", &axes, &list, &own);
            }
            slots.push(slot);
        }
        let shape = extents(&[&list, &matrix[..]].concat(), None);
        let result =
            self.call(if batches.is_empty() { "aten::mm.out" } else { "aten::bmm.out" }, &slots, Element::F32, &shape);
        if batches.len() < 2 {
            Some(result)
        } else {
            self.tensor_op(&TensorOp::Reshape(ty.shape.clone()), &[result], ty)
        }
    }
}

fn unary_kernel(op: Unary) -> Option<&'static str> {
    Some(match op {
        Unary::Abs => "aten::abs.out",
        Unary::Neg => "aten::neg.out",
        Unary::Sign => "aten::sign.out",
        Unary::Not => "aten::logical_not.out",
        Unary::Sqrt => "aten::sqrt.out",
        Unary::Exp => "aten::exp.out",
        Unary::Log => "aten::log.out",
        Unary::Erf => "aten::erf.out",
        Unary::Sigmoid => "aten::sigmoid.out",
        Unary::Floor => "aten::floor.out",
        Unary::Ceil => "aten::ceil.out",
        Unary::Round => "aten::round.out",
        Unary::Sin => "aten::sin.out",
        Unary::Cos => "aten::cos.out",
        Unary::Tan => "aten::tan.out",
        Unary::Asin => "aten::asin.out",
        Unary::Acos => "aten::acos.out",
        Unary::Atan => "aten::atan.out",
        Unary::Sinh => "aten::sinh.out",
        Unary::Cosh => "aten::cosh.out",
        Unary::Tanh => "aten::tanh.out",
        Unary::Asinh => "aten::asinh.out",
        Unary::Acosh => "aten::acosh.out",
        Unary::Atanh => "aten::atanh.out",
        Unary::IsNan => "aten::isnan.out",
        Unary::Hardswish | Unary::LeakyRelu(_) | Unary::Elu(_) => return None,
    })
}

fn binary_kernel(op: Binary) -> &'static str {
    match op {
        Binary::Add => "aten::add.out",
        Binary::Sub => "aten::sub.out",
        Binary::Mul => "aten::mul.out",
        Binary::Div => "aten::div.out",
        Binary::Pow => "aten::pow.Tensor_Tensor_out",
        Binary::Min => "aten::minimum.out",
        Binary::Max => "aten::maximum.out",
        Binary::Mod => "aten::remainder.Tensor_out",
        Binary::Fmod => "aten::fmod.Tensor_out",
        Binary::Equal => "aten::eq.Tensor_out",
        Binary::Less => "aten::lt.Tensor_out",
        Binary::LessEqual => "aten::le.Tensor_out",
        Binary::And => "aten::bitwise_and.Tensor_out",
        Binary::Or => "aten::bitwise_or.Tensor_out",
        Binary::Xor => "aten::bitwise_xor.Tensor_out",
    }
}
