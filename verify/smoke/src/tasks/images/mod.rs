//! What the tasks that adapt an ONNX graph to images share.

pub mod drawing;
pub mod graph;
pub mod results;
