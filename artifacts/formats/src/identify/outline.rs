//! What is told of a model for another runtime.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use modelcut_io::Error;
use schemars::JsonSchema;
use serde::Serialize;

/// What the header of a GGUF, `.task`, `.litertlm` or `.tflite` file says.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Outline {
    pub format: &'static str,
    /// What loads it.
    pub runtime: &'static str,
    pub properties: BTreeMap<&'static str, String>,
    /// Its sections or, for GGUF, its tensors of each type, with their bytes.
    pub parts: Vec<(String, u64)>,
    pub file_bytes: u64,
    /// Where its header says that it ends.
    pub expected_bytes: u64,
    /// If not, `expected_bytes` is only the least that it could be, and the file is not known to be whole.
    pub is_exact: bool,
}

/// The error for a file whose header could not be read.
pub fn damaged(path: &Path, error: &io::Error) -> Error {
    let cause = match error.kind() {
        io::ErrorKind::UnexpectedEof => "its header is truncated".to_owned(),
        _ => format!("its header is damaged ({error})"),
    };
    Error::new(path.display(), cause, "copy or download the file again, and compare its digest")
}
