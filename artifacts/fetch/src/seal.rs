//! The digest that a cache entry holds of itself, by which any later change to it shows.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use modelcut_io::os_metadata::is_os_metadata;
use modelcut_io::progress::Silent;
use modelcut_io::{AtPath, Error, disk, side_by_side};
use modelcut_manifests::Digest;
use walkdir::{DirEntry, WalkDir};

/// It lies inside the entry, so that the two arrive by one rename.
const SEAL: &str = ".seal";

pub(super) fn apply(entry: &Path) -> Result<(), Error> {
    fs::write(entry.join(SEAL), digest(entry)?.to_string()).at(entry)
}

/// Whether a cache entry holds just what it was made with.
pub fn is_intact(entry: &Path) -> bool {
    let sealed = fs::read_to_string(entry.join(SEAL));
    sealed.is_ok_and(|sealed| digest(entry).is_ok_and(|found| found.to_string() == sealed))
}

/// Of each file's name, its bytes and whether it can be run, and of where each link leads.
fn digest(entry: &Path) -> Result<Digest, Error> {
    let files = WalkDir::new(entry).sort_by_file_name().min_depth(1).into_iter().collect::<Result<Vec<_>, _>>();
    let line = |file: &DirEntry| {
        let (path, name) = (file.path(), file.path().strip_prefix(entry).unwrap_or(file.path()));
        Ok::<_, Error>(if name == SEAL || is_os_metadata(&name.to_string_lossy()) {
            String::new()
        } else if file.file_type().is_file() {
            let is_program = fs::metadata(path).at(path)?.permissions().mode() & 0o100 != 0;
            format!("{name:?} {is_program} {}\n", disk::sha256(path, &Silent)?)
        } else if file.file_type().is_symlink() {
            format!("{name:?} -> {:?}\n", fs::read_link(path).at(path)?)
        } else {
            String::new()
        })
    };
    Ok(Digest::of(side_by_side(&files.map_err(Into::into).at(entry)?, line)?.concat()))
}
