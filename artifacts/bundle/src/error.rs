//! Why a bundle does not open.

use std::path::Path;

use modelcut_io::{Error, one_line};

pub const RESTORE: &str = "restore the bundle from where it was published";

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    /// It is a bundle, but not as a release leaves one.
    #[error("{0}")]
    Damaged(Error),
    #[error(transparent)]
    Unreadable(#[from] Error),
}

pub fn not_a_bundle(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::new(path.display(), cause, "name the folder or the zip that `modelcut release` wrote, such as dist/v0.1.0")
}

pub fn damaged(path: &Path, faults: &[String]) -> OpenError {
    let cause = listed("is not as it was released", faults).unwrap_or_default();
    OpenError::Damaged(Error::new(path.display(), cause, RESTORE))
}

/// A heading and the first of its lines, if there are any.
pub fn listed(heading: &str, lines: &[String]) -> Option<String> {
    const SHOWN: usize = 20;
    let more = (lines.len() > SHOWN).then(|| format!("and {} more", lines.len() - SHOWN));
    let shown = lines.iter().take(SHOWN).map(|line| one_line(line)).chain(more);
    (!lines.is_empty()).then(|| shown.fold(heading.to_owned(), |text, line| format!("{text}\n  {line}")))
}
