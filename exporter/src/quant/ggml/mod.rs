//! GGUF's types of tensor, as ggml lays their blocks out.

mod affine;
mod decode;
mod parts;
mod q6_k;
mod symmetric;

pub use self::affine::{Q4K, Q5_1, Q5K};
pub use self::decode::decode;
pub use self::parts::{round_activations, signed, storable};
pub use self::q6_k::Q6K;
pub use self::symmetric::{Iq4Nl, Q4_0, Q5_0, Q8_0};
