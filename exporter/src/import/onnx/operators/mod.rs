//! Each of ONNX's operators that we read, as tensor operations. A file here is a table of one family.

mod control;
mod convolution;
mod elementwise;
mod indexing;
mod normalization;
mod recurrent;
mod reduction;
mod resize;
mod shapes;
mod table;

use self::table::{Operator, Table};
use super::proto::{self, Node};

pub const FAMILIES: &[(&str, Table)] = &[
    ("Element-wise", elementwise::OPERATORS),
    ("Shapes and constants", shapes::OPERATORS),
    ("Slicing and indexing", indexing::OPERATORS),
    ("Reductions and products", reduction::OPERATORS),
    ("Convolution and pooling", convolution::OPERATORS),
    ("Resizing", resize::OPERATORS),
    ("Normalization", normalization::OPERATORS),
    ("Recurrent cells", recurrent::OPERATORS),
    ("Control flow", control::OPERATORS),
];

pub fn find(node: &Node) -> Option<Operator> {
    let name = full_name(node);
    FAMILIES.iter().flat_map(|family| family.1).find(|operator| operator.0 == name).map(|operator| operator.1)
}

/// With its domain, unless that is ONNX's own.
pub fn full_name(node: &Node) -> String {
    if proto::is_standard(&node.domain) { node.operator.clone() } else { format!("{}.{}", node.domain, node.operator) }
}
