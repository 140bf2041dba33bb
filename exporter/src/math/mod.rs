//! Arithmetic whose results do not depend on the number of threads.

mod matrix;
mod sets;
mod vector;
mod view;

pub use matrix::Matrix;
pub use sets::Sets;
pub(crate) use vector::vectorized;
pub use vector::{LANES, add_scaled, dot, exp, max, round, round_to_byte, softmax, sum, through_softmax, widen};
pub use view::{View, multiply_into};
