//! GGUF, the file that llama.cpp loads: metadata, a list of tensors, and then their bytes.

mod header;
mod layout;
mod mix;
mod reader;
mod spec;
mod tensor_type;

use std::path::{Path, PathBuf};

use modelcut_manifests::export::{PROJECTOR, part_path};

pub use header::{Entry, Header, Tensor};
pub use layout::{Layout, Metadata, Value};
pub use mix::{Mix, fitting};
pub use spec::keys;
pub use tensor_type::{TensorType, file_type};

/// Where the image projector of the model in `file` lies.
pub fn projector_path(file: &Path) -> PathBuf {
    part_path(file, PROJECTOR)
}

/// A tensor's name with `any` in place of the number of its layer or its expert.
pub fn name_pattern(name: &str, any: &str) -> String {
    Vec::from_iter(name.split('.').map(|part| if part.parse::<u32>().is_ok() { any } else { part })).join(".")
}
