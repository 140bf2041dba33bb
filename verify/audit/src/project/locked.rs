//! One package that a project pins, whichever package manager wrote it down.

use modelcut_fetch::redact;
use modelcut_io::one_line;
use modelcut_manifests::ledger::Ledger;

use crate::paths::joined;

#[derive(Clone, Debug, Default)]
pub struct Locked {
    pub name: String,
    pub version: String,
    /// What it is imported as, where that is not its name.
    pub alias: Option<String>,
    pub source: Source,
    /// Digests such as `sha512-DIGEST`, in base64 or hexadecimal, with spaces between.
    pub integrity: Option<String>,
    /// Of the lock file.
    pub line: usize,
    /// It is a tool's build for one kind of machine, which is installed only there.
    pub is_for_one_machine: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Source {
    /// The user's npm registry.
    #[default]
    Npm,
    Maven,
    /// A Dart package repository at this address.
    Pub(String),
    /// A pod's specification: at this path or address, or else in the user's repositories.
    Podspec(Option<String>),
    Url(String),
    /// A file or a folder, relative to the lock file.
    Path(String),
    /// A member of the workspace, in this folder below the lock file.
    Member(String),
    /// Inside another package, with which it is read.
    Bundled,
    /// It cannot be had, for this reason.
    Nowhere(&'static str),
}

impl Source {
    pub const GIT: Self = Self::Nowhere("it comes from git, or from another kind of address");

    pub const UNLOCKED: Self =
        Self::Nowhere("it is not installed, and no lock file pins it; install the project's packages");

    /// Of an npm package that the lock file has `resolved` to this address.
    pub fn resolved(resolved: Option<&str>, has_integrity: bool) -> Self {
        let Some(resolved) = resolved.filter(|resolved| !resolved.is_empty()) else { return Self::Npm };
        let address = resolved.split('#').next().unwrap_or_default();
        match address.split_once(':') {
            // A registry's tarball comes through npm, so that the user's mirror and credentials apply.
            // Only a digest shows that it is the one that the URL names.
            Some(("http" | "https", _)) if address.contains("/-/") && has_integrity => Self::Npm,
            Some(("http" | "https", _)) if address.contains("/-/") => {
                Self::Nowhere("the lock file has no `integrity` to tell it from a namesake")
            }
            Some(("http" | "https", _)) if !address.ends_with(".git") => Self::Url(address.to_owned()),
            Some(("file" | "link" | "portal", path)) => Self::Path(path.to_owned()),
            None => Self::Path(address.to_owned()),
            Some(_) => Self::GIT,
        }
    }

    /// Where it lies on this machine, from the lock file.
    pub fn path(&self) -> Option<&str> {
        if let Self::Path(path) | Self::Member(path) = self { Some(path) } else { None }
    }

    /// With a path that was relative to `folder`.
    pub fn within(self, folder: &str) -> Self {
        if let Self::Path(path) = &self { Self::Path(joined(folder, path)) } else { self }
    }
}

impl Locked {
    pub fn new(name: &str, version: &str, source: Source, line: usize) -> Self {
        // Some locks write an address in place of the version, and an address may hold a token.
        Self { name: name.to_owned(), version: redact(version), source, line, ..Self::default() }
    }

    pub fn imported_as(self, alias: &str) -> Self {
        Self { alias: (alias != self.name).then(|| alias.to_owned()), ..self }
    }

    /// What reports call it.
    pub fn label(&self) -> String {
        let separator = if self.source == Source::Maven { ':' } else { '@' };
        let name = self.source.path().filter(|_| self.name.is_empty()).unwrap_or(&self.name);
        one_line(format!("{name}{separator}{}", self.version).trim_end_matches(separator))
    }

    pub fn is_called(&self, name: &str) -> bool {
        self.name == name || self.alias.as_deref() == Some(name)
    }

    /// The runtime that its name or alias suggests.
    pub fn component<'a>(&self, ledger: &'a Ledger) -> Option<&'a str> {
        [&self.name].into_iter().chain(&self.alias).find_map(|name| ledger.runtime_named(name))
    }
}

/// The name and the rest of `name@rest`. The name may begin with `@` too.
pub fn split_name(text: &str) -> (&str, &str) {
    let at = text.match_indices('@').map(|(at, _)| at).find(|at| *at > 0);
    at.map_or((text, ""), |at| (&text[..at], &text[at + 1..]))
}
