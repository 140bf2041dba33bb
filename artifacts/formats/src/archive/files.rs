//! Walks one file on disk, or the files of a folder.

use std::fs::{self, File};
use std::path::Path;

use modelcut_io::{AtPath, Error, one_line};
use walkdir::{DirEntry, WalkDir};

use super::unpack::{self, Stop};
use super::{Found, Walker, bad_download};

impl Walker<'_> {
    /// Walks one file, which paths call `name`. It is an error if the file itself cannot be read.
    pub fn file(&mut self, path: &Path, name: &str) -> Result<(), Error> {
        if !path.metadata().at(path)?.is_file() {
            return Err(Error::new(path.display(), "not a regular file", "name a file or a folder"));
        }
        match unpack::file(self, File::open(path).at(path)?, name, true) {
            Ok(()) => Ok(()),
            Err(Stop::Refused(error)) => Err(error),
            Err(Stop::Unreadable(cause)) => Err(unreadable(name, &cause)),
        }
    }

    /// Walks every file under `root`, but for its children named in `skip`.
    /// Paths are relative to `root`, after `prefix`.
    pub fn folder(&mut self, root: &Path, prefix: &str, skip: &[&str]) -> Result<(), Error> {
        let root = root.canonicalize().at(root)?;
        let is_skipped = |path: &Path| skip.iter().any(|name| path.starts_with(root.join(name)));
        let is_walked = |path: &Path| path.starts_with(&root) && !is_skipped(path);
        let path_of = |location: &Path| {
            let parts = location.strip_prefix(&root).unwrap_or(location).iter().map(|part| part.to_string_lossy());
            format!("{prefix}{}", parts.collect::<Vec<_>>().join("/"))
        };
        for entry in WalkDir::new(&root).sort_by_file_name().into_iter().filter_entry(|entry| is_walked(entry.path())) {
            let location = entry.as_ref().map_or_else(|error| error.path().unwrap_or(&root), DirEntry::path);
            let path = path_of(location);
            let result = match &entry {
                Ok(entry) if entry.file_type().is_file() => self.child(location, &path),
                Ok(entry) if entry.path_is_symlink() => {
                    self.link(location, &path, |target| is_walked(target).then(|| path_of(target)))
                }
                Ok(_) => Ok(()),
                Err(error) => Err(Stop::Unreadable(error.io_error().map_or(String::new(), ToString::to_string))),
            };
            match result {
                Ok(()) => {}
                Err(Stop::Unreadable(cause)) => (self.sink)(Found::Unreadable { path, cause })?,
                Err(Stop::Refused(error)) => return Err(error),
            }
        }
        Ok(())
    }

    fn child(&mut self, location: &Path, path: &str) -> Result<(), Stop> {
        unpack::file(self, File::open(location).map_err(|error| Stop::Unreadable(error.to_string()))?, path, false)
    }

    /// What a link names ships too, so it is read unless the walk comes to it anyway.
    fn link(&mut self, location: &Path, path: &str, walked_as: impl Fn(&Path) -> Option<String>) -> Result<(), Stop> {
        let cause = match fs::canonicalize(location).map(|target| (walked_as(&target), target)) {
            Ok((Some(target), _)) => {
                return (self.sink)(Found::Link { path: path.to_owned(), target }).map_err(Stop::Refused);
            }
            Ok((None, target)) if target.is_file() => return self.child(&target, path),
            Ok((None, target)) => target.is_dir().then_some("it links to a folder outside the target"),
            Err(_) => bad_download::fault(path, &[]).map(|_| "it is a link to nothing"),
        };
        cause.map_or(Ok(()), |cause| Err(Stop::Unreadable(cause.to_owned())))
    }
}

/// The error for a target that cannot be read at all.
pub fn unreadable(name: &str, cause: &str) -> Error {
    Error::new(name, one_line(cause), "check that this is the whole file, and the one you meant")
}
