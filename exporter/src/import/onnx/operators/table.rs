//! What the tables of operators are written with.

pub use crate::import::onnx::call::{Call, Outputs, axis, fixed, one};
pub use crate::ir::{Binary, Built, DType, Dim, Expr, Reduction, TensorOp, Unary, Unfit};

pub type Operator = for<'a> fn(&Call<'a, '_>) -> Outputs<'a>;

pub type Table = &'static [(&'static str, Operator)];

pub fn unsupported<T>(attribute: &str, value: impl std::fmt::Display) -> Built<T> {
    Err(format!("`{attribute}` = {value} is not supported").into())
}
