//! Tells which kind of model a file is, and outlines the kinds that other runtimes load.

#![deny(clippy::arithmetic_side_effects)]

mod gguf;
mod litertlm;
mod task;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek};
use std::path::Path;

use modelcut_io::{AtPath, Error};
use schemars::JsonSchema;
use serde::Serialize;

pub enum ModelFile {
    /// To be read with [`crate::pte::read::Summary`].
    Pte,
    Foreign(Outline),
}

/// What the header of a GGUF, `.task` or `.litertlm` file says.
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

/// Goes by contents, never by name. `None` for a file that is not a model.
pub fn model_file(path: &Path) -> Result<Option<ModelFile>, Error> {
    let file = File::open(path).at(path)?;
    let file_bytes = file.metadata().at(path)?.len();
    from_reader(BufReader::new(file), file_bytes).map_err(|error| damaged(path, &error))
}

/// The error for a file whose header could not be read.
pub fn damaged(path: &Path, error: &io::Error) -> Error {
    let cause = match error.kind() {
        io::ErrorKind::UnexpectedEof => "its header is truncated".to_owned(),
        _ => format!("its header is damaged ({error})"),
    };
    Error::new(path.display(), cause, "copy or download the file again, and compare its digest")
}

/// As [`model_file`], for a file of `file_bytes` that is open at its start.
pub fn from_reader(mut file: impl Read + Seek, file_bytes: u64) -> io::Result<Option<ModelFile>> {
    let mut head = Vec::new();
    file.by_ref().take(8).read_to_end(&mut head)?;
    file.rewind()?;
    let outline = match head.as_slice() {
        [_, _, _, _, b'E', b'T', b'1', b'2'] => return Ok(Some(ModelFile::Pte)),
        [b'G', b'G', b'U', b'F', ..] => Some(gguf::outline(file, file_bytes)?),
        b"LITERTLM" => Some(litertlm::outline(file, file_bytes)?),
        [b'P', b'K', ..] | [0, 0, 0, 0, b'P', b'K', ..] => task::outline(file, file_bytes),
        _ => None,
    };
    Ok(outline.map(ModelFile::Foreign))
}

fn array<const N: usize>(file: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    file.read_exact(&mut bytes).map(|()| bytes)
}
