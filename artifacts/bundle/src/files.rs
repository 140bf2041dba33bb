//! Reading the files of a bundle that has not been checked yet.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use modelcut_io::{AtPath, Error};
use modelcut_manifests::document::Document;
use modelcut_manifests::fleet::{Table, table};
use modelcut_manifests::release::FileRecord;
use walkdir::WalkDir;

/// Above any `release.json` or signature, and above what the small files of a bundle gain from compression.
pub const SMALL_BYTES: u64 = 64 << 20;

pub fn read_small(path: &Path) -> Result<Vec<u8>, Error> {
    let bytes = read_start(path, SMALL_BYTES + 1)?;
    if bytes.len() as u64 > SMALL_BYTES {
        return Err(Error::new(
            path.display(),
            "larger than the limit of 64 MiB",
            "check that this is the file you meant",
        ));
    }
    Ok(bytes)
}

pub fn read_start(path: &Path, limit: u64) -> Result<Vec<u8>, Error> {
    // Opening a named pipe would wait for ever.
    if !fs::metadata(path).at(path)?.is_file() {
        return Err(Error::new(path.display(), "is not a plain file", "check the path"));
    }
    let mut bytes = Vec::new();
    File::open(path).and_then(|file| file.take(limit).read_to_end(&mut bytes)).at(path)?;
    Ok(bytes)
}

pub fn read_defaults(root: &Path) -> Result<Table, Error> {
    Table::parse(&Document::read(&root.join(table::FILE_NAME))?)
}

pub fn list(root: &Path) -> Result<BTreeSet<String>, Error> {
    let mut names = BTreeSet::new();
    for entry in WalkDir::new(root).min_depth(1) {
        let entry = entry.map_err(Into::into).at(root)?;
        if !entry.file_type().is_dir() {
            names.insert(entry.path().strip_prefix(root).unwrap_or(entry.path()).display().to_string());
        }
    }
    Ok(names)
}

pub fn total_bytes<'a>(files: impl Iterator<Item = &'a FileRecord>) -> u64 {
    files.fold(0, |total, file| total.saturating_add(file.bytes))
}
