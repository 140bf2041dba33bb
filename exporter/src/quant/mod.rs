//! Which precision each matrix gets, and from floats to its bytes.

mod compensated;
mod encode;
mod encoded;
mod grid;
mod grouped;
mod int4;
pub mod int8;
mod levels;
mod plan;
mod q4_0;
mod q6_k;
mod q8_0;
mod scheme;

pub use compensated::Hessian;
pub use encode::{encode_rows, encoded_bytes, round_activations, stored_columns};
pub use encoded::Encoded;
pub use grouped::GROUP;
pub use int4::Int4;
pub use levels::Levels;
pub use plan::{Plan, Quantized};
pub use scheme::{Kernel, Scheme};
