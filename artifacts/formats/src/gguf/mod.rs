//! GGUF, the file that llama.cpp loads: metadata, a list of tensors, and then their bytes.

mod header;
mod layout;
mod reader;
mod spec;
mod tensor_type;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

pub use header::{Entry, Header, Tensor};
pub use layout::{Layout, Metadata, Value};
pub use spec::keys;
pub use tensor_type::TensorType;

/// Where the image projector of the model in `file` lies. llama.cpp's tools know one by the start of its name.
pub fn projector_path(file: &Path) -> PathBuf {
    let mut name = OsString::from("mmproj-");
    name.push(file.file_name().unwrap_or_default());
    file.with_file_name(name)
}

/// A tensor's name with `any` in place of the number of its layer or its expert.
pub fn name_pattern(name: &str, any: &str) -> String {
    Vec::from_iter(name.split('.').map(|part| if part.parse::<u32>().is_ok() { any } else { part })).join(".")
}
