//! Finds files by a path in which `*` is any part of a name, and `**` any folders.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use modelcut_manifests::ledger::wildcard_matches;

/// The files under `root` that match, each by its path from the last folder that the pattern spells out.
pub fn files(root: &Path, pattern: &str) -> BTreeMap<String, PathBuf> {
    let mut parts: Vec<&str> = pattern.split('/').collect();
    let fixed = parts.iter().take(parts.len() - 1).take_while(|part| !part.contains('*')).count();
    if parts.last() == Some(&"**") {
        parts.push("*");
    }
    let (folders, rest) = parts.split_at(fixed);
    let mut found = BTreeMap::new();
    search(&root.join(folders.join("/")), "", rest, &mut found);
    found
}

fn search(folder: &Path, prefix: &str, parts: &[&str], found: &mut BTreeMap<String, PathBuf>) {
    let Some((&part, rest)) = parts.split_first() else { return };
    if part == "**" {
        search(folder, prefix, rest, found);
    }
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let (path, name) = (entry.path(), entry.file_name().to_string_lossy().into_owned());
        if name == ".git" || !wildcard_matches(part, &name) {
            continue;
        }
        if rest.is_empty() && path.is_file() {
            found.insert(format!("{prefix}{name}"), path);
        // A link to a folder is not followed, as it may lead in a circle.
        } else if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            search(&path, &format!("{prefix}{name}/"), if part == "**" { parts } else { rest }, found);
        }
    }
}
