//! Operations on tensors of any rank. An importer builds a graph of them, and fuses what it can into coarse ones.

mod array;
mod infer;
mod op;
mod spatial;

pub use array::{Array, Constant, Data};
pub use infer::broadcast;
pub use op::{Binary, Reduction, Step, TensorOp, Unary};
pub use spatial::{Conv, Coordinates, Pool, Resize, Window};
