//! A release's files, as a folder or as a zip of the same tree, with `release.json` listing all the others.

mod companions;
mod consumer;
mod draft;
mod index;
mod litter;
mod verification;
mod zipped;

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use modelcut_manifests::release::{self, FileRecord, Release};
use walkdir::WalkDir;

pub use self::draft::{Draft, Sealed};
use self::index::Index;
pub use self::index::Written;
pub use self::litter::is_litter;
pub(crate) use self::litter::is_overlooked;
pub use self::verification::{Check, Trust, Verification};
use crate::disk::{self, Scratch};
use crate::progress::{Progress, Unit};
use crate::{AtPath, Error};

/// Above any `release.json` or signature, and above what the small files of a bundle gain from compression.
const SMALL_BYTES: u64 = 64 << 20;

/// Enough of a `release.json` to reach its `tool`.
const OPENING_BYTES: u64 = 1024;

const RESTORE: &str = "restore the bundle from where it was published";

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
    index: Index,
    /// The text of its signature, which `open` does not check.
    signature: Option<Vec<u8>>,
    root: PathBuf,
    _unpacked: Option<Scratch>,
}

impl Bundle {
    /// Opens a folder, or unpacks a zip to a temporary one.
    pub fn open(path: &Path, progress: &dyn Progress) -> Result<Self, OpenError> {
        let (bundle, found) = Self::load(path, progress)?;
        match bundle.faults(&found, progress)?.as_slice() {
            [] => Ok(bundle),
            faults => Err(damaged(path, faults)),
        }
    }

    /// Whether `path` is a bundle, even a damaged one, as opposed to some package with a `release.json` of its own.
    pub fn is_at(path: &Path) -> bool {
        let opening = |name: &str| match path.is_dir() {
            true => read_start(&path.join(name), OPENING_BYTES).ok(),
            false => zipped::read_start(path, name, OPENING_BYTES),
        };
        let says = |name, words| opening(name).is_some_and(|text| String::from_utf8_lossy(&text).contains(words));
        says(release::FILE_NAME, "\"modelcut ") || says(release::BOM, "\"modelcut\"")
    }

    /// Reads a bundle without checking its files, and returns it with the names of those that are there.
    fn load(path: &Path, progress: &dyn Progress) -> Result<(Self, BTreeSet<String>), OpenError> {
        let (index, found, root, unpacked) = if fs::metadata(path).at(path)?.is_dir() {
            let file = path.join(release::FILE_NAME);
            if !file.is_file() {
                return Err(without_index(path));
            }
            (Index::read(&file, &file.display().to_string())?, list(path)?, path.to_owned(), None)
        } else {
            let folder = Scratch::within(&env::temp_dir())?;
            let (index, found) = zipped::unpack(path, folder.path(), progress)?;
            (index, found, folder.path().to_owned(), Some(folder))
        };
        let signature =
            found.contains(release::SIGNATURE).then(|| read_small(&root.join(release::SIGNATURE))).transpose()?;
        Ok((Self { index, signature, root, _unpacked: unpacked }, found))
    }

    pub fn release(&self) -> &Release {
        &self.index.release
    }

    /// Those that `release.json` lists, itself, and the signature if there is one.
    pub fn files(&self) -> BTreeMap<String, FileRecord> {
        let mut files = self.release().files.clone();
        files.insert(release::FILE_NAME.to_owned(), self.index.record);
        files.extend(self.signature.as_ref().map(|text| (release::SIGNATURE.to_owned(), FileRecord::of(text))));
        files
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Where a file that `release.json` lists is on disk.
    pub fn file(&self, name: &str) -> Result<PathBuf, Error> {
        let unlisted = || Error::new(name, "release.json lists no such file", "cut the release again");
        self.release().files.contains_key(name).then(|| self.root.join(name)).ok_or_else(unlisted)
    }

    /// What publishing adds to a bundle from before bundles held their `config.json` files.
    pub(crate) fn later_configs(&self) -> BTreeMap<String, String> {
        let files = &self.release().files;
        if files.contains_key(release::CONFIG) {
            return BTreeMap::new();
        }
        consumer::configs(self.release(), &self.root)
            .into_iter()
            .filter(|(name, _)| !files.contains_key(name))
            .collect()
    }

    fn faults(&self, found: &BTreeSet<String>, progress: &dyn Progress) -> Result<Vec<String>, Error> {
        let files = &self.release().files;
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
        for variant in self.release().models.iter().flat_map(|model| &model.variants) {
            if files.get(&variant.file) != Some(&FileRecord { sha256: variant.sha256, bytes: variant.bytes }) {
                faults.push(format!("{} is not listed with the digest of its variant", variant.file));
            }
        }
        let mut known = self.files();
        if found.contains(release::CONFIG) {
            let is_there = |(name, text): &(String, String)| {
                read_small(&self.root.join(name)).is_ok_and(|it| it == text.as_bytes())
            };
            known.extend(
                self.later_configs().into_iter().filter(is_there).map(|(name, text)| (name, FileRecord::of(text))),
            );
        }
        let is_extra = |name: &&String| !known.contains_key(*name) && !is_overlooked(name);
        faults.extend(found.iter().filter(is_extra).map(|name| format!("{name} is not listed")));
        Ok(faults)
    }
}

fn read_small(path: &Path) -> Result<Vec<u8>, Error> {
    match read_start(path, SMALL_BYTES + 1)? {
        bytes if bytes.len() as u64 <= SMALL_BYTES => Ok(bytes),
        _ => {
            Err(Error::new(path.display(), "larger than the limit of 64 MiB", "check that this is the file you meant"))
        }
    }
}

fn read_start(path: &Path, limit: u64) -> Result<Vec<u8>, Error> {
    // Opening a named pipe would wait for ever.
    if !fs::metadata(path).at(path)?.is_file() {
        return Err(Error::new(path.display(), "is not a plain file", "check the path"));
    }
    let mut bytes = Vec::new();
    File::open(path).and_then(|file| file.take(limit).read_to_end(&mut bytes)).at(path)?;
    Ok(bytes)
}

pub(crate) fn list(root: &Path) -> Result<BTreeSet<String>, Error> {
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

fn total_bytes<'a>(files: impl Iterator<Item = &'a FileRecord>) -> u64 {
    files.fold(0, |total, file| total.saturating_add(file.bytes))
}

fn without_index(path: &Path) -> OpenError {
    match Bundle::is_at(path) {
        true => OpenError::Damaged(Error::new(path.display(), "release.json is missing", RESTORE)),
        false => not_a_bundle(path, "holds no release.json").into(),
    }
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
    OpenError::Damaged(Error::new(path.display(), cause, RESTORE))
}
