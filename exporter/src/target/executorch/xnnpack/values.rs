//! How XNNPACK is told of a tensor at each precision.

use std::collections::BTreeSet;

use modelcut_formats::pte::write::{Blob, Element, XnnpackGraph};
use modelcut_formats::tables::xnnpack::{self as table, Datatype, Quantization, ValueKind};
use modelcut_manifests::Precision;

use crate::ir::{Graph, Value};
use crate::quant::{Int4, Levels, encoded_bytes};
use crate::target::executorch::backend::Argument;
use crate::target::executorch::{self, Backend, Member, Placed, Tensor};

/// XNNPACK's id for no value at all.
pub const NO_VALUE: u32 = u32::MAX;
const INPUT_FLAG: u32 = 1;
const OUTPUT_FLAG: u32 = 2;

#[derive(Clone, Copy)]
pub enum Kind {
    Float,
    /// Only to be kept: nothing computes in it.
    Half,
    /// Activations that are rounded to 8 bits as they come, with a scale for each slice of so many last axes.
    Quantized(i32),
    /// Activations in 8 bits, on levels that were calibrated.
    Bytes(Levels),
    /// Of a convolution on those.
    IntegerBias {
        data: Blob,
        scales: Blob,
    },
    /// A filter or bias, which XNNPACK copies into a layout of its own at load.
    Packed(Placed),
}

pub struct Xnnpack {
    /// See [`Graph::varying`].
    pub varying: Vec<bool>,
    /// The keys and values that are cached as fp16.
    pub halves: BTreeSet<Value>,
    /// The latest layer's result, and the bytes of the layers in its delegate.
    pub packed: Option<(Tensor, u64)>,
}

impl Xnnpack {
    pub fn new(graph: &Graph, halves: BTreeSet<Value>) -> Self {
        Self { varying: graph.varying(), halves, packed: None }
    }
}

pub type Lowering<'a, 'b> = executorch::Lowering<'a, 'b, Xnnpack>;

impl Backend for Xnnpack {
    type Graph = XnnpackGraph;
    type Node = table::Node;
    type Kind = Kind;
    const FLOAT: Kind = Kind::Float;

    fn element(kind: Kind) -> Element {
        match kind {
            Kind::Bytes(_) => Element::I8,
            Kind::Half => Element::F16,
            _ => Element::F32,
        }
    }

    fn delegate(&mut self, nodes: Vec<table::Node>, tensors: &[Member<Kind>]) -> XnnpackGraph {
        let mut graph = XnnpackGraph::new(nodes);
        tensors.iter().for_each(|member| define(&mut graph, member));
        graph
    }
}

/// A tensor's number is also its id in any delegate that uses it.
fn define(graph: &mut XnnpackGraph, &Member { tensor: Tensor(id), kind, shape, argument }: &Member<Kind>) {
    let mut tensor = table::Tensor {
        datatype: Datatype::Fp32,
        num_dims: shape.len() as u32,
        dims: Some(shape.iter().map(|extent| extent.bound() as u32).collect()),
        external_id: NO_VALUE,
        id_out: id,
        ..Default::default()
    };
    if let Some(Argument { position, is_output }) = argument {
        let (list, flags) = if is_output { (&mut graph.outputs, OUTPUT_FLAG) } else { (&mut graph.inputs, INPUT_FLAG) };
        list.push(id);
        (tensor.external_id, tensor.flags) = (position, flags);
    }
    let quantization = match kind {
        Kind::Float => None,
        Kind::Half => {
            tensor.datatype = Datatype::Fp16;
            None
        }
        Kind::Quantized(num_nonbatch_dims) => {
            tensor.datatype = Datatype::Qdint8;
            Some(Quantization::PerTokenDynamicQuant(Box::new(table::TokenScales { num_nonbatch_dims })))
        }
        Kind::Bytes(Levels { scale, zero_point }) => {
            tensor.datatype = Datatype::Qint8;
            Some(Quantization::PerTensorQuant(Box::new(table::TensorScale { scale, zero_point: zero_point.into() })))
        }
        Kind::IntegerBias { data, scales } => {
            let rows = shape[0].bound();
            (tensor.datatype, tensor.constant_buffer_idx) = (Datatype::Qcint32, graph.constant(data, 4 * rows as u64));
            Some(row_scales(graph, scales, rows))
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
    let (data_bytes, scale_bytes) = encoded_bytes(placed.rows, placed.columns, placed.precision);
    tensor.constant_buffer_idx = graph.constant(placed.data, data_bytes);
    let quantization;
    (tensor.datatype, quantization) = match (placed.precision, Int4::of(placed.precision, placed.columns)) {
        (_, Some(Int4 { is_by_row: true, .. })) => {
            (Datatype::Qcint4, Some(row_scales(graph, placed.scales, placed.rows)))
        }
        (_, Some(Int4 { group, groups, .. })) => {
            let scales = table::GroupScales {
                scale: Some(Vec::new()),
                group_size: group as i32,
                scale_buffer_idx: graph.constant(placed.scales, scale_bytes),
                num_scales: (placed.rows * groups) as u32,
                ..Default::default()
            };
            (Datatype::Qbint4, Some(Quantization::PerChannelGroupQuant(Box::new(scales))))
        }
        (Precision::Fp32, _) => (Datatype::Fp32, None),
        (Precision::Fp16, _) => (Datatype::Fp16, None),
        (Precision::Int8, _) => (Datatype::Qcint8, Some(row_scales(graph, placed.scales, placed.rows))),
        (other, _) => unreachable!("only GGUF is planned in {other}"),
    };
    quantization
}

fn row_scales(graph: &mut XnnpackGraph, scales: Blob, rows: usize) -> Quantization {
    let scale_buffer_idx = graph.constant(scales, 4 * rows as u64);
    let scales =
        table::RowScales { scale: Some(Vec::new()), channel_dim: 0, scale_buffer_idx, num_scales: rows as u32 };
    Quantization::PerChannelQuant(Box::new(scales))
}
