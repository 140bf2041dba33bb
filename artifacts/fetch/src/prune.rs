//! Makes room in the cache, without taking anything from under a process that uses it.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use modelcut_io::disk::{self, Scratch};
use modelcut_io::progress::Progress;
use modelcut_io::{AtPath, Error};
use modelcut_manifests::Digest;
use walkdir::WalkDir;

use super::Cache;

/// An entry, or the part of a download that a later run could resume.
#[derive(Clone, Debug)]
pub struct Stored {
    /// The name of its bucket's folder.
    pub bucket: String,
    pub path: PathBuf,
    pub bytes: u64,
    /// Since it was last made or used.
    pub idle: Duration,
}

/// What may stay. An entry must meet both limits.
#[derive(Clone, Copy, Debug)]
pub struct Retention {
    pub idle: Duration,
    /// The most recently used entries stay, up to this size.
    pub bytes: u64,
}

impl Retention {
    /// Those of `entries` that go.
    pub fn surplus(self, mut entries: Vec<Stored>) -> Vec<Stored> {
        entries.sort_by_key(|entry| entry.idle);
        let mut total = 0;
        entries.retain(|entry| {
            total += entry.bytes;
            entry.idle >= self.idle || total > self.bytes
        });
        entries
    }
}

impl Cache {
    /// Only what has the names that the cache gives: `MODELCUT_CACHE` may be a folder that holds other things too.
    pub fn stored(&self) -> Result<Vec<Stored>, Error> {
        let mut entries = Vec::new();
        for bucket in self.buckets()? {
            for path in keyed(&bucket)?.into_iter().filter(|path| !is_lock(path)) {
                let sizes = WalkDir::new(&path).follow_root_links(false).into_iter().flatten();
                let sizes = sizes.filter_map(|file| file.metadata().ok()).filter(fs::Metadata::is_file);
                let used = path.symlink_metadata().and_then(|entry| entry.modified());
                entries.push(Stored {
                    bucket: bucket.file_name().unwrap_or_default().to_string_lossy().into_owned(),
                    bytes: sizes.map(|file| file.len()).sum(),
                    idle: used.ok().and_then(|used| used.elapsed().ok()).unwrap_or_default(),
                    path,
                });
            }
        }
        Ok(entries)
    }

    /// Waits until no other process uses the cache, and returns what was removed. This one must not have used it.
    pub fn prune(&self, retention: Retention, progress: &dyn Progress) -> Result<Vec<Stored>, Error> {
        if !self.root().exists() {
            return Ok(Vec::new());
        }
        let _alone = disk::lock(&self.claim_path(), progress)?;
        let surplus = retention.surplus(self.stored()?);
        for bucket in self.buckets()? {
            Scratch::sweep(&bucket);
            for lock in keyed(&bucket)?.iter().filter(|path| is_lock(path)) {
                fs::remove_file(lock).at(lock)?;
            }
        }
        surplus.iter().try_for_each(|entry| disk::remove(&entry.path))?;
        Ok(surplus)
    }

    fn buckets(&self) -> Result<Vec<PathBuf>, Error> {
        let is_bucket = |path: &PathBuf| {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let is_versioned = name.rsplit_once("-v").is_some_and(|(_, version)| version.parse::<u32>().is_ok());
            is_versioned && path.is_dir() && !path.is_symlink()
        };
        Ok(if self.root().exists() { children(self.root())?.into_iter().filter(is_bucket).collect() } else { vec![] })
    }
}

/// What is named by a key: entries, their locks and unfinished downloads.
fn keyed(bucket: &Path) -> Result<Vec<PathBuf>, Error> {
    let is_keyed = |path: &PathBuf| {
        let is_ours = path.extension().is_none_or(|extension| extension == "lock" || extension == "partial");
        is_ours && path.file_stem().unwrap_or_default().to_string_lossy().parse::<Digest>().is_ok()
    };
    Ok(children(bucket)?.into_iter().filter(is_keyed).collect())
}

fn is_lock(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "lock")
}

fn children(folder: &Path) -> Result<Vec<PathBuf>, Error> {
    fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect()).at(folder)
}
