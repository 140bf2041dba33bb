//! Convolutions, pools and resizing, on images.

use half::f16;
use modelcut_formats::pte::gpu::{Dtype, Value as Plain};
use modelcut_formats::pte::write::Extent::{self, Fixed};
use modelcut_manifests::Precision;

use super::calls::{NULL, arguments};
use super::delegate::{Argument, Lowering};
use super::filter::{is_depthwise, is_tiled, places};
use super::kind::Kind;
use super::transposed::Transposed;
use crate::ir::{Conv, Coordinates, Pool, Resize, WeightId, Window};
use crate::target::executorch::Tensor;

pub const UNBOUNDED: [f32; 2] = [f32::MIN, f32::MAX];

impl Lowering<'_, '_> {
    /// It keeps its result within `bounds`.
    pub(super) fn convolution(
        &mut self,
        x: Tensor,
        (weight, bias, conv): (WeightId, &[f32], &Conv),
        bounds: [f32; 2],
        shape: &[Extent],
    ) -> Tensor {
        let given = self.shape(x);
        // Depthwise shaders take their margins from beyond the texture's edge, where a smaller image leaves stale
        // pixels. The one for any size also loses its place in the filter there.
        let misreads_margins = is_depthwise(conv, given[1].bound(), bias.len())
            && !(is_tiled(conv) && given.iter().all(|extent| matches!(extent, Fixed(_))));
        let is_padded = misreads_margins || is_uneven(conv.windows);
        let margins = conv.windows.map(|it| if is_padded { it.padding } else { [0; 2] });
        let (x, cuts) =
            if conv.transposed.is_some() { (x, margins) } else { (self.pad(x, &margins, 0.0), [[0; 2]; 2]) };

        let is_half = self.store.quantized.plan.of(weight) == Precision::Fp16;
        let filter = self.filter(weight, conv, if is_half { Dtype::F16 } else { Dtype::F32 });
        let own_bias = if is_half { self.halves(bias) } else { Some(self.constant(bias)) };
        let [low, high] = if own_bias.is_some() { bounds } else { UNBOUNDED };
        let [_, stride, padding, dilation] = lists(conv.windows, is_padded);
        let (is_transposed, groups) = (conv.transposed.is_some(), conv.groups as i64);
        let extra = conv.transposed.unwrap_or_default().map(|it| it as i64).to_vec();
        let arguments =
            arguments![x, filter, own_bias, stride, padding, dilation, is_transposed, extra, groups, low, high];
        let mut y = self.like(x, "et_vk.conv_with_clamp.default", arguments, &widened(shape, &cuts));

        for (axis, [before, after]) in (2..).zip(cuts).filter(|(_, cut)| *cut != [0; 2]) {
            let mut kept = self.shape(y);
            kept[axis] = shape[axis];
            let end = if after == 0 { NULL } else { Argument::from(-(after as i64)) };
            y = self.like(y, "aten.slice_copy.Tensor", arguments![y, axis as i64, before as i64, end, 1], &kept);
        }
        if own_bias.is_none() {
            let blob = self.store.floats(bias);
            let bias = self.stored_constant(blob, &[bias.len(), 1, 1].map(Fixed));
            let sum = self.add(y, bias);
            y = self.clamp(sum, bounds[0], Some(bounds[1]));
        }
        y
    }

    fn filter(&mut self, id: WeightId, conv: &Conv, dtype: Dtype) -> Tensor {
        let (weight, [height, width]) = (&self.store.quantized.model.weights[id], conv.windows.map(|it| it.size));
        let (outputs, inputs) = (weight.rows, weight.columns / places(conv));
        let (blob, shape) = if conv.transposed.is_some() {
            let place = || Transposed::place(id, places(conv), self.store);
            (*self.backend.transposed.entry(id).or_insert_with(place), [inputs, outputs, height, width])
        } else {
            (self.store.place(id).data, [outputs, inputs, height, width])
        };
        self.held(Kind::Constant(blob, dtype), &shape.map(Fixed))
    }

    /// The backend reads a bias in its filter's type. `None` if that cannot hold it.
    fn halves(&mut self, values: &[f32]) -> Option<Tensor> {
        let half = |&value: &f32| Some(f16::from_f32(value)).filter(|it| it.is_finite()).map(f16::to_le_bytes);
        let blob = self.store.program.literal(values.iter().map(half).collect::<Option<Vec<_>>>()?.as_flattened());
        Some(self.held(Kind::Constant(blob, Dtype::F16), &[Fixed(values.len())]))
    }

    pub(super) fn pooling(&mut self, x: Tensor, Pool { is_mean, windows, .. }: Pool, shape: &[Extent]) -> Tensor {
        let x = if is_uneven(windows) { self.pad(x, &windows.map(|it| it.padding), f32::MIN) } else { x };
        let [size, stride, padding, dilation] = lists(windows, is_uneven(windows));
        if is_mean {
            self.like(x, "aten.avg_pool2d.default", arguments![x, size, stride, padding, false, false, NULL], shape)
        } else {
            self.like(x, "aten.max_pool2d.default", arguments![x, size, stride, padding, dilation, false], shape)
        }
    }

    pub(super) fn resize(&mut self, x: Tensor, resize: Resize, shape: &[Extent]) -> Tensor {
        match resize {
            Resize::Repeat(times) => {
                let scales = Argument::Plain(Plain::Doubles(times.map(|it| it as f64).to_vec()));
                self.like(x, "aten.upsample_nearest2d.vec", arguments![x, NULL, scales], shape)
            }
            Resize::Bilinear(size, coordinates) => {
                let (size, aligns) = (size.map(|it| it as i64).to_vec(), coordinates == Coordinates::AlignCorners);
                self.like(x, "aten.upsample_bilinear2d.vec", arguments![x, size, aligns, NULL], shape)
            }
        }
    }

    /// With so many of `fill` before and after, along the last axes.
    pub(super) fn pad(&mut self, x: Tensor, margins: &[[usize; 2]], fill: f32) -> Tensor {
        let list = Vec::from_iter(margins.iter().rev().flatten().map(|&margin| margin as i64));
        if list.iter().all(|&margin| margin == 0) {
            return x;
        }
        self.like(x, "aten.constant_pad_nd.default", arguments![x, list, fill], &widened(&self.shape(x), margins))
    }
}

/// The backend takes one margin for both ends.
fn is_uneven(windows: [Window; 2]) -> bool {
    windows.iter().any(|it| it.padding[0] != it.padding[1])
}

/// The size, stride, padding and dilation, each down and across.
fn lists(windows: [Window; 2], is_padded: bool) -> [Vec<i64>; 4] {
    let fields = windows.map(|it| [it.size, it.stride, if is_padded { 0 } else { it.padding[0] }, it.dilation]);
    std::array::from_fn(|field| fields.iter().map(|it| it[field] as i64).collect())
}

fn widened(shape: &[Extent], margins: &[[usize; 2]]) -> Vec<Extent> {
    let mut shape = shape.to_vec();
    for (extent, [before, after]) in shape.iter_mut().rev().zip(margins.iter().rev()) {
        let (Fixed(size) | Extent::UpTo(size)) = extent;
        *size += before + after;
    }
    shape
}
