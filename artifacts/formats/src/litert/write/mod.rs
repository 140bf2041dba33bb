//! Writes a `.litertlm`: describe each [`Model`], lay the file out, then stream the weights into it.

mod file;
mod model;
mod operator;
mod signature;

pub use self::file::{Contents, LitertFile};
pub use self::model::Model;
pub use self::operator::Operator;
pub use self::signature::{Buffer, Element, Scales, Signature, Tensor};
