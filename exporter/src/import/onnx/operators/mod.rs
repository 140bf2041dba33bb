//! Each of ONNX's operators that we read, as tensor operations. A file here is a table of one family.

mod attention;
mod contrib;
mod control;
mod convolution;
mod einsum;
mod elementwise;
mod indexing;
mod limits;
mod normalization;
mod quantized;
mod recurrent;
mod reduction;
mod resize;
mod sampling;
mod sequences;
mod shapes;
mod signal;
mod suppression;
mod table;

use self::table::{Call, DType, Operator, Outputs, Table, Unfit};
use super::proto::{self, Node};

const FAMILIES: &[(&str, Table)] = &[
    ("Element-wise", elementwise::OPERATORS),
    ("Shapes and constants", shapes::OPERATORS),
    ("Slicing and indexing", indexing::OPERATORS),
    ("Reductions and products", reduction::OPERATORS),
    ("Convolution and pooling", convolution::OPERATORS),
    ("Resizing", resize::OPERATORS),
    ("Sampling", sampling::OPERATORS),
    ("Signals", signal::OPERATORS),
    ("Normalization", normalization::OPERATORS),
    ("Recurrent cells", recurrent::OPERATORS),
    ("Attention", attention::OPERATORS),
    ("Quantization", quantized::OPERATORS),
    ("Sequences", sequences::OPERATORS),
    ("Control flow", control::OPERATORS),
    ("ONNX Runtime's own", contrib::OPERATORS),
];

/// Until opset 7 these broadcast by other rules, or had other attributes.
const REDEFINED: &[&str] = &[
    "Add",
    "And",
    "BatchNormalization",
    "Cast",
    "Concat",
    "Div",
    "Dropout",
    "Equal",
    "GRU",
    "Greater",
    "LSTM",
    "Less",
    "Mul",
    "Or",
    "PRelu",
    "Pow",
    "RNN",
    "Selu",
    "Sub",
    "Tile",
    "Upsample",
    "Xor",
];

/// The integers that these give are not of their input's type.
const RETYPING: &[&str] = &[
    "ArgMax",
    "ArgMin",
    "Cast",
    "CastLike",
    "ConvInteger",
    "EyeLike",
    "MatMulInteger",
    "NonZero",
    "OneHot",
    "Scan",
    "SequenceConstruct",
    "Shape",
    "Size",
    "SplitToSequence",
];

/// Each operator that is read: its family, its name, and the forms of it that are refused.
pub fn listed() -> impl Iterator<Item = [&'static str; 3]> {
    FAMILIES.iter().flat_map(|(family, table)| table.iter().map(|(name, _)| [*family, *name, limits::refused(name)]))
}

pub fn run<'a>(operator: Operator, call: &Call<'a, '_>) -> Outputs<'a> {
    let name = &*call.node.operator;
    if call.opset < 7 && REDEFINED.contains(&name) {
        let cause = format!("it is read from opset 7 on, and the file has opset {}", call.opset);
        return Err(Unfit::from(cause).with_hint("export it again, or convert it with `onnx.version_converter`"));
    }
    let mut outputs = operator(call)?;
    // Bytes were widened to be computed on, and must wrap around.
    let given = call.given(usize::from(name == "Where")).map(|input| input.dtype());
    if let Some(narrow @ (DType::U8 | DType::I8)) = given.filter(|_| !RETYPING.contains(&name)) {
        let alike = outputs.iter_mut().take(if name == "Split" { usize::MAX } else { 1 });
        alike.filter(|output| output.dtype() == DType::I64).for_each(|output| *output = output.cast(narrow));
    }
    Ok(outputs)
}

pub fn find(node: &Node) -> Option<Operator> {
    let name = full_name(node);
    FAMILIES.iter().flat_map(|family| family.1).find(|operator| operator.0 == name).map(|operator| operator.1)
}

/// With its domain, unless that is ONNX's own.
pub fn full_name(node: &Node) -> String {
    if proto::is_standard(&node.domain) { node.operator.clone() } else { format!("{}.{}", node.domain, node.operator) }
}
