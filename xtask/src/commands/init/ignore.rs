//! Keeps private keys, and the bundles that a release writes, out of the project's repository.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::Path;

use anyhow::Result;
use modelcut_audit::repository;
use modelcut_io::AtPath;

const GITIGNORE: &str = ".gitignore";
/// What the manual calls a private key, which may be made only later.
const USUAL_KEY: &str = "release.key";
/// Far above any key.
const MAX_KEY_BYTES: u64 = 1 << 16;

/// Adds to the current folder's `.gitignore` what it lacks, and gives those patterns.
///
/// Outside a repository it does so only if there is a key, since the folder may become one.
pub fn keys_and_bundles() -> Result<Vec<String>> {
    let files = fs::read_dir(".").at(".")?.flatten().filter(|entry| is_private_key(&entry.path()));
    let mut keys = Vec::from_iter(files.filter_map(|entry| entry.file_name().into_string().ok()));
    if keys.is_empty() && repository(&std::env::current_dir()?).is_none() {
        return Ok(Vec::new());
    }
    keys.retain(|name| name != USUAL_KEY);
    keys.sort();
    let old = match fs::read(GITIGNORE) {
        Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
        bytes => String::from_utf8_lossy(&bytes.at(GITIGNORE)?).into_owned(),
    };
    let escape = |c: char| if "\\*?[ ".contains(c) { format!("\\{c}") } else { c.to_string() };
    let keys = keys.iter().map(|name| format!("/{}", String::from_iter(name.chars().map(escape))));
    let mut patterns = Vec::from_iter([USUAL_KEY.to_owned()].into_iter().chain(keys).chain(["/dist/".to_owned()]));
    patterns.retain(|pattern| !old.lines().any(|line| line.trim_end() == pattern));
    if !patterns.is_empty() {
        let start = if old.is_empty() || old.ends_with('\n') { "" } else { "\n" };
        let mut file = File::options().append(true).create(true).open(GITIGNORE).at(GITIGNORE)?;
        file.write_all(format!("{start}{}\n", patterns.join("\n")).as_bytes()).at(GITIGNORE)?;
    }
    Ok(patterns)
}

fn is_private_key(path: &Path) -> bool {
    let is_marker = |line: &str| line.starts_with("-----BEGIN ") && line.trim_end().ends_with("PRIVATE KEY-----");
    path.metadata().is_ok_and(|file| file.is_file() && file.len() < MAX_KEY_BYTES)
        && fs::read_to_string(path).is_ok_and(|text| text.trim_start_matches('\u{feff}').lines().any(is_marker))
}
