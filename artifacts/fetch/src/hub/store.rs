//! One model's part of the Hugging Face cache, laid out and locked as `huggingface_hub` does it.
//!
//! ```text
//! .locks/models--ORG--NAME/CHECKSUM.lock
//! models--ORG--NAME/blobs/CHECKSUM             a file's bytes
//!                   snapshots/COMMIT/PATH      a link to its blob
//!                   refs/BRANCH                a commit
//!                   trees/COMMIT.json          every file of that commit
//!                   .no_exist/COMMIT/PATH      empty: the commit has no such file
//! ```

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::Duration;

use modelcut_io::progress::Progress;
use modelcut_io::{AtPath, Error, disk};
use modelcut_manifests::Digest;
use modelcut_manifests::manifest::{HubModel, is_hub_id};
use serde::{Deserialize, Serialize};

use crate::download::Checksum;

const LISTING_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub(super) struct Listing {
    format_version: u32,
    pub files: RemoteFiles,
}

impl Default for Listing {
    fn default() -> Self {
        Self { format_version: LISTING_VERSION, files: BTreeMap::new() }
    }
}

impl Listing {
    /// Checksums become file names, so one that is anything but digits must get no further.
    pub fn is_sound(&self) -> bool {
        let is_sound = |entry: &RemoteFile| is_hub_id(&entry.checksum().to_string());
        self.format_version == LISTING_VERSION && self.files.values().all(is_sound)
    }
}

pub type RemoteFiles = BTreeMap<String, RemoteFile>;

/// A file of a repository, as its listing describes it.
#[derive(Serialize, Deserialize)]
pub struct RemoteFile {
    pub size: u64,
    pub blob_id: String,
    /// The Hub states it only for the large files of Git LFS.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lfs_sha256: Option<Digest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lfs_size: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub xet_hash: Option<String>,
}

impl RemoteFile {
    pub fn is_copy_of(&self, path: &Path) -> Result<bool, Error> {
        Ok(self.checksum().recompute(path)? == self.checksum())
    }

    /// A large file's `blob_id` is that of the pointer which git holds in its place.
    pub(super) fn checksum(&self) -> Checksum {
        match (self.lfs_sha256, &self.xet_hash) {
            (Some(sha256), _) => Checksum::Sha256(sha256),
            (None, Some(hash)) => Checksum::Xet(hash.to_lowercase()),
            (None, None) => Checksum::GitBlob(self.blob_id.to_lowercase()),
        }
    }
}

pub(super) struct Store {
    root: PathBuf,
    locks: PathBuf,
}

impl Store {
    pub fn new(cache: &Path, model: &HubModel) -> Self {
        let name = format!("models--{}", model.id().replace('/', "--"));
        Self { root: cache.join(&name), locks: cache.join(".locks").join(name) }
    }

    pub fn snapshot(&self, commit: &str) -> PathBuf {
        self.root.join("snapshots").join(commit)
    }

    /// The commit that a branch last pointed to, and how long ago that was noted.
    pub fn recall(&self, branch: &str) -> Option<(String, Duration)> {
        let path = self.root.join("refs").join(branch);
        let commit = fs::read_to_string(&path).ok().filter(|commit| is_hub_id(commit))?;
        Some((commit, fs::metadata(path).ok()?.modified().ok()?.elapsed().unwrap_or(Duration::MAX)))
    }

    pub fn remember(&self, branch: &str, commit: &str) {
        self.note(&self.root.join("refs").join(branch), commit.as_bytes());
    }

    pub fn listing(&self, commit: &str) -> Option<Listing> {
        serde_json::from_slice(&fs::read(self.listing_path(commit)).ok()?).ok().filter(Listing::is_sound)
    }

    pub fn keep_listing(&self, commit: &str, listing: &Listing) {
        if let Ok(json) = serde_json::to_vec_pretty(listing) {
            self.note(&self.listing_path(commit), &json);
        }
    }

    pub fn known_absent(&self, commit: &str, file: &str) -> bool {
        self.root.join(".no_exist").join(commit).join(file).exists()
    }

    /// Puts `file` in the snapshot, calling `download` with a path to complete only if its blob is not here.
    pub fn ensure(
        &self,
        commit: &str,
        file: &str,
        entry: &RemoteFile,
        progress: &dyn Progress,
        download: impl FnOnce(&Path) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let is_whole = |path: &Path| fs::metadata(path).is_ok_and(|file| file.len() == entry.size);
        let link = self.snapshot(commit).join(file);
        if is_whole(&link) {
            return Ok(());
        }
        let name = entry.checksum().to_string();
        let _lock = disk::lock(&self.locks.join(format!("{name}.lock")), progress)?;
        let blob = self.root.join("blobs").join(&name);
        if !is_whole(&blob) {
            let partial = blob.with_extension("incomplete");
            download(&partial)?;
            fs::rename(&partial, &blob).at(&blob)?;
        }
        if is_whole(&link) {
            return Ok(());
        }
        disk::create_parent(&link)?;
        fs::remove_file(&link).ok();
        let target = format!("{}../../blobs/{name}", "../".repeat(file.matches('/').count()));
        // Where there are no links, the snapshot holds the bytes themselves.
        symlink(&target, &link).or_else(|_| fs::rename(&blob, &link)).at(&link)
    }

    fn listing_path(&self, commit: &str) -> PathBuf {
        self.root.join("trees").join(format!("{commit}.json"))
    }

    /// Best effort: notes only spare requests, and a cache may be mounted read-only.
    fn note(&self, path: &Path, contents: &[u8]) {
        disk::replace(path, contents, &self.locks).ok();
    }
}
