//! The zip form of a bundle. One tree always gives the same bytes.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::Path;

use modelcut_io::os_metadata::is_os_metadata;
use modelcut_io::progress::{Counted, Progress, Silent, Task, Unit};
use modelcut_io::{AtPath, Error, disk};
use modelcut_manifests::release::{self, FileRecord};
use zip::result::{ZipError, ZipResult};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, DateTime, System, ZipArchive, ZipWriter};

use crate::error::{OpenError, damaged, not_a_bundle};
use crate::files::{self, SMALL_BYTES, total_bytes};
use crate::index::Index;

/// Weights barely compress, so a zip that grows more than this is no bundle.
const MAX_GROWTH: u64 = 20;

pub(super) fn pack(
    root: &Path,
    files: &BTreeMap<String, FileRecord>,
    out: &Path,
    progress: &dyn Progress,
) -> Result<(), Error> {
    let bytes = total_bytes(files.values());
    disk::require_space(disk::create_parent(out)?, bytes)?;
    let task = progress.start("Packing the zip", Some(bytes), Unit::Bytes);
    let write = || -> ZipResult<()> {
        let mut zip = ZipWriter::new(BufWriter::with_capacity(1 << 18, File::create(out)?));
        let others = files.keys().map(String::as_str).filter(|name| *name != release::FILE_NAME);
        for name in [release::FILE_NAME].into_iter().chain(others) {
            let method = if name.ends_with(".json") { CompressionMethod::Deflated } else { CompressionMethod::Stored };
            let options = SimpleFileOptions::default()
                .compression_method(method)
                .last_modified_time(DateTime::default())
                .system(System::Unix)
                .unix_permissions(0o644)
                .large_file(true);
            zip.start_file(name, options)?;
            io::copy(&mut Counted(File::open(root.join(name))?, task.as_ref()), &mut zip)?;
        }
        Ok(zip.finish()?.into_inner().map_err(io::IntoInnerError::into_error)?.sync_all()?)
    };
    write().map_err(|error| match error {
        ZipError::Io(error) => Error::io(out, error),
        error => Error::io(out, error.into()),
    })
}

/// The outermost that has `file`. Whoever zips a bundle's folder puts its name, or its whole path, before every file's.
fn folder_of<'a>(file: &str, names: &'a [String]) -> Option<&'a str> {
    let prefixes = names.iter().filter(|name| !is_os_metadata(name)).filter_map(|name| name.strip_suffix(file));
    prefixes.filter(|prefix| prefix.is_empty() || prefix.ends_with('/')).min_by_key(|prefix| prefix.len())
}

/// The first bytes of a file at the root of a zip, or of the one folder that has all its files.
pub(super) fn read_start(path: &Path, name: &str, limit: u64) -> Option<Vec<u8>> {
    // The library would search all of any other file for a zip's directory.
    files::read_start(path, 2).ok().filter(|magic| magic == b"PK")?;
    let mut zip = ZipArchive::new(BufReader::new(File::open(path).ok()?)).ok()?;
    let names = Vec::from_iter(zip.file_names().flatten().map(String::from));
    // An app may hold a bundle among its other files, and is still no bundle.
    let is_all =
        |prefix: &&str| names.iter().all(|it| it.starts_with(prefix) || it.ends_with('/') || is_os_metadata(it));
    let prefix = folder_of(name, &names).filter(is_all)?;
    let mut bytes = Vec::new();
    zip.by_name(&format!("{prefix}{name}")).ok()?.take(limit).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

/// Writes a bundle's own files into `into`, and returns its index, if it has one, with the names of all the zip's files.
pub(super) fn unpack(
    path: &Path,
    into: &Path,
    progress: &dyn Progress,
) -> Result<Option<(Index, BTreeSet<String>)>, OpenError> {
    let unreadable = |error: ZipError| not_a_bundle(path, format!("is not a whole zip file ({error})"));
    let mut zip = ZipArchive::new(BufReader::new(File::open(path).at(path)?)).map_err(unreadable)?;
    if zip.has_duplicate_names() {
        return Err(damaged(path, &["two files have one name".to_owned()]));
    }
    let names: Vec<String> =
        zip.file_names().map(|name| Ok(name?.into_owned())).collect::<ZipResult<_>>().map_err(unreadable)?;
    let Some(prefix) = folder_of(release::FILE_NAME, &names) else { return Ok(None) };

    let mut extract = |name: &str, limit: u64, task: &dyn Task| -> Result<(), OpenError> {
        let member = match zip.by_name(&format!("{prefix}{name}")) {
            Err(ZipError::FileNotFound) => return Ok(()),
            member => member.map_err(unreadable)?,
        };
        let target = into.join(name);
        disk::create_parent(&target)?;
        let mut file = BufWriter::with_capacity(1 << 18, File::create(&target).at(&target)?);
        let copied = io::copy(&mut Counted(member.take(limit), task), &mut file);
        match copied.and_then(|_| file.flush()) {
            Err(error) if error.raw_os_error().is_none() => {
                Err(damaged(path, &[format!("{name} is corrupt: {error}")]))
            }
            result => Ok(result.at(&target)?),
        }
    };
    extract(release::FILE_NAME, SMALL_BYTES, &Silent)?;
    extract(release::SIGNATURE, SMALL_BYTES, &Silent)?;
    let index = Index::read(&into.join(release::FILE_NAME), &format!("{}!{}", path.display(), release::FILE_NAME))?;
    let release = &index.release;

    let bytes = total_bytes(release.files.values());
    if bytes > fs::metadata(path).at(path)?.len().saturating_mul(MAX_GROWTH).saturating_add(SMALL_BYTES) {
        return Err(damaged(path, &[format!("the files listed come to {bytes} bytes, far more than the zip holds")]));
    }
    disk::require_space(into, bytes)?;
    let task = progress.start("Unpacking the zip", Some(bytes), Unit::Bytes);
    for (name, listed) in &release.files {
        // One byte more shows a file that is too long.
        extract(name, listed.bytes + 1, task.as_ref())?;
    }
    let files = names.iter().filter(|name| !name.ends_with('/'));
    // A file beside the zipped folder must not pass for the one of that name inside it.
    let in_bundle = |name: &String| match name.strip_prefix(prefix) {
        Some(inner) => inner.to_owned(),
        None if is_os_metadata(name) => name.clone(),
        None => format!("../{name}"),
    };
    Ok(Some((index, files.map(in_bundle).collect())))
}
