//! Runs a graph in fp32, a node at a time over many inputs, for calibration.
//!
//! A value of any rank is held as a matrix, whose columns are its last dimension. Integers are held as floats.

mod attention;
mod backward;
mod batch;
mod each;
mod gradients;
mod movement;
mod ops;
mod run;
mod sample;
mod scalar;
mod signal;
mod spatial;
mod tensor;
mod tensor_gradients;

pub use attention::Cache;
pub use backward::{NoBackward, STARTS_IN_STRETCH, STRETCH, Visitor, check_backward};
pub use batch::Batch;
pub use movement::{expanded, moved};
pub use ops::FEW_ROWS;
pub use run::Run;
pub use sample::Sample;
pub use tensor::apply;
