//! A release's files, as a folder or as a zip of the same tree, with `release.json` listing all the others.

mod accounts;
pub mod attest;
mod checks;
pub mod checksum;
mod companions;
mod consumer;
mod draft;
mod edition;
mod index;
mod private;
pub mod publish;
mod published;
mod s3;
pub mod sign;
mod verification;
mod zipped;

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use modelcut_io::disk::Scratch;
use modelcut_io::os_metadata::{is_os_metadata, is_overlooked};
use modelcut_io::progress::Progress;
use modelcut_io::{AtPath, Error, one_line};
use modelcut_manifests::audit::Audit;
use modelcut_manifests::release::{self, FileRecord, Release};
use walkdir::WalkDir;

pub use self::checks::Check;
pub use self::draft::{Draft, Sealed};
pub use self::edition::Edition;
use self::index::Index;
pub use self::index::Written;
pub use self::private::{Private, Redaction};
pub use self::published::Published;
pub use self::verification::{Trust, Verification, Waived};

/// Above any `release.json` or signature, and above what the small files of a bundle gain from compression.
const SMALL_BYTES: u64 = 64 << 20;

/// Enough of a `release.json` to reach its `tool`.
const OPENING_BYTES: u64 = 1024;

const RESTORE: &str = "restore the bundle from where it was published";

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    /// It is a bundle, but not as a release leaves one.
    #[error("{0}")]
    Damaged(Error),
    #[error(transparent)]
    Unreadable(#[from] Error),
}

/// A bundle that has passed every [`Check`]. There is no other way to its record.
pub struct Bundle {
    index: Index,
    /// The text of its signature. Without a key, nothing shows whose it is.
    signature: Option<Vec<u8>>,
    root: PathBuf,
    /// The folders that were made to hold its files.
    temporary: Vec<Scratch>,
}

impl Bundle {
    /// Opens a folder, or unpacks a zip to a temporary one. It refuses all that `verify` would without a key.
    pub fn open(path: &Path, progress: &dyn Progress) -> Result<Self, OpenError> {
        let (bundle, found) = Self::load(path, progress)?;
        let faults = bundle.faults(&found, (bundle.signature.as_deref(), release::SIGNATURE), None, progress)?;
        match Vec::from_iter(faults.into_values().flatten()).as_slice() {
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
        Ok((Self { index, signature, root, temporary: Vec::from_iter(unpacked) }, found))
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

    /// Of the runtime, of each package that ships, and of each source build.
    fn audits(&self) -> impl Iterator<Item = &Audit> {
        self.release().audits.iter().chain(self.release().builds.iter().map(|build| &build.audit))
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
    let mut cause = "is not as it was released".to_owned();
    faults.iter().take(SHOWN).for_each(|fault| cause += &format!("\n  {}", one_line(fault)));
    if faults.len() > SHOWN {
        cause += &format!("\n  and {} more", faults.len() - SHOWN);
    }
    OpenError::Damaged(Error::new(path.display(), cause, RESTORE))
}
