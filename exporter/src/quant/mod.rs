//! Which precision each matrix gets, and from floats to its bytes.

mod compensated;
mod encode;
mod encoded;
pub mod formats;
pub mod ggml;
mod grid;
mod grouped;
mod int4;
pub mod int8;
mod levels;
mod plan;
mod scheme;
mod stream;

pub use compensated::{Hessian, scaled_together};
pub use encode::{
    decode, encode, encode_block, encode_rows, encoded_bytes, round_activations, stored_bytes, stored_columns,
};
pub use encoded::Encoded;
pub use grouped::GROUP;
pub use int4::Int4;
pub use levels::Levels;
pub use plan::{Plan, Quantized};
pub use scheme::{Kernel, Scheme};
pub use stream::stream;
