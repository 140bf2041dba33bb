//! What a file shows without being run.

pub mod gguf;
pub mod label;
pub mod litert;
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
    Litert(Box<litert::Summary>),
}

impl Contents {
    /// Refuses a file that is cut short, or is of another format than `backend` runs.
    pub fn read(file: &Path, backend: Target) -> Result<Self, Error> {
        Ok(match backend.format() {
            Format::Pte => Self::Program(Summary::read(file)?),
            Format::Gguf => Self::Gguf(gguf::whole_header(file)?),
            Format::Litertlm => Self::Litert(litert::whole_file(file)?.into()),
        })
    }

    /// For a task that only a `.pte` can have.
    pub fn program(&self) -> Result<&Summary, String> {
        match self {
            Self::Program(summary) => Ok(summary),
            Self::Gguf(header) => Err(gguf::other_kind(header)),
            Self::Litert(_) => Err("a LiteRT-LM file only writes text, unlike its record".to_owned()),
        }
    }
}
