//! `.litertlm` files, on LiteRT-LM itself.

pub mod architectures;
mod gates;
pub mod running;
