//! What a file shows without being run.

pub mod gguf;
pub mod label;
pub mod schema;
pub mod signatures;

use std::path::Path;

use modelcut_formats::gguf::Header;
use modelcut_formats::pte::read::Summary;
use modelcut_io::Error;
use modelcut_manifests::{Format, Target};

pub enum Contents {
    Program(Summary),
    Gguf(Header),
}

impl Contents {
    /// Refuses a file that is cut short, or is of another format than `backend` runs.
    pub fn read(file: &Path, backend: Target) -> Result<Self, Error> {
        Ok(match backend.format() {
            Format::Pte | Format::Litertlm => Self::Program(Summary::read(file)?),
            Format::Gguf => Self::Gguf(gguf::whole_header(file)?),
        })
    }

    /// For a task that no GGUF file can have.
    pub fn program(&self) -> Result<&Summary, String> {
        match self {
            Self::Program(summary) => Ok(summary),
            Self::Gguf(header) => Err(gguf::other_kind(header)),
        }
    }
}
