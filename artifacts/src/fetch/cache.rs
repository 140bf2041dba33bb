//! The cache of downloads and step results. An entry is a folder that arrives whole, by one rename.

use std::path::{self, Path, PathBuf};
use std::{env, fs};

use modelcut_manifests::Digest;

use crate::disk::{self, Scratch};
use crate::progress::Progress;
use crate::{AtPath, Error};

/// A kind of entry. Raise the version when the layout of its entries changes, and old ones are left unread.
#[derive(Clone, Copy, Debug)]
pub struct Bucket {
    name: &'static str,
    version: u32,
}

impl Bucket {
    pub const fn new(name: &'static str, version: u32) -> Self {
        Self { name, version }
    }
}

#[derive(Clone, Debug)]
pub struct Cache {
    root: PathBuf,
}

impl Cache {
    /// `MODELCUT_CACHE`, or else the platform's cache folder.
    pub fn from_env() -> Result<Self, Error> {
        let named = env::var_os("MODELCUT_CACHE").filter(|root| !root.is_empty()).map(PathBuf::from);
        let root = named.or_else(|| Some(dirs::cache_dir()?.join("modelcut")));
        root.map(Self::at).ok_or_else(|| Error::new("cache", "there is no home folder", "set MODELCUT_CACHE"))
    }

    pub fn at(root: impl AsRef<Path>) -> Self {
        // Entries are handed to child processes, which may run in another folder.
        Self { root: path::absolute(&root).unwrap_or_else(|_| root.as_ref().to_owned()) }
    }

    /// The entry for `key`. If there is none, `fill` makes it in an empty folder while other processes wait.
    pub fn entry<E: From<Error>>(
        &self,
        bucket: Bucket,
        key: Digest,
        progress: &dyn Progress,
        fill: impl FnOnce(&Path) -> Result<(), E>,
    ) -> Result<PathBuf, E> {
        self.checked_entry(bucket, key, progress, |entry| entry.is_dir().then(|| entry.to_owned()), fill)
    }

    /// What `read` makes of the entry for `key`. An entry that it rejects is damaged, and is made again.
    pub fn checked_entry<T, E: From<Error>>(
        &self,
        bucket: Bucket,
        key: Digest,
        progress: &dyn Progress,
        read: impl Fn(&Path) -> Option<T>,
        fill: impl FnOnce(&Path) -> Result<(), E>,
    ) -> Result<T, E> {
        let entry = self.path(bucket, key);
        if let Some(value) = read(&entry) {
            return Ok(value);
        }
        let _lock = disk::lock(&entry.with_extension("lock"), progress)?;
        if let Some(value) = read(&entry) {
            return Ok(value);
        }
        let scratch = Scratch::within(&self.folder(bucket))?;
        fill(scratch.path())?;
        if entry.exists() {
            fs::rename(&entry, scratch.path().with_file_name("damaged")).at(&entry)?;
        }
        fs::rename(scratch.path(), &entry).at(&entry)?;
        let unreadable = || Error::new(entry.display(), "does not read back as it was written", "check the disk");
        Ok(read(&entry).ok_or_else(unreadable)?)
    }

    pub(super) fn folder(&self, bucket: Bucket) -> PathBuf {
        self.root.join(format!("{}-v{}", bucket.name, bucket.version))
    }

    pub(super) fn path(&self, bucket: Bucket, key: Digest) -> PathBuf {
        self.folder(bucket).join(key.to_string())
    }
}
