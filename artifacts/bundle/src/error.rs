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
    const SHOWN: usize = 20;
    let mut cause = "is not as it was released".to_owned();
    faults.iter().take(SHOWN).for_each(|fault| cause += &format!("\n  {}", one_line(fault)));
    if faults.len() > SHOWN {
        cause += &format!("\n  and {} more", faults.len() - SHOWN);
    }
    OpenError::Damaged(Error::new(path.display(), cause, RESTORE))
}
