//! `release.json` as a file.

use std::path::Path;

use modelcut_io::{Error, disk};
use modelcut_manifests::release::{self, FileRecord, Release};
use serde::Deserialize;

use crate::checksum;
use crate::error::{OpenError, RESTORE};
use crate::files::read_small;

#[derive(Deserialize)]
struct Header {
    version: u32,
}

pub struct Index {
    pub release: Release,
    /// Of the very bytes that `release` was read from.
    pub record: FileRecord,
    pub is_intact: bool,
}

impl Index {
    /// Errors call the file `name`.
    pub fn read(path: &Path, name: &str) -> Result<Self, OpenError> {
        let bytes = read_small(path)?;
        let text = String::from_utf8_lossy(&bytes);
        let json = text.trim_start_matches('\u{feff}');
        let damaged = |error| OpenError::Damaged(Error::new(name, error, RESTORE));

        let Header { version } = serde_json::from_str(json).map_err(damaged)?;
        if version != release::VERSION {
            let cause = format!("has version {version}, and this build reads {}", release::VERSION);
            return Err(Error::new(name, cause, "upgrade modelcut").into());
        }
        let is_intact = checksum::holds(&text) == Some(true);
        let release: Release = serde_json::from_str(json).map_err(|error| match is_intact {
            true => Error::new(name, error, "upgrade modelcut; a later one wrote this bundle").into(),
            false => damaged(error),
        })?;

        require_inside(release.files.keys().chain(release.models.iter().map(|model| &model.name)), name)?;
        if release.models.is_empty() || release.models.iter().any(|model| model.variants.is_empty()) {
            return Err(Error::new(name, "lists no artifact for a model", "do not trust it").into());
        }
        Ok(Self { release, record: FileRecord::of(&bytes), is_intact })
    }
}

/// Refuses the `record` that names these paths, if one would lead out of a bundle.
pub fn require_inside<'a>(mut paths: impl Iterator<Item = &'a String>, record: &str) -> Result<(), Error> {
    let refuse = |path| Err(Error::new(record, format!("{path:?} is not a path inside the bundle"), "do not trust it"));
    paths.find(|path| !disk::stays_inside(path)).map_or(Ok(()), refuse)
}
