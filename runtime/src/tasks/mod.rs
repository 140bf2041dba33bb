//! What the methods of each kind of model mean, on any runtime.

pub mod decoder;
pub mod embedder;
pub mod speech;
pub mod vision;
