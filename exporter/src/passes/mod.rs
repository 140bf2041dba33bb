//! Rewrites of a graph into an equal one.

mod equalize;
mod last_token;
mod outlier_neurons;
pub mod rotate;

pub use equalize::equalize_columns;
pub use outlier_neurons::isolate_outlier_neurons;
