//! Keeps the files that a recipe asks for, and refuses any that tells where it was built.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use memchr::memmem;
use modelcut_io::progress::Silent;
use modelcut_io::{AtPath, Error, disk, one_line};
use modelcut_manifests::Digest;
use modelcut_manifests::receipt;
use modelcut_manifests::recipe::{BuildTarget, SOURCE_FOLDER, is_within};
use modelcut_manifests::release::FileRecord;

use super::entry::USED;
use super::{cmake, log, pattern, tools};

/// Copies them from `project` and from the build tree in `work` into `folder`. A link becomes a copy.
pub fn collect(
    label: &str,
    target: &BuildTarget,
    project: &Path,
    work: &Path,
    folder: &Path,
) -> Result<BTreeMap<String, FileRecord>, Error> {
    let private = [Some(work.to_owned()), tools::home().map(|home| home.join(""))];
    let mut records = BTreeMap::new();
    for (place, patterns) in &target.outputs {
        for pattern in patterns {
            let in_source = pattern.strip_prefix(SOURCE_FOLDER);
            let files = in_source.map_or_else(|| pattern::files(work, pattern), |rest| pattern::files(project, rest));
            if files.is_empty() {
                let hint = "correct `outputs`, or add what makes it to `build`; build/ is CMake's binary folder";
                return Err(Error::new(label, format!("the build left no {pattern}"), hint));
            }
            for (inner, path) in files {
                let name = if place.ends_with('/') { format!("{place}{inner}") } else { place.clone() };
                let name = name.trim_start_matches("./");
                if records.contains_key(name) || [receipt::FILE_NAME, log::FILE_NAME, USED].contains(&name) {
                    let hint = "give each its own place in `outputs`; a folder's name ends in /";
                    return Err(Error::new(label, format!("two files would be {name}"), hint));
                }
                if !is_within(name) {
                    return Err(Error::new(label, format!("{name:?} is no name for an output"), "leave it out"));
                }
                let bytes = fs::read(&path).at(&path)?;
                let leak = private.iter().flatten().find_map(|folder| mention(&bytes, folder));
                if let Some(leak) = leak.filter(|_| in_source.is_none()) {
                    let hint = "the project itself writes that path, so patch it or set the option that turns it off";
                    return Err(Error::new(label, format!("{name} holds a path of this machine: {leak}"), hint));
                }
                disk::create_parent(&folder.join(name))?;
                fs::copy(&path, folder.join(name)).at(&path)?;
                records.insert(name.to_owned(), FileRecord { sha256: Digest::of(&bytes), bytes: bytes.len() as u64 });
            }
        }
    }
    Ok(records)
}

/// The `outputs` that were not compiled: they have the bytes of none of its targets, or those of a file of the source.
pub fn copied(outputs: &BTreeMap<String, FileRecord>, work: &Path) -> BTreeSet<String> {
    let sizes: BTreeSet<u64> = outputs.values().map(|output| output.bytes).collect();
    let digests = |files: Vec<PathBuf>| -> BTreeSet<Digest> {
        let candidates = files.iter().filter(|path| path.metadata().is_ok_and(|file| sizes.contains(&file.len())));
        candidates.filter_map(|path| disk::sha256(path, &Silent).ok()).collect()
    };
    let linked = digests(cmake::artifacts(work));
    let in_source = digests(pattern::files(&work.join(SOURCE_FOLDER), "**").into_values().collect());
    let is_copied = |output: &FileRecord| !linked.contains(&output.sha256) || in_source.contains(&output.sha256);
    outputs.iter().filter(|(_, output)| is_copied(output)).map(|(name, _)| name.clone()).collect()
}

/// The first path in `bytes` that begins with `folder`. A home of `/root` is not in `/usr/root/a`.
fn mention(bytes: &[u8], folder: &Path) -> Option<String> {
    let is_inside_a_path = |before: &[u8]| {
        before
            .rsplit(|byte| !(byte.is_ascii_alphanumeric() || b"._-/".contains(byte)))
            .next()
            .is_some_and(|run| run.contains(&b'/') && !run.ends_with(b"/"))
    };
    let mut places = memmem::find_iter(bytes, folder.as_os_str().as_bytes()).map(|start| bytes.split_at(start));
    let (_, rest) = places.find(|(before, _)| !is_inside_a_path(before))?;
    let path: Vec<u8> = rest.iter().copied().take_while(|byte| !byte.is_ascii_control()).take(200).collect();
    Some(one_line(&String::from_utf8_lossy(&path)))
}
