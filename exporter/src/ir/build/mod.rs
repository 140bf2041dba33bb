//! Builds graphs of tensor operations, and works out at once whatever does not depend on the arguments.
//!
//! An [`Expr`] is a value with NumPy's operators: `(x * 2.0 - mean).reshape(&shape)`. One that does not fit spoils all
//! that is made of it, so only the end of a calculation needs to be checked.

mod builder;
mod expr;
mod fold;
mod math;
mod movement;
mod ratio;
mod rewrite;
mod scan;
mod simplify;
mod spatial;

pub use builder::{Builder, Built, Unfit};
pub use expr::{Expr, Operand};
pub use rewrite::Rewriter;
