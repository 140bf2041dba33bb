//! ExecuTorch's `.pte` container, and the delegate graphs inside it.

pub mod gpu;
pub mod overflow;
pub mod read;
pub mod write;
