//! What file is written.

pub mod executorch;
pub mod gguf;
