//! `.litertlm` files, on LiteRT-LM itself.

mod gates;
pub mod running;
