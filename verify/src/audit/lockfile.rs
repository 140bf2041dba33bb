//! The inference packages that a project's `package-lock.json` pins.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use base64::Engine;
use modelcut_artifacts::fetch::redact;
use modelcut_artifacts::{Error, one_line};
use modelcut_manifests::document::Document;
use modelcut_manifests::ledger::Ledger;
use serde::Deserialize;
use sha1::Sha1;
use sha2::{Digest, Sha256, Sha384, Sha512};

use super::Sources;
use super::install::cause;
use super::metadata::{self, folder_of};

/// In npm's order of precedence.
const FILE_NAMES: [&str; 2] = ["npm-shrinkwrap.json", "package-lock.json"];
/// The lock files of other package managers.
const OTHER_FILE_NAMES: [&str; 3] = ["yarn.lock", "pnpm-lock.yaml", "bun.lock"];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Locked {
    name: String,
    version: String,
    resolved: Option<String>,
    integrity: Option<String>,
    /// It comes inside another package, or inside the project.
    is_bundled: bool,
}

/// What a project's lock file has to be audited.
#[derive(Default)]
pub struct Project {
    pub packages: BTreeSet<Locked>,
    /// The folders in its `node_modules` that it ships as they are.
    pub bundled: Vec<String>,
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
    #[serde(default, rename = "inBundle", alias = "bundled")]
    is_bundled: bool,
}

#[derive(Deserialize)]
struct Nested {
    #[serde(flatten)]
    entry: Entry,
    #[serde(default)]
    dependencies: BTreeMap<String, Nested>,
}

/// `None` if `project` has no lock file.
pub fn read(project: &Path, ledger: &Ledger) -> Result<Option<Project>, Error> {
    let Some(path) = FILE_NAMES.iter().map(|name| project.join(name)).find(|path| path.exists()) else {
        return Ok(None);
    };
    let refuse =
        |cause: String| Error::new(path.display(), cause, "write it again with `npm install --package-lock-only`");
    let lock: Lock = serde_json::from_str(Document::read(&path)?.text()).map_err(|error| refuse(error.to_string()))?;
    if !(1..=3).contains(&lock.lockfile_version) {
        return Err(refuse(format!("unknown lockfileVersion {}", lock.lockfile_version)));
    }
    let mut found = Project::default();
    for Installed { folder_name, is_top, locked } in lock.installed() {
        let folder = format!("node_modules/{folder_name}");
        if locked.is_bundled && is_top && !folder.contains("..") && project.join(&folder).is_dir() {
            found.bundled.push(folder);
        } else if [&folder_name, &locked.name].iter().any(|name| component(ledger, name).is_some()) {
            found.packages.insert(locked);
        }
    }
    Ok(Some(found))
}

/// The runtime that a package of this name may ship.
pub fn component<'a>(ledger: &'a Ledger, package: &str) -> Option<&'a String> {
    let mut components = ledger.components().iter();
    components.find(|(_, component)| component.npm.iter().any(|word| package.contains(word))).map(|(name, _)| name)
}

/// Whether `path` is a project's lock file that [`read`] leaves alone. Those inside packages pin nothing.
pub fn is_unfollowed(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or_default();
    (OTHER_FILE_NAMES.contains(&name) || (FILE_NAMES.contains(&name) && !folder_of(path).is_empty()))
        && !path.contains('!')
        && !path.contains("node_modules/")
}

/// The packages that a lock file names.
pub fn names(path: &str, text: &str) -> Result<BTreeSet<String>, String> {
    if path.ends_with(".json") {
        let installed = metadata::json::<Lock>(text)?.installed().into_iter();
        return Ok(installed.flat_map(|installed| [installed.folder_name, installed.locked.name]).collect());
    }
    // The others all write `name@version`, pnpm at times after a slash.
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && !"@/._-".contains(c));
    let names = words.filter_map(|word| word.trim_start_matches('/').rsplit_once('@')).map(|(name, _)| name);
    Ok(names.filter(|name| !name.ends_with('/')).map(str::to_owned).collect())
}

struct Installed {
    /// What it is imported as, which an alias makes differ from its name.
    folder_name: String,
    /// Whether it lies right in the project's `node_modules`.
    is_top: bool,
    locked: Locked,
}

