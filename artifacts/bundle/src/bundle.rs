//! A bundle that has been opened.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::{env, fs};

use modelcut_io::disk::Scratch;
use modelcut_io::progress::Progress;
use modelcut_io::{AtPath, Error};
use modelcut_manifests::fleet::Table;
use modelcut_manifests::release::{self, FileRecord, Release};

use crate::error::{OpenError, RESTORE, not_a_bundle};
use crate::files::{list, read_defaults, read_small, read_start};
use crate::index::Index;
use crate::zipped;

/// Enough of a `release.json` to reach its `tool`.
const OPENING_BYTES: u64 = 1024;

/// A bundle that has passed every [`Check`](crate::Check). There is no other way to its record.
pub struct Bundle {
    pub(crate) index: Index,
    /// The text of its signature. Without a key, nothing shows whose it is.
    pub(crate) signature: Option<Vec<u8>>,
    root: PathBuf,
    /// The names of the files that are there, whether or not they are listed.
    pub(crate) found: BTreeSet<String>,
    /// The folders that were made to hold its files.
    pub(crate) temporary: Vec<Scratch>,
}

impl Bundle {
    /// Whether `path` is a bundle, even a damaged one, as opposed to some package with a `release.json` of its own.
    pub fn is_at(path: &Path) -> bool {
        let opening = |name: &str| match path.is_dir() {
            true => read_start(&path.join(name), OPENING_BYTES).ok(),
            false => zipped::read_start(path, name, OPENING_BYTES),
        };
        let says = |name, words| opening(name).is_some_and(|text| String::from_utf8_lossy(&text).contains(words));
        says(release::FILE_NAME, "\"modelcut ") || says(release::BOM, "\"modelcut\"")
    }

    /// Reads a bundle without checking its files.
    pub(crate) fn load(path: &Path, progress: &dyn Progress) -> Result<Self, OpenError> {
        let (index, found, root, unpacked) = if fs::metadata(path).at(path)?.is_dir() {
            let file = path.join(release::FILE_NAME);
            if !file.is_file() {
                return Err(without_index(path));
            }
            (Index::read(&file, &file.display().to_string())?, list(path)?, path.to_owned(), None)
        } else {
            let folder = Scratch::within(&env::temp_dir())?;
            let (index, found) = zipped::unpack(path, folder.path(), progress)?.ok_or_else(|| without_index(path))?;
            (index, found, folder.path().to_owned(), Some(folder))
        };
        let signature =
            found.contains(release::SIGNATURE).then(|| read_small(&root.join(release::SIGNATURE))).transpose()?;
        Ok(Self { index, signature, root, found, temporary: Vec::from_iter(unpacked) })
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

    /// Its `defaults.json`.
    pub fn defaults(&self) -> Result<Table, Error> {
        read_defaults(&self.root)
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Where a file that `release.json` lists is on disk.
    pub fn file(&self, name: &str) -> Result<PathBuf, Error> {
        let unlisted = || Error::new(name, "release.json lists no such file", "cut the release again");
        self.release().files.contains_key(name).then(|| self.root.join(name)).ok_or_else(unlisted)
    }
}

fn without_index(path: &Path) -> OpenError {
    match Bundle::is_at(path) {
        true => OpenError::Damaged(Error::new(path.display(), "release.json is missing", RESTORE)),
        false => not_a_bundle(path, "holds no release.json").into(),
    }
}
