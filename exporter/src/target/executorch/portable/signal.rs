//! The operations that prepare images and sound. They are light, and run on the CPU for every backend.

use modelcut_formats::pte::write::Element::F32;
use modelcut_formats::pte::write::Extent::Fixed;

use crate::ir::{Gather, LogScale};
use crate::target::executorch::{Backend, Lowering, Tensor};

impl<B: Backend> Lowering<'_, '_, B> {
    pub fn gather(&mut self, x: Tensor, &Gather { run, ref picks, ref shape }: &Gather) -> Tensor {
        let count = self.shape(x).iter().map(|extent| extent.bound()).product::<usize>() / run;
        let mut runs = self.rearranged(x, &[Fixed(1), Fixed(count), Fixed(run)]);
        if picks.contains(&None) {
            let margins = [0, 0, 0, 1].map(|margin| self.method.int(margin));
            let arguments = [self.slot(runs), self.method.int_list(&margins), self.method.int(0)];
            runs = self.call("aten::constant_pad_nd.out", &arguments, F32, &[Fixed(1), Fixed(count + 1), Fixed(run)]);
        }
        let indices = self.indices(picks.iter().map(|pick| pick.map_or(count as i64, i64::from)));
        let picked = self.select(runs, indices);
        self.rearranged(picked, &Vec::from_iter(shape.iter().copied().map(Fixed)))
    }

    pub fn frames(&mut self, samples: Tensor, hop: usize, window: usize) -> Tensor {
        let length = self.width(samples);
        let [zero, whole, before, after, size] =
            [0, length, window / 2, window / 2 - hop, window].map(|value| self.method.int(value as i64));
        let given = self.size(samples, 0);
        let silence = self.call_for_int("executorch_prim::sub.Scalar", &[whole, given]);
        let arguments = [self.slot(samples), self.method.int_list(&[zero, silence]), zero];
        let filled = self.call("aten::constant_pad_nd.out", &arguments, F32, &[Fixed(length)]);
        let filled = self.rearranged(filled, &[Fixed(1), Fixed(length)]);
        let arguments = [self.slot(filled), self.method.int_list(&[before, after])];
        let mirrored =
            self.call("aten::reflection_pad1d.out", &arguments, F32, &[Fixed(1), Fixed(length + window - hop)]);
        self.windows(mirrored, size, hop, &[1, length / hop, window].map(Fixed))
    }

    pub fn log_scale(&mut self, powers: Tensor) -> Tensor {
        let one = self.method.int(1);
        let [smallest, range, offset, factor] =
            [LogScale::SMALLEST_POWER, LogScale::RANGE, LogScale::OFFSET, LogScale::FACTOR].map(|value| {
                let constant = self.floats(&[value]);
                self.slot(constant)
            });
        let powers = self.map("aten::maximum.out", powers, &[smallest], F32);
        let levels = self.map("aten::log10.out", powers, &[], F32);
        let axes = [1, 2].map(|axis| self.method.int(axis));
        let arguments = [self.slot(levels), self.method.int_list(&axes), self.method.bool(false)];
        let loudest = self.call("aten::amax.out", &arguments, F32, &[Fixed(1)]);
        let floor = self.map("aten::sub.out", loudest, &[range, one], F32);
        let floor = self.slot(floor);
        let levels = self.map("aten::maximum.out", levels, &[floor], F32);
        let levels = self.map("aten::add.out", levels, &[offset, one], F32);
        self.map("aten::mul.out", levels, &[factor], F32)
    }
}
