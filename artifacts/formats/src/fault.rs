//! Why a `.pte`, `.litertlm` or `.tflite` file could not be read.

use std::fmt::Display;
use std::io;
use std::ops::Range;

use modelcut_io::Error;

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("not an ExecuTorch program: bytes 4 to 8 are not `ET12`")]
    NotAProgram,
    #[error("not a file for LiteRT-LM: it does not start with `LITERTLM`")]
    NotLitert,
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
            Self::NotLitert => "pass a .litertlm file; `modelcut inspect` tells what this one is",
            Self::Truncated { .. } => "copy or download the file again, and compare its digest",
            Self::Damaged(_) | Self::TooLarge(_) => "download or export the file again",
        };
        Error::new(file, self, hint)
    }

    pub fn absent(what: &str) -> Self {
        Self::Damaged(format!("it refers to a {what} that it does not have"))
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

/// The `size` bytes at `offset` in `outer`, which must hold them.
pub fn part(outer: &Range<u64>, offset: u64, size: u64, what: &str) -> Result<Range<u64>, Fault> {
    let start = outer.start.checked_add(offset);
    let inner = start.and_then(|start| Some(start..start.checked_add(size)?));
    inner.filter(|inner| inner.end <= outer.end).ok_or_else(|| Fault::Damaged(format!("{what} is out of bounds")))
}
