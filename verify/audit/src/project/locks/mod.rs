//! The files in which package managers pin an app's dependencies, or people ask for them. Each format has a file here.

mod bun;
mod cocoapods;
pub mod gradle;
mod npm;
mod pnpm;
mod pubspec;
mod swift;
mod yarn;

use std::fs;
use std::path::{Path, PathBuf};

use modelcut_io::{AtPath, Error, one_line};
use modelcut_manifests::document::Document;
use modelcut_manifests::ledger::{System, wildcard_matches};

use self::Ecosystem::{Dart, Gradle, Node, Pods, Swift};
use super::graph::Graph;
use super::locked::Locked;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ecosystem {
    Node,
    Gradle,
    Dart,
    Pods,
    Swift,
}

/// The end of a file's path, its ecosystem, the command that writes it unless people do, and the reader of its text.
#[derive(Clone, Copy)]
pub struct Format(&'static str, Ecosystem, Option<&'static str>, fn(&str, &Path) -> Result<Graph, String>);

const FORMATS: [Format; 18] = [
    Format("npm-shrinkwrap.json", Node, Some("npm shrinkwrap"), npm::read),
    Format("package-lock.json", Node, Some("npm install --package-lock-only"), npm::read),
    Format("yarn.lock", Node, Some("yarn install"), yarn::read),
    Format("pnpm-lock.yaml", Node, Some("pnpm install --lockfile-only"), pnpm::read),
    Format("bun.lock", Node, Some("bun install --lockfile-only"), bun::read),
    Format("bun.lockb", Node, Some("bun install"), bun::binary),
    Format("Podfile.lock", Pods, Some("pod install"), cocoapods::read_lock),
    Format("Podfile", Pods, None, cocoapods::read_script),
    Format("Package.resolved", Swift, Some("swift package resolve"), swift::read),
    Format("pubspec.lock", Dart, Some("flutter pub get"), pubspec::read_lock),
    Format("pubspec.yaml", Dart, None, pubspec::read_request),
    Format("gradle.lockfile", Gradle, Some("gradle dependencies --write-locks"), gradle::read_lock),
    Format("*untimeClasspath.lockfile", Gradle, Some("gradle dependencies --write-locks"), gradle::read_lock),
    Format("*.gradle", Gradle, None, gradle::read_script),
    Format("*.gradle.kts", Gradle, None, gradle::read_script),
    Format("buildSrc/*.kt", Gradle, None, gradle::read_script),
    Format("build-logic/*.kt", Gradle, None, gradle::read_script),
    Format("*.versions.toml", Gradle, None, gradle::read_catalog),
];

pub struct Lock {
    pub path: PathBuf,
    pub ecosystem: Ecosystem,
    /// Whether it only asks for packages, so that a lock which names one has the last word.
    pub is_request: bool,
    pub graph: Graph,
    /// The folder below it of the workspace's member that is audited. Empty for the whole.
    pub member: String,
    /// Of a script inside a package: its path in reports, and `!`.
    pub owner: String,
}

impl Ecosystem {
    /// The one system that its packages ship to.
    pub fn system(self) -> Option<System> {
        match self {
            Gradle => Some(System::Android),
            Pods | Swift => Some(System::Apple),
            Node | Dart => None,
        }
    }
}

impl Format {
    /// `None` also for a lock file that its own package manager ignores, in favour of another beside it.
    pub fn of(path: &Path) -> Option<Self> {
        let is_ignored = match path.file_name()?.to_str()? {
            "package-lock.json" => path.with_file_name("npm-shrinkwrap.json").exists(),
            "bun.lockb" => path.with_file_name("bun.lock").exists(),
            name => name.starts_with('.'),
        };
        let path = format!("/{}", path.display());
        FORMATS.into_iter().find(|Format(end, ..)| !is_ignored && wildcard_matches(&format!("*/{end}"), &path))
    }

    /// The locks of Node's package managers that lie right in `folder`.
    pub fn node_locks(folder: &Path) -> impl Iterator<Item = (PathBuf, Self)> {
        let paths = FORMATS.iter().filter(|it| it.1 == Node).map(|Format(name, ..)| folder.join(name));
        paths.filter(|path| path.exists()).filter_map(|path| Self::of(&path).map(|format| (path, format)))
    }

    pub fn read(self, path: &Path) -> Result<Lock, Error> {
        let Self(name, ecosystem, writer, read) = self;
        let hint = writer.map_or("correct it".to_owned(), |writer| format!("write it again with `{writer}`"));
        let refuse = |cause: String| Error::new(path.display(), one_line(&cause), &hint);
        let text = match Document::read(path) {
            _ if name == "bun.lockb" => String::new(),
            // A script's comments may be in any encoding.
            Err(_) if writer.is_none() => String::from_utf8_lossy(&fs::read(path).at(path)?).into_owned(),
            document => document?.text().to_owned(),
        };
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        if let Some(line) = text.lines().position(|line| line.starts_with("<<<<<<<")) {
            return Err(refuse(format!("line {}: a merge conflict was left in it", line + 1)));
        }
        Ok(Lock::new(path, ecosystem, writer.is_none(), read(&text, path).map_err(refuse)?))
    }
}

impl Lock {
    pub fn new(path: &Path, ecosystem: Ecosystem, is_request: bool, graph: Graph) -> Self {
        Self { path: path.to_owned(), ecosystem, is_request, graph, member: String::new(), owner: String::new() }
    }

    /// For a script through which React Native and Flutter link a package, at a `path` of the reports.
    pub fn of_script(root: &Path, path: &str, text: &str) -> Option<Self> {
        let (ecosystem, graph) = match path.trim_end_matches(".kts") {
            it if it.ends_with(".podspec") => (Pods, cocoapods::read_script(text, path.as_ref())),
            it if it.ends_with("android/build.gradle") => (Gradle, gradle::read_script(text, path.as_ref())),
            _ => return None,
        };
        Some(Self { owner: format!("{path}!"), ..Self::new(&root.join(path), ecosystem, true, graph.ok()?) })
    }

    /// Whether it asks on behalf of every module, as a catalog or a package does.
    pub fn is_shared(&self) -> bool {
        !self.owner.is_empty() || self.path.extension().is_some_and(|it| it == "toml" || it == "kt")
    }

    pub fn packages(&self) -> Vec<&Locked> {
        self.graph.reachable(&self.member)
    }

    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }
}
