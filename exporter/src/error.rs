//! Why an export stopped.

use std::fmt::Display;
use std::path::Path;

pub use modelcut_io::{Error, OUR_FAULT};

pub type Result<T, E = Error> = std::result::Result<T, E>;

pub fn refusal(file: &Path, cause: impl Display, hint: impl Display) -> Error {
    // A cause may quote a checkpoint, whose text must not drive the terminal.
    Error::new(file.display(), cause.to_string().replace(char::is_control, "\u{fffd}"), hint)
}
