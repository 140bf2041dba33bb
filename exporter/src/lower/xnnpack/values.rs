//! How XNNPACK is told of a tensor at each precision.

use modelcut_artifacts::pte::tables::xnnpack::{self as table, Datatype, Quantization, ValueKind};
use modelcut_artifacts::pte::write::{Extent, XnnpackGraph};
use modelcut_manifests::Precision;

use super::emitter::Kind;
use crate::lower::store::Placed;
use crate::quant::GROUP;

/// XNNPACK's id for no value at all.
pub const NO_VALUE: u32 = u32::MAX;
const INPUT_FLAG: u32 = 1;
const OUTPUT_FLAG: u32 = 2;

/// A tensor's place among the delegate's arguments.
pub struct External {
    pub position: u32,
    pub is_output: bool,
}

pub fn define(graph: &mut XnnpackGraph, id: u32, kind: Kind, shape: &[Extent], external: Option<External>) {
    let mut tensor = table::Tensor {
        datatype: Datatype::Fp32,
        num_dims: shape.len() as u32,
        dims: Some(shape.iter().map(|extent| extent.bound() as u32).collect()),
        external_id: NO_VALUE,
        id_out: id,
        ..Default::default()
    };
    if let Some(External { position, is_output }) = external {
        let (list, flags) = if is_output { (&mut graph.outputs, OUTPUT_FLAG) } else { (&mut graph.inputs, INPUT_FLAG) };
        list.push(id);
        (tensor.external_id, tensor.flags) = (position, flags);
    }
    let quantization = match kind {
        Kind::Float => None,
        Kind::Quantized => {
            tensor.datatype = Datatype::Qdint8;
            Some(Quantization::PerTokenDynamicQuant(Box::new(table::TokenScales { num_nonbatch_dims: 1 })))
        }
        Kind::Packed(placed) => packed(graph, &mut tensor, placed),
    };
    let tensor = Box::new(tensor);
    graph.values.push(match quantization {
        None => ValueKind::XnnTensorValue(tensor),
        quant_params => ValueKind::XnnQuantizedTensorValue(Box::new(table::QuantizedTensor {
            tensor_value: Some(tensor),
            quant_params,
        })),
    });
}

fn packed(graph: &mut XnnpackGraph, tensor: &mut table::Tensor, placed: Placed) -> Option<Quantization> {
    let (data_bytes, scale_bytes) = placed.bytes();
    tensor.constant_buffer_idx = graph.constant(placed.data, data_bytes);
    let quantization;
    (tensor.datatype, quantization) = match placed.precision {
        Precision::Fp32 => (Datatype::Fp32, None),
        Precision::Fp16 => (Datatype::Fp16, None),
        Precision::Int8 => {
            let scales = table::RowScales {
                scale: Some(Vec::new()),
                channel_dim: 0,
                scale_buffer_idx: graph.constant(placed.scales, scale_bytes),
                num_scales: placed.rows as u32,
            };
            (Datatype::Qcint8, Some(Quantization::PerChannelQuant(Box::new(scales))))
        }
        Precision::Int4 => {
            let scales = table::GroupScales {
                scale: Some(Vec::new()),
                group_size: GROUP as i32,
                scale_buffer_idx: graph.constant(placed.scales, scale_bytes),
                num_scales: (placed.rows * placed.columns / GROUP) as u32,
                ..Default::default()
            };
            (Datatype::Qbint4, Some(Quantization::PerChannelGroupQuant(Box::new(scales))))
        }
    };
    quantization
}
