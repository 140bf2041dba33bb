//! Where a graph comes from.

pub mod hf;
