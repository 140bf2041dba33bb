//! Why a `.pte` file could not be read.

use std::io;

#[derive(Debug, thiserror::Error)]
#[error("{file}: {fault}\nhint: {}", fault.hint())]
pub struct Error {
    pub file: String,
    pub fault: Fault,
}

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error(transparent)]
    Io(#[from] io::Error),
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

    pub(super) fn damaged(what: &str) -> Self {
        Self::Damaged(what.to_owned())
    }
}

impl From<Error> for modelcut_io::Error {
    fn from(Error { file, fault }: Error) -> Self {
        Self::new(file, &fault, fault.hint())
    }
}

impl From<planus::Error> for Fault {
    fn from(error: planus::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}
