//! An app's source folder: what its lock files pin, and what is installed for it.

mod app;
mod fetch;
mod graph;
mod locked;
mod locks;
mod node;
mod requests;
mod survey;
mod tree;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use modelcut_io::{AtPath, Error};
use modelcut_manifests::audit::Gap;
use modelcut_manifests::ledger::Ledger;
use walkdir::{DirEntry, WalkDir};

pub use self::app::{App, AppPackage};
pub use self::locked::relative;
use self::locked::{Locked, Source};
use self::locks::{Ecosystem, Format, Lock};
use self::node::{Installed, MANIFEST, MODULES};
use self::requests::Disagreement;
use super::install::cause;

/// What is installed or built there pins nothing.
const NOT_SOURCES: [&str; 3] = [MODULES, "Pods", "build"];

struct Project {
    /// Absolute, and without links, as all the paths here are.
    root: PathBuf,
    /// The root of its workspace, or else its own.
    top: PathBuf,
    locks: Vec<Lock>,
    installed: Vec<Installed>,
    /// The lock files that cannot be read.
    gaps: Vec<Gap>,
    disagreements: Vec<Disagreement>,
}

/// A package, and the file that pins it.
#[derive(Clone, Copy)]
struct Pin<'a> {
    lock: &'a Lock,
    locked: &'a Locked,
}

/// Whether `path` is a file that says what a project depends on.
pub fn is_part(path: &Path) -> bool {
    path.ends_with(MANIFEST) || Format::of(path).is_some()
}

/// Whether `folder` is an app's source, and not an installed package or a mere folder of binaries.
pub fn is_project(folder: &Path) -> bool {
    let has_part = || folder.read_dir().into_iter().flatten().flatten().any(|entry| is_part(&entry.path()));
    folder.canonicalize().is_ok_and(|folder| !folder.iter().any(|part| part == MODULES)) && has_part()
}

/// The top of the git repository that an absolute path lies in.
pub fn repository(path: &Path) -> Option<&Path> {
    path.ancestors().find(|folder| folder.join(".git").exists())
}

impl Project {
    /// With every lock file in and below `folder`.
    fn open(folder: &Path, ledger: &Ledger) -> Result<Self, Error> {
        let mut project = Self::locked_by_node(folder, ledger)?;
        let is_searched = |entry: &DirEntry| {
            let name = entry.file_name().to_string_lossy();
            if entry.depth() == 0 { name != MODULES } else { !name.starts_with('.') && !NOT_SOURCES.contains(&&*name) }
        };
        let files = WalkDir::new(&project.root).sort_by_file_name().into_iter().filter_entry(is_searched).flatten();
        for entry in files.filter(|entry| entry.path().is_file()) {
            let is_read = || project.locks.iter().any(|lock| lock.path == entry.path());
            match Format::of(entry.path()).filter(|_| !is_read()).map(|format| format.read(entry.path(), ledger)) {
                Some(Ok(lock)) => project.locks.push(lock),
                Some(Err(error)) if entry.depth() == 1 => return Err(error),
                Some(Err(error)) => {
                    let cause = cause(error).replace(&format!("{}: ", entry.path().display()), "");
                    project.gaps.push(Gap { path: relative(&project.root, entry.path()), cause, component: None });
                }
                None => {}
            }
        }
        project.compare_requests(ledger);
        Ok(project)
    }

    /// With only the locks of Node's package managers that speak for `folder` itself: its own, or else its workspace's.
    fn locked_by_node(folder: &Path, ledger: &Ledger) -> Result<Self, Error> {
        let root = folder.canonicalize().at(folder)?;
        let top = node::workspace_root(&root).unwrap_or(&root).to_owned();
        let home = if Format::node_locks(&root).next().is_some() { &root } else { &top };
        let read = |(path, format): (PathBuf, &'static Format)| {
            format.read(&path, ledger).map(|lock| Lock { member: relative(home, &root), ..lock })
        };
        let locks = Format::node_locks(home).map(read).collect::<Result<_, _>>()?;
        Ok(Self { root, top, locks, installed: Vec::new(), gaps: Vec::new(), disagreements: Vec::new() })
    }

    /// Each package once.
    fn pins(&self) -> Vec<Pin<'_>> {
        let of = |lock| Lock::packages(lock).into_iter().map(move |locked| Pin { lock, locked });
        let mut pins = Vec::from_iter(self.locks.iter().flat_map(of));
        let settled = Vec::from_iter(
            pins.iter().copied().filter(|it| it.lock.ecosystem == Ecosystem::Gradle && !it.lock.is_request),
        );
        let mut seen = HashSet::new();
        pins.retain(|Pin { lock, locked }| {
            // A module's script yields to that module's lock. A catalog is for all, and an open version is any lock's.
            let is_general = locked.source != Source::Maven || lock.path.extension() == Some("toml".as_ref());
            let overrules =
                |it: &Pin| it.locked.name == locked.name && (is_general || it.lock.folder().starts_with(lock.folder()));
            let is_overruled = lock.is_request && settled.iter().any(overrules);
            let place = locked.source.path().map(|_| lock.folder());
            !is_overruled && seen.insert((&locked.name, &locked.version, &locked.source, &locked.integrity, place))
        });
        pins
    }

    /// The copies of a package of Node's that are installed.
    fn copies<'a>(&'a self, Pin { lock, locked }: Pin<'a>) -> impl Iterator<Item = &'a Installed> {
        self.installed.iter().filter(move |installed| {
            lock.ecosystem == Ecosystem::Node
                && (locked.name == installed.name || locked.source != Source::Npm && locked.is_called(&installed.alias))
                && (installed.version == locked.version || semver::Version::parse(&locked.version).is_err())
        })
    }
}
