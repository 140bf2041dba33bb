//! Ways to touch the disk that survive a kill, a second process and a hostile file name.

use std::fs::{self, File, Permissions, TryLockError};
use std::io::{ErrorKind, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::progress::{Counted, Progress, Task, Unit};
use crate::{AtPath, Digest, Error};

/// A private folder to work in, removed when dropped or, after a kill, by the next one made beside it.
pub struct Scratch {
    path: PathBuf,
    _holder: TempDir,
    _lock: File,
    /// Last, so that it is dropped once the holder has gone.
    _parents: NewFolders,
}

/// Folders that were made for some work, innermost first. Those that it leaves empty are removed.
#[derive(Default)]
struct NewFolders(Vec<PathBuf>);

impl Drop for NewFolders {
    fn drop(&mut self) {
        self.0.iter().for_each(|folder| _ = fs::remove_dir(folder));
    }
}

impl Scratch {
    const PREFIX: &str = ".modelcut-scratch-";

    /// What is made here can be renamed into `parent`, which is on the same file system.
    pub fn within(parent: &Path) -> Result<Self, Error> {
        fs::create_dir_all(parent).at(parent)?;
        Self::sweep(parent);
        let private = Permissions::from_mode(0o700);
        let holder =
            tempfile::Builder::new().prefix(Self::PREFIX).permissions(private).tempdir_in(parent).at(parent)?;
        // The lock is held before it has the name that a sweep looks for.
        let claim = holder.path().join("claim");
        let lock = File::create(&claim).at(&claim)?;
        lock.lock().and_then(|()| fs::rename(&claim, holder.path().join("lock"))).at(&claim)?;
        let path = holder.path().join("work");
        fs::create_dir(&path).at(&path)?;
        Ok(Self { path, _holder: holder, _lock: lock, _parents: NewFolders::default() })
    }

    /// For a folder of the user's: if `parent` has to be made and gets nothing, it goes again.
    pub fn without_trace(parent: &Path) -> Result<Self, Error> {
        let absent = parent.ancestors().take_while(|folder| folder.symlink_metadata().is_err());
        let parents = NewFolders(absent.map(Path::to_owned).collect());
        // Another process may take its own new `parent` away between our making it and our using it.
        let scratch = Self::within(parent).or_else(|_| Self::within(parent))?;
        Ok(Self { _parents: parents, ..scratch })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether `path` has the name that one would have.
    pub fn is_one(path: &Path) -> bool {
        path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(Self::PREFIX))
    }

    /// Best effort: what cannot be removed costs only space.
    pub fn sweep(parent: &Path) {
        for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
            let unlocked = || {
                match File::options().write(true).open(entry.path().join("lock")) {
                    Ok(lock) => lock.try_lock().is_ok(),
                    // Its maker was killed before locking it, or while removing it, or is about to lock it.
                    Err(error) => error.kind() == ErrorKind::NotFound && is_old(&entry.path()),
                }
            };
            if Self::is_one(&entry.path()) && unlocked() {
                fs::remove_dir_all(entry.path()).ok();
            }
        }
    }
}

fn is_old(path: &Path) -> bool {
    let age = fs::metadata(path).and_then(|it| it.modified()).ok().and_then(|time| time.elapsed().ok());
    age.is_some_and(|age| age.as_secs() > 3600)
}

/// Takes a file's or a folder's name away at once, so that a kill cannot leave half of it there.
pub fn remove(path: &Path) -> Result<(), Error> {
    // A rename needs no room, and a full disk is when this matters most.
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let doomed = path.with_file_name(format!("{}{name}", Scratch::PREFIX));
    if path.is_dir() && !path.is_symlink() {
        fs::remove_dir_all(&doomed).ok();
        fs::rename(path, &doomed).at(path)?;
        // A sweep may be removing it too.
        fs::remove_dir_all(&doomed).or_else(|error| if doomed.exists() { Err(error) } else { Ok(()) }).at(&doomed)
    } else {
        fs::remove_file(path).at(path)
    }
}

/// Takes an exclusive lock, which lasts until the file is dropped or the process ends.
pub fn lock(path: &Path, progress: &dyn Progress) -> Result<File, Error> {
    create_parent(path)?;
    let file = File::options().create(true).append(true).open(path).at(path)?;
    match file.try_lock() {
        Ok(()) => {}
        Err(TryLockError::WouldBlock) => {
            let _waiting = progress.start("Waiting for another process", None, Unit::Steps);
            file.lock().at(path)?;
        }
        Err(TryLockError::Error(error)) => return Err(Error::io(path, error)),
    }
    Ok(file)
}

/// Creates the folder that `path` is to be in, and returns it.
pub fn create_parent(path: &Path) -> Result<&Path, Error> {
    let parent = path.parent().unwrap_or(Path::new(""));
    fs::create_dir_all(parent).at(parent)?;
    Ok(parent)
}

/// Writes a whole file or nothing, by way of a sibling in `staging`, which is on the same file system.
pub fn replace(path: &Path, contents: &[u8], staging: &Path) -> Result<(), Error> {
    create_parent(path)?;
    let scratch = Scratch::within(staging)?;
    let draft = scratch.path().join("draft");
    fs::write(&draft, contents).and_then(|()| fs::rename(&draft, path)).at(path)
}

/// Refuses to replace a file of the user's, unless it is empty or its first bytes show that it is of this `kind`.
pub fn require_replaceable(path: &Path, kind: &str, is_of_kind: impl Fn(&[u8]) -> bool) -> Result<(), Error> {
    let Ok(existing) = fs::metadata(path) else { return Ok(()) };
    if !existing.is_file() {
        return Err(Error::new(path.display(), "it exists and is not a file", "name the file to write"));
    }
    let mut start = Vec::new();
    File::open(path).and_then(|file| file.take(1024).read_to_end(&mut start)).at(path)?;
    if start.is_empty() || is_of_kind(&start) {
        return Ok(());
    }
    let cause = format!("exists and is not {kind}, so it is not replaced");
    Err(Error::new(path.display(), cause, "write to another path, or remove the file first"))
}

/// Refuses to begin writing `bytes` into a folder that has no room for them.
pub fn require_space(folder: &Path, bytes: u64) -> Result<(), Error> {
    match fs4::available_space(folder) {
        Ok(free) if free < bytes => Err(Error::new(
            folder.display(),
            format!("{} MB are needed, and {} MB are free", bytes.div_ceil(1_000_000), free / 1_000_000),
            "free some disk space and run again",
        )),
        // Some file systems cannot tell; the write itself then reports a full disk.
        _ => Ok(()),
    }
}

/// Whether a `/`-separated path from an untrusted source stays inside the folder it is joined to, on any system.
pub fn stays_inside(path: &str) -> bool {
    let plain = |part: &str| !matches!(part, "" | "." | "..");
    path.split('/').all(plain) && !path.contains(|c: char| c == '\\' || c == ':' || c.is_control())
}

pub fn sha256(path: &Path, task: &dyn Task) -> Result<Digest, Error> {
    File::open(path).and_then(|file| Digest::of_reader(Counted(file, task))).at(path)
}
