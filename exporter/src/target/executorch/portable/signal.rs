//! The operations that prepare images and sound. They are light, and run on the CPU for every backend.

use modelcut_formats::pte::write::Element::F32;
use modelcut_formats::pte::write::Extent::Fixed;

use crate::ir::{Gather, LogScale, Node};
use crate::target::executorch::emitter::{Backend, Tensor};
use crate::target::executorch::lowering::Lowering;

impl<B: Backend> Lowering<'_, '_, B> {
    pub fn gather(&mut self, x: Tensor, &Gather { run, ref picks }: &Gather, node: &Node) -> Tensor {
        let (shape, e) = (self.shape_of(node), &mut self.e);
        let count = e.shape(x).iter().map(|extent| extent.bound()).product::<usize>() / run;
        let mut runs = e.rearranged(x, &[Fixed(1), Fixed(count), Fixed(run)]);
        if picks.contains(&None) {
            let margins = [0, 0, 0, 1].map(|margin| e.method.int(margin));
            let arguments = [e.slot(runs), e.method.int_list(&margins), e.method.int(0)];
            runs = e.call("aten::constant_pad_nd.out", &arguments, F32, &[Fixed(1), Fixed(count + 1), Fixed(run)]);
        }
        let indices = e.indices(picks.iter().map(|pick| pick.map_or(count as i64, i64::from)));
        let picked = e.select(runs, indices);
        e.rearranged(picked, &shape)
    }

    pub fn frames(&mut self, samples: Tensor, hop: usize, node: &Node) -> Tensor {
        let (shape, window, e) = (self.shape_of(node), node.width, &mut self.e);
        let length = e.width(samples);
        let [zero, whole, before, after, size] =
            [0, length, window / 2, window / 2 - hop, window].map(|value| e.method.int(value as i64));
        let given = e.size(samples, 0);
        let silence = e.call_for_int("executorch_prim::sub.Scalar", &[whole, given]);
        let arguments = [e.slot(samples), e.method.int_list(&[zero, silence]), zero];
        let filled = e.call("aten::constant_pad_nd.out", &arguments, F32, &[Fixed(length)]);
        let filled = e.rearranged(filled, &[Fixed(1), Fixed(length)]);
        let arguments = [e.slot(filled), e.method.int_list(&[before, after])];
        let mirrored = e.call("aten::reflection_pad1d.out", &arguments, F32, &[Fixed(1), Fixed(length + window - hop)]);
        e.windows(mirrored, size, hop, &shape)
    }

    pub fn log_scale(&mut self, powers: Tensor) -> Tensor {
        let e = &mut self.e;
        let one = e.method.int(1);
        let [smallest, range, offset, factor] =
            [LogScale::SMALLEST_POWER, LogScale::RANGE, LogScale::OFFSET, LogScale::FACTOR].map(|value| {
                let constant = e.floats(&[value]);
                e.slot(constant)
            });
        let powers = e.map("aten::maximum.out", powers, &[smallest], F32);
        let levels = e.map("aten::log10.out", powers, &[], F32);
        let axes = [1, 2].map(|axis| e.method.int(axis));
        let arguments = [e.slot(levels), e.method.int_list(&axes), e.method.bool(false)];
        let loudest = e.call("aten::amax.out", &arguments, F32, &[Fixed(1)]);
        let floor = e.map("aten::sub.out", loudest, &[range, one], F32);
        let floor = e.slot(floor);
        let levels = e.map("aten::maximum.out", levels, &[floor], F32);
        let levels = e.map("aten::add.out", levels, &[offset, one], F32);
        e.map("aten::mul.out", levels, &[factor], F32)
    }
}
