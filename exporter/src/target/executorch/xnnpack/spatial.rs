//! XNNPACK's nodes on images, whose channels are last.

use std::fmt::Debug;

use modelcut_formats::pte::write::Blob;
use modelcut_formats::pte::write::Extent::{self, Fixed};
use modelcut_formats::tables::xnnpack::{self as table, NodeKind};
use modelcut_manifests::{Digest, Precision};

use super::values::{Kind, Lowering};
use crate::ir::{Conv, Coordinates, Node, Pool, WeightId, Window};
use crate::target::executorch::{Placed, Tensor};

const KEEP_DIMS_FLAG: u32 = 0x40;
const ASYMMETRIC_FLAG: u32 = 4;
const ALIGN_CORNERS_FLAG: u32 = 8;

impl Lowering<'_, '_> {
    /// On floats. One in int8 rounds them as it runs: each pixel by itself if it is pointwise, and otherwise each image.
    pub(super) fn convolution(
        &mut self,
        mut x: Tensor,
        weight: WeightId,
        bias: &[f32],
        conv: &Conv,
        node: &Node,
    ) -> Tensor {
        let precision = self.store.quantized.plan.of(weight);
        if precision != Precision::Fp32 && conv.is_pointwise() {
            return self.linear(x, weight, Some(bias));
        } else if precision == Precision::Int8 {
            x = self.unary_to(Kind::Quantized(3), NodeKind::XnnConvert, x);
        }
        // The XNNPACK of react-native-executorch 0.9 reads an fp16 filter's bias as fp16 too, whatever its type.
        let added = (precision == Precision::Fp16 && bias.iter().any(|&it| it != 0.0)).then(|| self.floats(bias));
        let bias = if added.is_some() { vec![0.0; bias.len()] } else { bias.to_vec() };
        let (data, scales) =
            (self.marked_bias(bytemuck::cast_slice(&bias), (&node.name, conv)), self.store.floats(&[]));
        let placed = Placed { rows: 1, columns: bias.len(), precision: Precision::Fp32, data, scales };
        let bias = self.held(Kind::Packed(placed), &[Fixed(bias.len())]);
        let y = self.convolution_to(Kind::Float, [x, bias], weight, conv, &self.shape_of(node));
        added.map_or(y, |bias| self.add(y, bias))
    }

    /// Apps keep packed filters by the keys of the filter and its bias alone, though the window and the scales go into
    /// them too. So a digest of that `rest` follows the bias, where only its key sees it.
    pub(super) fn marked_bias(&mut self, bias: &[u8], rest: impl Debug) -> Blob {
        self.store.program.literal(&[bias, Digest::of(format!("{rest:?}")).to_string().as_bytes()].concat())
    }

    /// XNNPACK tells a depthwise one by its groups.
    pub(super) fn convolution_to(
        &mut self,
        kind: Kind,
        [x, bias]: [Tensor; 2],
        weight: WeightId,
        conv: &Conv,
        shape: &[Extent],
    ) -> Tensor {
        let placed = self.store.place(weight);
        let ([top, right, bottom, left], [size, stride, dilation]) = fields(conv.windows);
        let (inputs, extra) = (self.width(x) / conv.groups, conv.transposed.unwrap_or_default());
        let filter = self
            .held(Kind::Packed(placed), &[placed.rows, conv.windows[0].size, conv.windows[1].size, inputs].map(Fixed));
        self.node(&[x, filter, bias], kind, shape, |output_id| {
            let table = Box::new(table::Conv {
                padding_top: top,
                padding_right: right,
                padding_bottom: bottom,
                padding_left: left,
                kernel_height: size[0],
                kernel_width: size[1],
                subsampling_height: stride[0],
                subsampling_width: stride[1],
                dilation_height: dilation[0],
                dilation_width: dilation[1],
                group_input_channels: inputs as u32,
                group_output_channels: (placed.rows / conv.groups) as u32,
                groups: conv.groups as u32,
                adjustment_height: extra[0] as u32,
                adjustment_width: extra[1] as u32,
                input1_id: x.0,
                filter_id: filter.0,
                bias_id: bias.0,
                output_id,
            });
            if conv.transposed.is_some() { NodeKind::XnnConvTranspose2d(table) } else { NodeKind::XnnConv2d(table) }
        })
    }

    pub(super) fn pooling(&mut self, x: Tensor, pool: &Pool, shape: &[Extent]) -> Tensor {
        let ([top, right, bottom, left], [size, stride, dilation]) = fields(pool.windows);
        self.node(&[x], self.kind(x), shape, |output_id| {
            let table = Box::new(table::Pool {
                padding_top: top,
                padding_right: right,
                padding_bottom: bottom,
                padding_left: left,
                pooling_height: size[0],
                pooling_width: size[1],
                stride_height: stride[0],
                stride_width: stride[1],
                dilation_height: dilation[0],
                dilation_width: dilation[1],
                input_id: x.0,
                output_id,
            });
            if pool.is_mean { NodeKind::XnnAvgPooling2d(table) } else { NodeKind::XnnMaxPooling2d(table) }
        })
    }

    /// `[batch, 1, 1, channels]`
    pub(super) fn pixel_means(&mut self, kind: Kind, x: Tensor) -> Tensor {
        let mut shape = self.shape(x);
        shape[1..3].fill(Fixed(1));
        self.node(&[x], kind, &shape, |output_id| {
            NodeKind::XnnGlobalAvgPooling2d(Box::new(table::Unary { input_id: x.0, output_id, flags: KEEP_DIMS_FLAG }))
        })
    }

    pub(super) fn bilinear(
        &mut self,
        x: Tensor,
        size: [usize; 2],
        coordinates: Coordinates,
        shape: &[Extent],
    ) -> Tensor {
        let [new_height, new_width] = size.map(|it| it as u32);
        let flags = match coordinates {
            Coordinates::HalfPixel => 0,
            Coordinates::AlignCorners => ALIGN_CORNERS_FLAG,
            Coordinates::Asymmetric => ASYMMETRIC_FLAG,
        };
        self.node(&[x], self.kind(x), shape, |output_id| {
            let table = table::Resize { new_height, new_width, input_id: x.0, output_id, flags };
            NodeKind::XnnStaticResizeBilinear2D(Box::new(table))
        })
    }
}

/// The padding clockwise from the top, and the size, stride and dilation down and across.
fn fields([down, across]: [Window; 2]) -> ([u32; 4], [[u32; 2]; 3]) {
    let pairs = [[down.size, across.size], [down.stride, across.stride], [down.dilation, across.dilation]];
    let padding = [down.padding[0], across.padding[1], down.padding[1], across.padding[0]];
    (padding.map(|it| it as u32), pairs.map(|pair| pair.map(|it| it as u32)))
}
