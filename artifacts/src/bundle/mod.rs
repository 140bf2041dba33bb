//! A release's files, as a folder or as a zip of the same tree, with `release.json` listing all the others.

mod companions;
mod draft;
mod zipped;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{env, fs};

use modelcut_manifests::document::Document;
use modelcut_manifests::release::{self, FileRecord, Release};
use serde::Deserialize;
use walkdir::WalkDir;

pub use self::draft::{Draft, Sealed};
use crate::disk::{self, Scratch};
use crate::progress::{Progress, Unit};
use crate::{AtPath, Error};

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    /// It is a bundle, but its files are not those that were released.
    #[error("{0}")]
    Damaged(Error),
    #[error(transparent)]
    Unreadable(#[from] Error),
}

/// A bundle whose every file has been checked against `release.json`.
pub struct Bundle {
    release: Release,
    root: PathBuf,
    _unpacked: Option<Scratch>,
}

impl Bundle {
    /// Opens a folder, or unpacks a zip to a temporary one.
    pub fn open(path: &Path, progress: &dyn Progress) -> Result<Self, OpenError> {
        let (bundle, found) = if fs::metadata(path).at(path)?.is_dir() {
            let index = path.join(release::FILE_NAME);
            if !index.is_file() {
                return Err(not_a_bundle(path, "holds no release.json").into());
            }
            let release = read_release(&Document::read(&index).map_err(Error::from)?)?;
            (Self { release, root: path.to_owned(), _unpacked: None }, list(path)?)
        } else {
            let folder = Scratch::within(&env::temp_dir())?;
            let (release, found) = zipped::unpack(path, folder.path(), progress)?;
            (Self { release, root: folder.path().to_owned(), _unpacked: Some(folder) }, found)
        };
        match bundle.faults(&found, progress)?.as_slice() {
            [] => Ok(bundle),
            faults => Err(damaged(path, faults)),
        }
    }

    pub fn release(&self) -> &Release {
        &self.release
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Where a file that `release.json` lists is on disk.
    pub fn file(&self, name: &str) -> Result<PathBuf, Error> {
        let unlisted = || Error::new(name, "release.json lists no such file", "cut the release again");
        self.release.files.contains_key(name).then(|| self.root.join(name)).ok_or_else(unlisted)
    }

    fn faults(&self, found: &BTreeSet<String>, progress: &dyn Progress) -> Result<Vec<String>, Error> {
        let files = &self.release.files;
        let task = progress.start("Checking the bundle's hashes", Some(total_bytes(files.values())), Unit::Bytes);
        let mut faults = Vec::new();
        for (name, listed) in files {
            let path = self.root.join(name);
            match fs::metadata(&path).ok().filter(fs::Metadata::is_file).map(|file| file.len()) {
                None => faults.push(format!("{name} is missing")),
                Some(bytes) if bytes != listed.bytes => {
                    faults.push(format!("{name} has {bytes} bytes in place of {}", listed.bytes));
                }
                Some(_) => match disk::sha256(&path, task.as_ref())? {
                    sha256 if sha256 == listed.sha256 => {}
                    sha256 => faults.push(format!("{name} has the sha256 {sha256} in place of {}", listed.sha256)),
                },
            }
        }
        for variant in self.release.models.iter().flat_map(|model| &model.variants) {
            if files.get(&variant.file) != Some(&FileRecord { sha256: variant.sha256, bytes: variant.bytes }) {
                faults.push(format!("{} is not listed with the digest of its variant", variant.file));
            }
        }
        let is_extra = |name: &&String| *name != release::FILE_NAME && !files.contains_key(*name) && !is_litter(name);
        faults.extend(found.iter().filter(is_extra).map(|name| format!("{name} is not listed")));
        Ok(faults)
    }
}

fn read_release(document: &Document) -> Result<Release, Error> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }

    let malformed = |error| Error::new(document.name(), error, "restore the bundle from where it was published");
    let Versioned { version } = serde_json::from_str(document.text()).map_err(malformed)?;
    if version != release::VERSION {
        let cause = format!("has version {version}, and this build reads {}", release::VERSION);
        return Err(Error::new(document.name(), cause, "upgrade modelcut"));
    }
    let release: Release = serde_json::from_str(document.text()).map_err(malformed)?;
    let mut paths = release.files.keys().chain(release.models.iter().map(|model| &model.name));
    if let Some(path) = paths.find(|path| !disk::stays_inside(path)) {
        return Err(Error::new(
            document.name(),
            format!("{path:?} is not a path inside the bundle"),
            "do not trust it",
        ));
    }
    if release.models.is_empty() || release.models.iter().any(|model| model.variants.is_empty()) {
        return Err(Error::new(document.name(), "lists no artifact for a model", "do not trust it"));
    }
    Ok(release)
}

fn list(root: &Path) -> Result<BTreeSet<String>, Error> {
    let mut names = BTreeSet::new();
    for entry in WalkDir::new(root).min_depth(1) {
        let entry = entry.map_err(Into::into).at(root)?;
        if !entry.file_type().is_dir() {
            let parts = entry.path().strip_prefix(root).unwrap_or(entry.path()).iter();
            names.insert(parts.map(|part| part.to_string_lossy()).collect::<Vec<_>>().join("/"));
        }
    }
    Ok(names)
}

/// What a file browser leaves in a folder that it has shown or zipped.
pub fn is_litter(name: &str) -> bool {
    name.starts_with("__MACOSX/") || matches!(name.rsplit('/').next(), Some(".DS_Store" | "Thumbs.db"))
}

fn total_bytes<'a>(files: impl Iterator<Item = &'a FileRecord>) -> u64 {
    files.fold(0, |total, file| total.saturating_add(file.bytes))
}

fn not_a_bundle(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::new(path.display(), cause, "name the folder or the zip that `modelcut release` wrote, such as dist/v0.1.0")
}

fn damaged(path: &Path, faults: &[String]) -> OpenError {
    const SHOWN: usize = 20;
    let mut cause = "its files do not match release.json".to_owned();
    faults.iter().take(SHOWN).for_each(|fault| cause += &format!("\n  {fault}"));
    if faults.len() > SHOWN {
        cause += &format!("\n  and {} more", faults.len() - SHOWN);
    }
    OpenError::Damaged(Error::new(path.display(), cause, "restore the bundle from where it was published"))
}