impl Lock {
    fn installed(self) -> Vec<Installed> {
        let installed = |name: &str, is_top, entry| Installed {
            folder_name: name.to_owned(),
            is_top,
            locked: Locked::new(name, entry),
        };
        if let Some(packages) = self.packages {
            let by_folder = |(folder, entry): (String, Entry)| {
                folder.rsplit_once("node_modules/").map(|(parent, name)| installed(name, parent.is_empty(), entry))
            };
            return packages.into_iter().filter_map(by_folder).collect();
        }
        let (mut all, mut pending) = (Vec::new(), vec![(true, self.dependencies)]);
        while let Some((is_top, level)) = pending.pop() {
            for (name, Nested { entry, dependencies }) in level {
                all.push(installed(&name, is_top, entry));
                pending.push((false, dependencies));
            }
        }
        all
    }
}

impl Locked {
    fn new(folder_name: &str, Entry { name, version, resolved, integrity, is_bundled }: Entry) -> Self {
        // Version 1 writes an alias, a path or a link in place of the version, and a link may hold a token.
        if let Some((name, version)) = version.strip_prefix("npm:").and_then(|alias| alias.rsplit_once('@')) {
            return Self { name: name.to_owned(), version: version.to_owned(), resolved, integrity, is_bundled };
        }
        let resolved = resolved.or_else(|| version.contains(':').then(|| version.clone()));
        let name = name.unwrap_or_else(|| folder_name.to_owned());
        Self { name, version: redact(&version), resolved, integrity, is_bundled }
    }

    /// What reports call it.
    pub fn label(&self) -> String {
        one_line(format!("{}@{}", self.name, self.version).trim_end_matches('@'))
    }

    /// The tarball or folder that `npm ci` would install, or why it cannot be had.
    pub fn fetch(&self, project: &Path, Sources { fetcher, follow_pins, .. }: &Sources) -> Result<PathBuf, String> {
        let integrity = self.integrity.as_deref().unwrap_or_default().trim();
        let from_registry = || fetcher.npm(&self.name, &self.version, None).map(|file| file.path).map_err(cause);
        let refuse = |cause: &str| Err(format!("{cause}; audit its installed folder"));
        let path = match self.resolved.as_deref().map(|resolved| (resolved, resolved.split_once(':'))) {
            None if self.is_bundled => return refuse("it is bundled with another package"),
            None => from_registry()?,
            // A registry's tarball comes through npm, so that the user's mirror and credentials apply.
            // Only a digest shows that it is the one that the URL names.
            Some((url, Some(("http" | "https", _)))) if url.contains("/-/") => match integrity {
                "" => return refuse("the lock file has no `integrity` to tell it from a namesake"),
                _ => from_registry()?,
            },
            Some((_, Some(("http" | "https", _)))) if !follow_pins => {
                return refuse("it comes from a URL, and following pins is turned off");
            }
            Some((url, Some(("http" | "https", _)))) => fetcher.url(url, None).map_err(cause)?.path,
            Some((_, Some(("file", path))) | (path, None)) => project.join(path),
            Some(_) => return refuse("it comes from git"),
        };
        if !integrity.is_empty() && path.is_file() {
            check(&path, integrity)?;
        }
        Ok(path)
    }
}

/// As npm does, goes by the strongest algorithm that `integrity` has.
fn check(path: &Path, integrity: &str) -> Result<(), String> {
    type Algorithm = (&'static str, fn(&Path) -> io::Result<String>);
    const ALGORITHMS: [Algorithm; 4] = [
        ("sha512-", digest::<Sha512>),
        ("sha384-", digest::<Sha384>),
        ("sha256-", digest::<Sha256>),
        ("sha1-", digest::<Sha1>),
    ];
    for (prefix, digest) in ALGORITHMS {
        let given: Vec<&str> = integrity.split_whitespace().filter_map(|one| one.strip_prefix(prefix)).collect();
        if !given.is_empty() {
            let matches = given.contains(&digest(path).map_err(|error| error.to_string())?.as_str());
            return matches.then_some(()).ok_or_else(|| "it does not match the lock file's `integrity`".to_owned());
        }
    }
    Err("the lock file's `integrity` has no digest that can be checked".to_owned())
}

fn digest<Hasher: Digest>(path: &Path) -> io::Result<String> {
    let (mut file, mut hasher) = (BufReader::new(File::open(path)?), Hasher::new());
    while let chunk @ [_, ..] = file.fill_buf()? {
        hasher.update(chunk);
        let read = chunk.len();
        file.consume(read);
    }
    Ok(base64::engine::general_purpose::STANDARD.encode(hasher.finalize()))
}
