//! Tells which kind of model a file is, and outlines the kinds that other runtimes load.

#![deny(clippy::arithmetic_side_effects)]

mod gguf;
mod outline;
mod task;

use std::fs::File;
use std::io::{self, BufReader, Read, Seek};
use std::path::Path;

use modelcut_io::{AtPath, Error};

pub use self::outline::{Outline, damaged};

pub enum ModelFile {
    /// To be read with [`crate::pte::read::Summary`].
    Pte,
    /// A `.litertlm` or `.tflite` file, to be read with [`crate::litert::read::Summary`].
    Litert,
    Foreign(Outline),
}

/// Goes by contents, never by name. `None` for a file that is not a model.
pub fn model_file(path: &Path) -> Result<Option<ModelFile>, Error> {
    let file = File::open(path).at(path)?;
    let file_bytes = file.metadata().at(path)?.len();
    from_reader(BufReader::new(file), file_bytes).map_err(|error| damaged(path, &error))
}

/// As [`model_file`], for a file of `file_bytes` that is open at its start.
pub fn from_reader(mut file: impl Read + Seek, file_bytes: u64) -> io::Result<Option<ModelFile>> {
    let mut head = Vec::new();
    file.by_ref().take(8).read_to_end(&mut head)?;
    file.rewind()?;
    let outline = match head.as_slice() {
        [_, _, _, _, b'E', b'T', b'1', b'2'] => return Ok(Some(ModelFile::Pte)),
        b"LITERTLM" | [_, _, _, _, b'T', b'F', b'L', b'3'] => return Ok(Some(ModelFile::Litert)),
        [b'G', b'G', b'U', b'F', ..] => Some(gguf::outline(file, file_bytes)?),
        [b'P', b'K', ..] | [0, 0, 0, 0, b'P', b'K', ..] => task::outline(file, file_bytes),
        _ => None,
    };
    Ok(outline.map(ModelFile::Foreign))
}
