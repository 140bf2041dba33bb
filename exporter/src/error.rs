//! Why an export stopped.

use std::fmt::Display;
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}: {cause}\nhint: {hint}", file.display())]
    Refused { file: PathBuf, cause: String, hint: String },
    #[error(transparent)]
    Other(#[from] modelcut_io::Error),
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub(crate) fn new(file: &Path, cause: impl Display, hint: impl Display) -> Self {
        // A cause may quote a checkpoint, whose text must not drive the terminal.
        let cause = cause.to_string().replace(char::is_control, "\u{fffd}");
        Self::Refused { file: file.to_owned(), cause, hint: hint.to_string() }
    }
}
