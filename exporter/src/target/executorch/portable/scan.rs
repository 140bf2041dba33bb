//! A scan, as a loop of kernel calls.

use modelcut_formats::pte::write::Element::F32;
use modelcut_formats::pte::write::Extent::UpTo;

use crate::ir::{Step, TensorType};
use crate::target::executorch::backend::extents;
use crate::target::executorch::{Backend, Lowering, Tensor};

impl<B: Backend> Lowering<'_, '_, B> {
    pub fn scan(&mut self, steps: &[Step], inputs: &[Tensor], ty: &TensorType) -> Option<Tensor> {
        // Delegates that compute the inputs must end before the loop starts.
        let slots = Vec::from_iter(inputs.iter().map(|&input| self.slot(input)));
        let ([zero, one], none) = ([0, 1].map(|value| self.method.int(value)), self.method.none());
        // The kernel that fills it also makes it as long as the steps so far.
        let (length, mut shape) = (self.int(&ty.shape[0])?, extents(&ty.shape, None));
        shape[0] = UpTo(shape[0].bound());
        let sizes = self.ints(&ty.shape)?;
        let all = self.call("aten::empty.out", &[sizes, none], F32, &shape);
        let state = self.map("aten::clone.out", inputs[0], &[none], F32);
        let [all_slot, state_slot] = [all, state].map(|tensor| self.slot(tensor));
        // A sum, because the slot keeps what the last call left in it.
        let time = self.int_sum(zero, zero);

        let first = self.calls();
        let place = self.call("aten::select_copy.int_out", &[slots[1], zero, time], F32, &self.shape(inputs[1])[1..]);
        let mut values = [&[state, place], &inputs[2..]].concat();
        for Step { op, inputs, ty, .. } in steps {
            values.push(self.tensor_op(op, &Vec::from_iter(inputs.iter().map(|&input| values[input])), ty)?);
        }
        let next = self.slot(values[inputs.len() + steps.iter().position(|step| step.is_state)?]);
        let (kept, done) = (self.slot(*values.last()?), self.method.bool(true));
        self.kernel("aten::clone.out", vec![next, none, state_slot, state_slot]);
        self.kernel("executorch_prim::et_copy_index.tensor", vec![all_slot, kept, time]);
        self.kernel("executorch_prim::add.Scalar", vec![time, one, time]);
        self.kernel("executorch_prim::ge.Scalar", vec![time, length, done]);
        self.repeat(first, done);
        // Back in its own type, whose length may be fixed.
        Some(self.call("aten::clone.out", &[all_slot, none], F32, &extents(&ty.shape, None)))
    }
}
