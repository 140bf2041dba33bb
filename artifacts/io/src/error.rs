//! The error of every library: what went wrong, and what to do about it.

use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::path::Path;

/// The hint where the user can do nothing.
pub const OUR_FAULT: &str = "this is a fault in modelcut; please report it";

#[derive(Clone, Debug, thiserror::Error)]
#[error("{cause}\nhint: {hint}")]
pub struct Error {
    /// What is wrong, beginning with the file or whatever else is at fault.
    pub cause: String,
    /// The next step.
    pub hint: String,
    not_found: bool,
}

impl Error {
    pub fn new(subject: impl Display, cause: impl Display, hint: impl Display) -> Self {
        Self::of(format_args!("{subject}: {cause}"), hint)
    }

    /// For a cause that names its own subject, or whose caller will.
    pub fn of(cause: impl Display, hint: impl Display) -> Self {
        Self { cause: cause.to_string(), hint: hint.to_string(), not_found: false }
    }

    /// With `path` called by a name that its reader knows.
    pub fn calling(self, path: &Path, name: impl Display) -> Self {
        let renamed = |text: String| text.replace(&path.display().to_string(), &name.to_string());
        Self { cause: renamed(self.cause), hint: renamed(self.hint), ..self }
    }

    /// Whether a server said that it has no such file, as opposed to failing to say.
    pub fn is_not_found(&self) -> bool {
        self.not_found
    }

    pub fn with_not_found(self, not_found: bool) -> Self {
        Self { not_found, ..self }
    }

    pub fn io(path: impl AsRef<Path>, error: io::Error) -> Self {
        let hint = match error.kind() {
            ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::IsADirectory => "check the path",
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => "free some disk space and run again",
            _ => "check the path and its permissions",
        };
        Self::new(path.as_ref().display(), error, hint)
    }
}

/// Names the file in the result of an I/O call.
pub trait AtPath<T> {
    fn at(self, path: impl AsRef<Path>) -> Result<T, Error>;
}

impl<T> AtPath<T> for io::Result<T> {
    fn at(self, path: impl AsRef<Path>) -> Result<T, Error> {
        self.map_err(|error| Error::io(path, error))
    }
}

/// Text from an audited file, on one line, so that it cannot pass for a line of ours. It is also valid in XML.
pub fn one_line(text: &str) -> String {
    let is_unsafe = |c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}');
    text.chars().map(|c| if is_unsafe(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}
