//! The inference packages that a project's `package-lock.json` pins.

mod fetch;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use modelcut_artifacts::fetch::redact;
use modelcut_artifacts::{Error, one_line};
use modelcut_manifests::document::Document;
use modelcut_manifests::ledger::Ledger;
use serde::Deserialize;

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

pub fn is_lock_file(name: &str) -> bool {
    FILE_NAMES.contains(&name) || OTHER_FILE_NAMES.contains(&name)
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
}
