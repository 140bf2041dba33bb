//! Tensors in the files that people have: NumPy's `.npy` and `.npz`, and safetensors.

mod element;
mod files;
mod npy;

pub use self::element::Element;
pub use self::files::{array, encode, in_order, read};
