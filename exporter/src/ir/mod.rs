//! A model as coarse, typed operations on handles to weights. It knows no importer, no target and no precision.

mod build;
mod decoder;
mod dim;
pub mod eval;
mod graph;
mod infer;
mod model;
mod op;
mod print;
mod tensor;
mod tensor_type;
mod tensors;
mod verify;
mod weight;

pub use build::{Builder, Built, Expr, Rewriter, Unfit};
pub use decoder::{Block, DecoderConfig, Extension, Heads, Mixer, Rope, Streams, VisionConfig};
pub use dim::{Dim, Factor, Symbol};
pub use graph::{Graph, Node, Value};
pub use model::{Model, Source};
pub use op::{Activation, Attention, AttentionMask, DistanceBias, Gather, LogScale, MASKED, Norm, Op, Pooling, Port};
pub use op::{SpecialTokens, TokenShift};
pub use tensor::broadcast;
pub use tensor::{
    Array, Binary, Constant, Conv, Coordinates, Data, Pool, Reduction, Resize, Step, TensorOp, Unary, Window,
};
pub use tensor_type::{DType, TensorType};
pub use tensors::{Derived, OpenFile, Stored, Tensors};
pub use weight::{BLOCK_ELEMENTS, Edit, Storage, Weight, WeightId, Weights};
