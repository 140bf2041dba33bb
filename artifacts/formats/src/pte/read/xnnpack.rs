//! The node types and constants of an XNNPACK delegate.

use std::collections::HashSet;

use planus::{ReadAsRoot, errors::ErrorKind};

use super::blob::{Blob, Graph, Place};
use super::budget::entry;
use super::{Fault, Group, Usage, Weight};
use crate::tables::xnnpack::{Datatype, GraphRef, NodeKindRef, QuantizationRef, TensorRef, ValueKindRef, ValueRef};

pub const MAGIC: &[u8; 4] = b"XH00";
/// The flag of a tensor that is one of the delegate's arguments.
const EXTERNAL_INPUT: u32 = 1;

pub fn read(blob: &Blob) -> Result<Graph, Fault> {
    blob.expect_identifier(b"XN")?;
    let root = GraphRef::read_as_root(&blob.graph)?;
    let mut graph = Graph::default();
    let (mut filters, mut factors) = (HashSet::new(), HashSet::new());
    for node in blob.budget.list(root.xnodes()?)? {
        let name = match node?.xnode_union() {
            Ok(Some(kind)) => {
                match kind {
                    NodeKindRef::XnnFullyConnected(node) => filters.extend([node.filter_id()?]),
                    NodeKindRef::XnnConv2d(node)
                    | NodeKindRef::XnnDepthwiseConv2d(node)
                    | NodeKindRef::XnnConvTranspose2d(node) => filters.extend([node.filter_id()?]),
                    NodeKindRef::XnnMultiply(node) | NodeKindRef::XnnBatchMatrixMultiply(node) => {
                        factors.extend([node.input1_id()?, node.input2_id()?]);
                    }
                    _ => {}
                }
                type_name(kind).to_owned()
            }
            Ok(None) => return Err(Fault::damaged("an XNNPACK node has no type")),
            Err(planus::Error { error_kind: ErrorKind::UnknownUnionTag { tag }, .. }) => format!("#{tag}"),
            Err(error) => return Err(error.into()),
        };
        graph.count(name);
    }
    for value in blob.budget.list(root.xvalues()?)? {
        if let Some(ValueKindRef::XnnTensorValue(tensor)) = value?.xvalue_union()?
            && tensor.flags()? & EXTERNAL_INPUT != 0
            && factors.contains(&tensor.id_out()?)
        {
            graph.factors.insert(tensor.external_id()? as usize);
        }
    }
    // The first exporters kept weights inside the graph, where we do not look.
    if root.constant_data()?.is_some_and(|constants| !constants.is_empty()) {
        for value in blob.budget.list(root.xvalues()?)? {
            graph.weights.extend(weights(blob, root, value?, &filters, &factors)?);
        }
    }
    Ok(graph)
}

/// The constant that `value` is, if it is one, and its scales.
fn weights(
    blob: &Blob,
    root: GraphRef,
    value: ValueRef,
    filters: &HashSet<u32>,
    factors: &HashSet<u32>,
) -> Result<Vec<Weight>, Fault> {
    let (tensor, quantization) = match value.xvalue_union()? {
        Some(ValueKindRef::XnnTensorValue(tensor)) => (Some(tensor), None),
        Some(ValueKindRef::XnnQuantizedTensorValue(value)) => (value.tensor_value()?, value.quant_params()?),
        None => (None, None),
    };
    let tensor = tensor.ok_or_else(|| Fault::damaged("an XNNPACK value has no tensor"))?;
    let constant = |index: u32, usage, dtype, dims| -> Result<Option<Weight>, Fault> {
        // Entry 0 is a placeholder that means "no constant".
        if index == 0 {
            return Ok(None);
        }
        let constant = entry(root.constant_data()?, index, "XNNPACK constant")??;
        let place = Place { key: constant.named_key()?, offset: constant.offset()?, size: constant.size()? };
        blob.weight(usage, dtype, dims, place).map(Some)
    };
    let scales = |index, dtype: &str, count: u32| constant(index, Usage::Scales, dtype.to_owned(), vec![count.into()]);
    let (scales, group) = match quantization {
        Some(QuantizationRef::PerChannelQuant(rows)) => (
            scales(rows.scale_buffer_idx()?, "fp32", rows.num_scales()?)?,
            matches!(tensor.datatype(), Ok(Datatype::Qcint4)).then_some(Group::Row),
        ),
        Some(QuantizationRef::PerChannelGroupQuant(groups)) => (
            scales(groups.scale_buffer_idx()?, "bf16", groups.num_scales()?)?,
            Some(Group::Columns(groups.group_size()?.try_into().unwrap_or(0))),
        ),
        _ => (None, None),
    };
    let usage = if filters.contains(&tensor.id_out()?) { Usage::Filter } else { Usage::Xnnpack };
    let data = constant(tensor.constant_buffer_idx()?, usage, dtype(tensor), blob.budget.dims(tensor.dims()?)?)?;
    let is_factor = filters.contains(&tensor.id_out()?) || factors.contains(&tensor.id_out()?);
    Ok(data.map(|weight| Weight { is_factor, group, ..weight }).into_iter().chain(scales).collect())
}

fn dtype(tensor: TensorRef) -> String {
    tensor.datatype().map_or_else(|_| "unknown".to_owned(), |datatype| format!("{datatype:?}").to_lowercase())
}

/// The name that ExecuTorch gives a node's type. The generated cases have lost its capitals.
fn type_name(kind: NodeKindRef) -> &'static str {
    macro_rules! names {
        ($($case:ident $name:ident)+) => {
            match kind { $(NodeKindRef::$case(_) => concat!("XNN", stringify!($name)),)+ }
        };
    }
    names! {
        XnnAbs Abs  XnnAdd Add  XnnApproxGelu ApproxGelu  XnnArgMaxPooling2d ArgMaxPooling2d
        XnnAvgPooling2d AvgPooling2d  XnnBatchMatrixMultiply BatchMatrixMultiply  XnnCeiling Ceiling  XnnClamp Clamp
        XnnConcatenate2 Concatenate2  XnnConcatenate3 Concatenate3  XnnConcatenate4 Concatenate4
        XnnConcatenate5 Concatenate5  XnnConv2d Conv2d  XnnConvTranspose2d ConvTranspose2d  XnnConvert Convert
        XnnCopy Copy  XnnCos Cos  XnnDepthwiseConv2d DepthwiseConv2d  XnnDiv Div  Xnnelu ELU  XnnExp Exp
        XnnFloor Floor  XnnFullyConnected FullyConnected  XnnGelu Gelu  XnnGlobalAvgPooling2d GlobalAvgPooling2d
        XnnHardswish Hardswish  XnnLeakyReLu LeakyReLU  XnnLog Log  XnnMaxPooling2d MaxPooling2d  XnnMaximum Maximum
        XnnMinimum Minimum  XnnMultiply Multiply  XnnNegate Negate  XnnpReLu PReLU
        XnnReciprocalSquareRoot ReciprocalSquareRoot  XnnScaledDotProductAttention ScaledDotProductAttention
        XnnSigmoid Sigmoid  XnnSin Sin  XnnSoftmax Softmax  XnnSquare Square  XnnSquareRoot SquareRoot
        XnnStaticConstantPad StaticConstantPad  XnnStaticReshape StaticReshape
        XnnStaticResizeBilinear2D StaticResizeBilinear2D  XnnStaticSlice StaticSlice
        XnnStaticTranspose StaticTranspose  XnnSubtract Subtract  XnnTanh Tanh
    }
}
