//! The built-in entries together with the user's own.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use modelcut_io::Error;

use super::{Component, Fix, wildcard_matches};
use crate::Invalid;
use crate::document::{Document, suggest};
use crate::{Digest, Hasher};

/// The check that a model adds to an audit. No fix may take its name.
pub const MODEL_COMPAT: &str = "model-compat";

/// The file in a user's ledger folder that adds to the built-in list of that name.
pub const WITHOUT_RUNTIME: &str = "without-runtime.txt";

const BUILT_IN: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/ledger.rs"));
const COMPONENTS: &str = include_str!("../../components.toml");
const KNOWN_WITHOUT_RUNTIME: &str = include_str!("../../without-runtime.txt");

#[derive(Clone, Debug)]
pub struct Ledger {
    components: BTreeMap<String, Component>,
    /// By id, each with the digest of its text.
    fixes: BTreeMap<String, (Fix, Digest)>,
    /// The text of the user's own lists of packages without a runtime.
    without_runtime: String,
}

impl Ledger {
    /// The built-in entries, and every `.toml` file in the user's `folders`.
    pub fn load(folders: &[PathBuf]) -> Result<Self, Error> {
        let components = Document::new("components.toml", COMPONENTS).parse_toml()?;
        let mut ledger = Self { components, fixes: BTreeMap::new(), without_runtime: String::new() };
        for (name, text) in BUILT_IN {
            ledger.add(&Document::new(*name, *text))?;
        }
        ledger.with(folders)
    }

    /// With the entries in more `folders`. One that it has already, to the letter, is no second entry.
    pub fn with(mut self, folders: &[PathBuf]) -> Result<Self, Error> {
        let known = Vec::from_iter(self.fixes.values().map(|(_, digest)| *digest));
        for folder in folders {
            for file in entry_files(folder)? {
                let document = Document::read(&file)?;
                if file.ends_with(WITHOUT_RUNTIME) {
                    self.without_runtime.extend(document.text().lines().flat_map(|line| [line, "\n"]));
                } else if !known.contains(&text_digest(document.text())) {
                    self.add(&document)?;
                }
            }
        }
        Ok(self)
    }

    fn add(&mut self, document: &Document) -> Result<(), Error> {
        let fix = Fix::parse(document, &self.components, |id| id == MODEL_COMPAT || self.fixes.contains_key(id))?;
        self.fixes.insert(fix.id.clone(), (fix, text_digest(document.text())));
        Ok(())
    }

    pub fn fixes(&self) -> impl Iterator<Item = &Fix> {
        self.fixes.values().map(|(fix, _)| fix)
    }

    /// Finds a fix by its id, in any letter case. The error suggests a near miss.
    pub fn fix(&self, id: &str) -> Result<&Fix, Invalid> {
        match self.fixes.get(&id.trim().to_lowercase()) {
            Some((fix, _)) => Ok(fix),
            None => {
                // People know a fix by its number.
                let known = || self.fixes.keys().map(String::as_str);
                let meant = known().find(|known| known.ends_with(&format!("-{}", id.trim().trim_start_matches('#'))));
                Err((format!("unknown fix `{id}`"), suggest(meant.unwrap_or(id), known())).into())
            }
        }
    }

    pub fn components(&self) -> &BTreeMap<String, Component> {
        &self.components
    }

    /// The runtime that a package of this name may ship.
    pub fn runtime_named(&self, package: &str) -> Option<&str> {
        let package = package.to_lowercase();
        self.components.iter().find(|(_, it)| it.npm.iter().any(|word| package.contains(word))).map(|(name, _)| &**name)
    }

    /// Whether a Maven artifact, a pod or a Swift package of this name need not be read. The built-in list goes by
    /// whole publishers, and so yields to a name that suggests a runtime.
    pub fn is_without_runtime(&self, package: &str) -> bool {
        let lists = |text: &str| {
            let mut patterns = text.lines().flat_map(|line| line.split('#').take(1)).flat_map(str::split_whitespace);
            patterns.any(|pattern| wildcard_matches(pattern, package))
        };
        lists(&self.without_runtime) || (lists(KNOWN_WITHOUT_RUNTIME) && self.runtime_named(package).is_none())
    }

    /// Covers everything that a verdict depends on, wherever the files are kept.
    pub fn digest(&self) -> Digest {
        let mut hasher = Hasher::default();
        for digest in self.fixes.values().map(|(_, digest)| *digest).chain([text_digest(COMPONENTS)]) {
            hasher.update(digest.to_string());
        }
        hasher.update(&self.without_runtime);
        hasher.finish()
    }
}

/// The same for a checkout with either kind of line ending.
fn text_digest(text: &str) -> Digest {
    Digest::of(text.lines().collect::<Vec<_>>().join("\n"))
}

fn entry_files(folder: &Path) -> Result<Vec<PathBuf>, Error> {
    let refuse = |cause: &str| Error::new(folder.display(), cause, "name a folder with one .toml file for each fix");
    let mut files = Vec::new();
    for entry in walkdir::WalkDir::new(folder).follow_links(true).sort_by_file_name() {
        let entry = entry.map_err(|error| refuse(&error.to_string()))?;
        let name = entry.file_name().to_string_lossy().to_lowercase();
        // Editors and macOS leave hidden files with the same ending.
        if entry.file_type().is_file()
            && (name.ends_with(".toml") || entry.file_name() == WITHOUT_RUNTIME)
            && !name.starts_with('.')
        {
            files.push(entry.into_path());
        }
    }
    if files.is_empty() { Err(refuse("holds no ledger entry")) } else { Ok(files) }
}
