//! The files in which package managers pin an app's dependencies. Each format has a file here.

mod bun;
mod cocoapods;
mod gradle;
mod npm;
mod pnpm;
mod pubspec;
mod swift;
mod yarn;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use modelcut_io::{Error, one_line};
use modelcut_manifests::document::Document;
use modelcut_manifests::ledger::{Ledger, wildcard_matches};

use super::graph::Graph;
use super::locked::Locked;
use super::tree::Node;

/// The lists of a package's dependencies, as npm and those that came after it call them.
pub const DEPENDENCIES: [&str; 4] = ["dependencies", "devDependencies", "optionalDependencies", "peerDependencies"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ecosystem {
    Node,
    Gradle,
    Dart,
    Apple,
}

pub struct Format {
    /// `*` is any run of characters.
    name: &'static str,
    ecosystem: Ecosystem,
    is_request: bool,
    /// The command that writes it.
    writer: &'static str,
    read: fn(&Reading) -> Result<Graph, String>,
}

/// What a format's reader is given.
struct Reading<'a> {
    text: &'a str,
    folder: &'a Path,
    ledger: &'a Ledger,
}

const fn lock(
    name: &'static str,
    ecosystem: Ecosystem,
    writer: &'static str,
    read: fn(&Reading) -> Result<Graph, String>,
) -> Format {
    Format { name, ecosystem, is_request: false, writer, read }
}

const FORMATS: [Format; 15] = [
    lock("npm-shrinkwrap.json", Ecosystem::Node, "npm shrinkwrap", npm::read),
    lock("package-lock.json", Ecosystem::Node, "npm install --package-lock-only", npm::read),
    lock("yarn.lock", Ecosystem::Node, "yarn install", yarn::read),
    lock("pnpm-lock.yaml", Ecosystem::Node, "pnpm install --lockfile-only", pnpm::read),
    lock("bun.lock", Ecosystem::Node, "bun install --lockfile-only", bun::read),
    lock("bun.lockb", Ecosystem::Node, "bun install", bun::binary),
    lock("Podfile.lock", Ecosystem::Apple, "pod install", cocoapods::read),
    lock("Package.resolved", Ecosystem::Apple, "swift package resolve", swift::read),
    lock("pubspec.lock", Ecosystem::Dart, "flutter pub get", pubspec::read),
    lock("gradle.lockfile", Ecosystem::Gradle, "gradle dependencies --write-locks", gradle::read_lock),
    lock("runtimeClasspath.lockfile", Ecosystem::Gradle, "gradle dependencies --write-locks", gradle::read_lock),
    lock("*RuntimeClasspath.lockfile", Ecosystem::Gradle, "gradle dependencies --write-locks", gradle::read_lock),
    Format { is_request: true, ..lock("build.gradle", Ecosystem::Gradle, "git restore", gradle::read_script) },
    Format { is_request: true, ..lock("build.gradle.kts", Ecosystem::Gradle, "git restore", gradle::read_script) },
    Format { is_request: true, ..lock("*.versions.toml", Ecosystem::Gradle, "git restore", gradle::read_catalog) },
];

pub struct Lock {
    pub path: PathBuf,
    pub ecosystem: Ecosystem,
    /// Whether it only asks for packages, so that a lock which names one has the last word.
    pub is_request: bool,
    pub graph: Graph,
    /// The folder below it of the workspace's member that is audited. Empty for the whole.
    pub member: String,
}

impl Format {
    /// `None` also for a lock file that its own package manager ignores, in favour of another beside it.
    pub fn of(path: &Path) -> Option<&'static Self> {
        let name = path.file_name()?.to_str()?;
        let is_ignored = match name {
            "package-lock.json" => path.with_file_name("npm-shrinkwrap.json").exists(),
            "bun.lockb" => path.with_file_name("bun.lock").exists(),
            _ => name.starts_with('.'),
        };
        FORMATS.iter().find(|format| !is_ignored && wildcard_matches(format.name, name))
    }

    /// The locks of Node's package managers that lie right in `folder`.
    pub fn node_locks(folder: &Path) -> impl Iterator<Item = (PathBuf, &'static Self)> {
        let paths = FORMATS.iter().filter(|it| it.ecosystem == Ecosystem::Node).map(|it| folder.join(it.name));
        paths.filter(|path| path.exists()).filter_map(|path| Self::of(&path).map(|format| (path, format)))
    }

    pub fn read(&'static self, path: &Path, ledger: &Ledger) -> Result<Lock, Error> {
        let refuse = |cause: String| {
            Error::new(path.display(), one_line(&cause), format!("write it again with `{}`", self.writer))
        };
        let text = if self.name == "bun.lockb" { String::new() } else { Document::read(path)?.text().to_owned() };
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        if let Some(line) = text.lines().position(|line| line.starts_with("<<<<<<<")) {
            return Err(refuse(format!("line {}: a merge conflict was left in it", line + 1)));
        }
        let reading = Reading { text: &text, folder: path.parent().unwrap_or(path), ledger };
        let graph = (self.read)(&reading).map_err(refuse)?;
        Ok(Lock {
            path: path.to_owned(),
            ecosystem: self.ecosystem,
            is_request: self.is_request,
            graph,
            member: String::new(),
        })
    }
}

/// Whether a package's `details` limit it to one kind of machine, so that an install leaves it out on the others.
fn is_for_one_machine(details: &Node, is_optional: bool) -> bool {
    details.find("os").is_some() && (is_optional || details.find("cpu").is_some())
}

/// The names of the packages that any of `packages` can do without.
fn optional<'a>(packages: impl Iterator<Item = &'a Node>) -> HashSet<&'a str> {
    packages.flat_map(|package| package.within(&["optionalDependencies"])).map(|wanted| &*wanted.key).collect()
}

impl Lock {
    pub fn packages(&self) -> Vec<&Locked> {
        self.graph.reachable(&self.member)
    }

    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }
}
