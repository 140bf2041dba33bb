//! The inference packages that a project's `package-lock.json` pins.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use base64::Engine;
use modelcut_artifacts::Error;
use modelcut_artifacts::fetch::Fetcher;
use modelcut_manifests::document::Document;
use modelcut_manifests::ledger::Ledger;
use serde::Deserialize;
use sha2::{Digest as _, Sha512};

use super::install::cause;

/// In npm's order of precedence.
const FILE_NAMES: [&str; 2] = ["npm-shrinkwrap.json", "package-lock.json"];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Locked {
    pub name: String,
    pub version: String,
    resolved: Option<String>,
    integrity: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Lock {
    lockfile_version: u32,
    /// Versions 2 and 3: by the folder that each is installed in.
    packages: Option<BTreeMap<String, Entry>>,
    /// Version 1: a tree, by name.
    #[serde(default)]
    dependencies: BTreeMap<String, Nested>,
}

#[derive(Deserialize)]
struct Entry {
    /// Given where the folder's name is an alias.
    name: Option<String>,
    #[serde(default)]
    version: String,
    resolved: Option<String>,
    integrity: Option<String>,
}

#[derive(Deserialize)]
struct Nested {
    #[serde(flatten)]
    entry: Entry,
    #[serde(default)]
    dependencies: BTreeMap<String, Nested>,
}

/// `None` if `project` has no lock file.
pub fn read(project: &Path, ledger: &Ledger) -> Result<Option<BTreeSet<Locked>>, Error> {
    let Some(path) = FILE_NAMES.iter().map(|name| project.join(name)).find(|path| path.exists()) else {
        return Ok(None);
    };
    let refuse =
        |cause: String| Error::new(path.display(), cause, "write it again with `npm install --package-lock-only`");
    let lock: Lock = serde_json::from_str(Document::read(&path)?.text()).map_err(|error| refuse(error.to_string()))?;
    if !(1..=3).contains(&lock.lockfile_version) {
        return Err(refuse(format!("unknown lockfileVersion {}", lock.lockfile_version)));
    }
    let mut all = Vec::new();
    match lock.packages {
        Some(packages) => all.extend(
            packages
                .into_iter()
                .filter_map(|(folder, entry)| Some(Locked::new(folder.rsplit_once("node_modules/")?.1, entry))),
        ),
        None => {
            let mut pending = Vec::from_iter(lock.dependencies);
            while let Some((name, Nested { entry, dependencies })) = pending.pop() {
                all.push(Locked::new(&name, entry));
                pending.extend(dependencies);
            }
        }
    }
    let words: Vec<&String> = ledger.components().values().flat_map(|component| &component.npm).collect();
    Ok(Some(all.into_iter().filter(|locked| words.iter().any(|word| locked.name.contains(*word))).collect()))
}

impl Locked {
    fn new(folder_name: &str, Entry { name, version, resolved, integrity }: Entry) -> Self {
        // Version 1 writes an alias, a path or a link in place of the version.
        if let Some((name, version)) = version.strip_prefix("npm:").and_then(|alias| alias.rsplit_once('@')) {
            return Self { name: name.to_owned(), version: version.to_owned(), resolved, integrity };
        }
        let resolved = resolved.or_else(|| version.contains(':').then(|| version.clone()));
        Self { name: name.unwrap_or_else(|| folder_name.to_owned()), version, resolved, integrity }
    }

    /// The tarball or folder that `npm ci` would install, or why it cannot be had.
    pub fn fetch(&self, project: &Path, fetcher: &Fetcher) -> Result<PathBuf, String> {
        let from_registry = || fetcher.npm(&self.name, &self.version, None).map(|file| file.path).map_err(cause);
        let path = match self.resolved.as_deref().map(|resolved| (resolved, resolved.split_once(':'))) {
            None => from_registry()?,
            // A registry's tarball comes through npm, so that the user's mirror and credentials apply.
            Some((url, Some(("http" | "https", _)))) if url.contains("/-/") => from_registry()?,
            Some((url, Some(("http" | "https", _)))) => fetcher.url(url, None).map_err(cause)?.path,
            Some((_, Some(("file", path))) | (path, None)) => project.join(path),
            Some(_) => return Err("it comes from git; audit its installed folder".to_owned()),
        };
        let digests: Vec<&str> = self
            .integrity
            .iter()
            .flat_map(|all| all.split_whitespace())
            .filter_map(|one| one.strip_prefix("sha512-"))
            .collect();
        if !digests.is_empty()
            && path.is_file()
            && !digests.contains(&sha512(&path).map_err(|error| error.to_string())?.as_str())
        {
            return Err("it does not match the lock file's `integrity`".to_owned());
        }
        Ok(path)
    }
}

fn sha512(path: &Path) -> io::Result<String> {
    let (mut file, mut hasher) = (BufReader::new(File::open(path)?), Sha512::new());
    while let chunk @ [_, ..] = file.fill_buf()? {
        hasher.update(chunk);
        let read = chunk.len();
        file.consume(read);
    }
    Ok(base64::engine::general_purpose::STANDARD.encode(hasher.finalize()))
}
