//! Summarises any `.pte` file, ours or not, without reading the weights in its segments.

#![deny(clippy::arithmetic_side_effects)]

mod blob;
mod budget;
mod demands;
mod program;
mod source;
mod summary;
mod vulkan;
mod xnnpack;

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::Path;

pub use demands::Demand;
pub use summary::{Delegate, Method, Summary, TensorType, Usage, Value, Weight};

/// The identifiers of the two backends whose graphs we can open.
pub const XNNPACK: &str = "XnnpackBackend";
pub const VULKAN: &str = "VulkanBackend";

#[derive(Debug, thiserror::Error)]
#[error("{file}: {fault}\nhint: {}", fault.hint())]
pub struct Error {
    pub file: String,
    pub fault: Fault,
}

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("{0}")]
    Io(io::Error),
    #[error("not an ExecuTorch program: bytes 4 to 8 are not `ET12`")]
    NotAProgram,
    #[error("truncated: it has {actual} of {expected} bytes")]
    Truncated { expected: u64, actual: u64 },
    #[error("damaged: {0}")]
    Damaged(String),
    #[error("its tables are past the limit of {0}")]
    TooLarge(&'static str),
}

impl Fault {
    fn hint(&self) -> &'static str {
        match self {
            Self::Io(_) => "check the path",
            Self::NotAProgram => "pass a .pte file; `modelcut inspect` tells what this one is",
            Self::Truncated { .. } => "copy or download the file again, and compare its digest",
            Self::Damaged(_) | Self::TooLarge(_) => "download or export the file again",
        }
    }

    fn damaged(what: &str) -> Self {
        Self::Damaged(what.to_owned())
    }
}

impl From<Error> for modelcut_io::Error {
    fn from(Error { file, fault }: Error) -> Self {
        Self::new(file, &fault, fault.hint())
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl From<planus::Error> for Fault {
    fn from(error: planus::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}

impl Summary {
    /// Reads a whole file: a truncated one is an error.
    pub fn read(path: &Path) -> Result<Self, Error> {
        Self::read_partial(path)?.whole(&path.display().to_string())
    }

    /// Reads what is left of a file whose segments may be cut short.
    pub fn read_partial(path: &Path) -> Result<Self, Error> {
        let summary = File::open(path).map_err(Fault::Io).and_then(|mut file| program::summarise(&mut file));
        summary.map_err(|fault| Error { file: path.display().to_string(), fault })
    }

    /// As [`Summary::read`]; errors call the file `name`.
    pub fn from_reader(name: &str, mut reader: impl Read + Seek) -> Result<Self, Error> {
        program::summarise(&mut reader).map_err(|fault| Error { file: name.to_owned(), fault })?.whole(name)
    }

    fn whole(self, name: &str) -> Result<Self, Error> {
        if self.is_truncated() {
            let fault = Fault::Truncated { expected: self.expected_bytes, actual: self.file_bytes };
            return Err(Error { file: name.to_owned(), fault });
        }
        Ok(self)
    }
}
