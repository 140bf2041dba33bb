//! The keys of a build's cache entries, and the records in them.

use std::fs;
use std::path::Path;

use modelcut_io::{AtPath, Error};
use modelcut_manifests::Digest;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// What the build used of this machine. It holds paths, and so stays in the cache.
pub(super) const USED: &str = "used.json";

pub(super) fn key(inputs: impl std::fmt::Debug) -> Digest {
    Digest::of(format!("{inputs:?}"))
}

pub(super) fn read_json<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

pub(super) fn write_json(path: &Path, value: &impl Serialize) -> Result<(), Error> {
    serde_json::to_vec_pretty(value).map_err(Into::into).and_then(|json| fs::write(path, json)).at(path)
}
