//! Why a `.pte` file could not be read.

use std::fmt::Display;
use std::io;

use modelcut_io::Error;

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
    pub fn of(self, file: impl Display) -> Error {
        let hint = match self {
            Self::Io(_) => "check the path",
            Self::NotAProgram => "pass a .pte file; `modelcut inspect` tells what this one is",
            Self::Truncated { .. } => "copy or download the file again, and compare its digest",
            Self::Damaged(_) | Self::TooLarge(_) => "download or export the file again",
        };
        Error::new(file, self, hint)
    }

    pub fn damaged(what: &str) -> Self {
        Self::Damaged(what.to_owned())
    }
}

impl From<planus::Error> for Fault {
    fn from(error: planus::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}
