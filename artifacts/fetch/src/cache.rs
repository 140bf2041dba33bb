//! The cache of downloads and step results. An entry is a folder that arrives whole, by one rename.
//!
//! It is sealed when it is made and hashed whenever it is used, so nothing may be written into it later.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{self, Path, PathBuf};
use std::sync::Mutex;
use std::time::SystemTime;
use std::{env, fs};

use modelcut_io::disk::{self, Scratch};
use modelcut_io::progress::{Progress, Unit};
use modelcut_io::{AtPath, Error};
use modelcut_manifests::Digest;

use super::seal;

/// Each entry is named by a file's digest and holds that one file, under the name it came with.
pub(crate) const DOWNLOADS: Bucket = Bucket::unsealed("downloads", 1);

/// A kind of entry. Raise the version when the layout of its entries changes, and old ones are left unread.
#[derive(Clone, Copy, Debug)]
pub struct Bucket {
    name: &'static str,
    version: u32,
    is_sealed: bool,
}

impl Bucket {
    pub const fn new(name: &'static str, version: u32) -> Self {
        Self { name, version, is_sealed: true }
    }

    /// For entries that grow after they are made, or whose key is their own digest. Their readers must check them.
    pub const fn unsealed(name: &'static str, version: u32) -> Self {
        Self { name, version, is_sealed: false }
    }

    fn read<T>(self, entry: &Path, read: impl Fn(&Path) -> Option<T>) -> Option<T> {
        (!self.is_sealed || seal::is_intact(entry)).then(|| read(entry))?
    }
}

#[derive(Clone, Debug)]
pub struct Cache {
    root: PathBuf,
    /// Where all but the downloads are, if not under `root`.
    results: Option<PathBuf>,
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
        Self { root: path::absolute(&root).unwrap_or_else(|_| root.as_ref().to_owned()), results: None }
    }

    /// A cache with these downloads, in which everything else must be made again, in `folder`.
    pub fn afresh(&self, folder: &Path) -> Self {
        Self { root: self.root.clone(), results: Some(Self::at(folder).root) }
    }

    /// The entry for `key`. If none is intact, `fill` makes it in an empty folder while other processes wait.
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
        if let Some(value) = self.find(bucket, key, &read) {
            return Ok(value);
        }
        let entry = self.path(bucket, key);
        let _lock = disk::lock(&entry.with_extension("lock"), progress)?;
        if let Some(value) = bucket.read(&entry, &read) {
            return Ok(value);
        }
        let again = format!("The cache's entry in {} is not as it should be; making it again", bucket.name);
        drop(entry.exists().then(|| progress.start(&again, None, Unit::Steps)));
        let scratch = Scratch::within(&self.folder(bucket))?;
        fill(scratch.path())?;
        if bucket.is_sealed {
            seal::apply(scratch.path())?;
        }
        if entry.exists() {
            fs::rename(&entry, scratch.path().with_file_name("damaged")).at(&entry)?;
        }
        fs::rename(scratch.path(), &entry).at(&entry)?;
        let unreadable = || Error::new(entry.display(), "does not read back as it was written", "check the disk");
        Ok(read(&entry).ok_or_else(unreadable)?)
    }

    /// What `read` makes of the entry for `key`, which need not be there.
    pub fn find<T>(&self, bucket: Bucket, key: Digest, read: impl Fn(&Path) -> Option<T>) -> Option<T> {
        self.claim();
        let entry = self.path(bucket, key);
        // Pruning goes by this time. A cache may be mounted read-only.
        let touch = || File::open(&entry).and_then(|entry| entry.set_modified(SystemTime::now()));
        bucket.read(&entry, read).inspect(|_| drop(touch()))
    }

    /// Whether there is an entry for `key`, which may yet turn out to be damaged.
    pub fn has(&self, bucket: Bucket, key: Digest) -> bool {
        self.path(bucket, key).is_dir()
    }

    /// A folder in which another program keeps a cache of its own. It may be missing, if the cache is read-only.
    pub fn lend(&self, bucket: Bucket, key: Digest) -> PathBuf {
        self.claim();
        let folder = self.path(bucket, key);
        fs::create_dir_all(&folder).and_then(|()| File::open(&folder)?.set_modified(SystemTime::now())).ok();
        folder
    }

    /// Only for a bucket whose entries are read at once, and not handed out as paths.
    pub fn forget(&self, bucket: Bucket, key: Digest, progress: &dyn Progress) -> Result<(), Error> {
        self.claim();
        let entry = self.path(bucket, key);
        if !entry.exists() {
            return Ok(());
        }
        let _lock = disk::lock(&entry.with_extension("lock"), progress)?;
        if entry.exists() { disk::remove(&entry) } else { Ok(()) }
    }

    /// Holds off pruning. Entries are handed out as paths, so the claim lasts as long as the process.
    fn claim(&self) {
        static CLAIMS: Mutex<BTreeMap<PathBuf, Option<File>>> = Mutex::new(BTreeMap::new());
        let take = |path: &PathBuf| {
            fs::create_dir_all(&self.root).ok();
            let file = File::options().create(true).read(true).append(true).open(path).or_else(|_| File::open(path));
            file.ok().filter(|file| file.lock_shared().is_ok())
        };
        if let Ok(mut claims) = CLAIMS.lock() {
            claims.entry(self.claim_path()).or_insert_with_key(take);
        }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub(super) fn claim_path(&self) -> PathBuf {
        self.root.join("in-use.lock")
    }

    pub(super) fn folder(&self, bucket: Bucket) -> PathBuf {
        let root = self.results.as_ref().filter(|_| bucket.name != DOWNLOADS.name).unwrap_or(&self.root);
        root.join(format!("{}-v{}", bucket.name, bucket.version))
    }

    pub(super) fn path(&self, bucket: Bucket, key: Digest) -> PathBuf {
        self.folder(bucket).join(key.to_string())
    }
}
