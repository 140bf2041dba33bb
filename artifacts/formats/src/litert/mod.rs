//! LiteRT-LM's `.litertlm` container, and the TFLite models inside it.

pub mod container;
pub mod metadata;
pub mod read;
pub mod write;
