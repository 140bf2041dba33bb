//! Arithmetic whose results do not depend on the number of threads.

mod matrix;
mod vector;

pub use matrix::{Matrix, multiply_into};
pub(crate) use vector::vectorized;
pub use vector::{LANES, add_scaled, dot, exp, max, round, round_to_byte, softmax, sum, widen};
