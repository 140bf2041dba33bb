//! Arithmetic whose results do not depend on the number of threads.

mod factor;
mod matrix;
mod sets;
#[cfg(target_arch = "x86_64")]
mod shorts;
pub(crate) mod vector;
mod view;

pub use factor::{Factor, quick_product};
pub use matrix::Matrix;
pub use sets::Sets;
pub(crate) use vector::vectorized;
pub use vector::{
    LANES, add_scaled, dot, exp, max, median, normal_quantile, normal_share, round, round_to_byte, softmax, sum,
    through_softmax, widen,
};
pub use view::{View, multiply_into};
