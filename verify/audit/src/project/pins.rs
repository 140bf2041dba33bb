//! Which packages a project pins, asks for and has installed. The three can drift apart.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use modelcut_io::{AtPath, Error};
use modelcut_manifests::audit::Gap;
use modelcut_manifests::ledger::Ledger;
use walkdir::{DirEntry, WalkDir};

use super::locked::{Locked, Source, split_name};
use super::locks::{Ecosystem, Format, Lock};
use super::node::{self, Declared, Installed, MANIFEST, MODULES, Wanted};
use crate::paths::relative;

/// What is installed or built there pins nothing.
const NOT_SOURCES: [&str; 3] = [MODULES, "Pods", "build"];
pub const REINSTALL: &str = "install the project's packages again";

#[derive(Default)]
pub struct Project {
    /// Absolute, and without links, as all the paths here are.
    pub root: PathBuf,
    /// The root of its workspace, or else its own.
    pub top: PathBuf,
    pub locks: Vec<Lock>,
    pub installed: Vec<Installed>,
    /// The files that cannot be read.
    pub gaps: Vec<Gap>,
    /// Each runtime's package of which it is not clear which version ships: who asks for it, its name, and why.
    pub disagreements: Vec<(PathBuf, String, String)>,
}

/// A package, and the file that pins it.
#[derive(Clone, Copy)]
pub struct Pin<'a> {
    pub lock: &'a Lock,
    pub locked: &'a Locked,
}

impl Pin<'_> {
    /// What the paths in it start with, once it is fetched.
    pub fn label(&self) -> String {
        format!("{}{}", self.lock.owner, self.locked.label())
    }
}

/// Whether `path` is a file that says what a project depends on.
pub fn is_part(path: &Path) -> bool {
    path.ends_with(MANIFEST) || Format::of(path).is_some()
}

/// Whether `folder` is an app's source, and not an installed package or a mere folder of binaries.
pub fn is_project(folder: &Path) -> bool {
    let has_part = || folder.read_dir().into_iter().flatten().flatten().any(|entry| is_part(&entry.path()));
    folder.canonicalize().is_ok_and(|folder| !node::is_installed(&folder)) && has_part()
}

impl Project {
    /// With every lock file in and below `folder`.
    pub fn open(folder: &Path, ledger: &Ledger) -> Result<Self, Error> {
        let (mut project, mut apps) = (Self::locked_by_node(folder)?, Vec::new());
        let is_searched = |entry: &DirEntry| {
            let name = entry.file_name().to_string_lossy();
            if entry.depth() == 0 { name != MODULES } else { !name.starts_with('.') && !NOT_SOURCES.contains(&&*name) }
        };
        for entry in WalkDir::new(&project.root).sort_by_file_name().into_iter().filter_entry(is_searched).flatten() {
            let (path, shown) = (entry.path(), relative(&project.root, entry.path()));
            // A library's example is seldom locked, and ships nowhere.
            let is_example = shown.split('/').any(|part| ["example", "examples"].contains(&part));
            apps.extend(Declared::read(path).filter(|it| it.is_phone_app && !is_example).map(|_| path.to_owned()));
            let is_unread = || path.is_file() && project.locks.iter().all(|lock| lock.path != path);
            let format = Format::of(path).filter(|_| is_unread() && !(is_example && path.ends_with("pubspec.yaml")));
            match format.map(|format| format.read(path)) {
                Some(Ok(lock)) => project.locks.push(lock),
                Some(Err(error)) if entry.depth() == 1 => return Err(error),
                Some(Err(error)) => {
                    let cause = error.cause.replace(&format!("{}: ", path.display()), "");
                    project.gaps.push(Gap::new(shown, cause, None));
                }
                None => {}
            }
        }
        project.compare_requests(apps, ledger);
        Ok(project)
    }

    /// With only the locks of Node's package managers that speak for `folder` itself: its own, or else its workspace's.
    pub fn locked_by_node(folder: &Path) -> Result<Self, Error> {
        let root = folder.canonicalize().at(folder)?;
        let top = node::workspace_root(&root).unwrap_or(&root).to_owned();
        let home = if Format::node_locks(&root).next().is_some() { &root } else { &top };
        let read =
            |(path, format): (PathBuf, Format)| Ok(Lock { member: relative(home, &root), ..format.read(&path)? });
        let locks = Format::node_locks(home).map(read).collect::<Result<_, Error>>()?;
        Ok(Self { root, top, locks, ..Self::default() })
    }

    /// Each package once, of its own files and of the build `scripts` in its packages.
    pub fn pins<'a>(&'a self, scripts: &'a [Lock], ledger: &Ledger) -> Vec<Pin<'a>> {
        let of = |lock| Lock::packages(lock).into_iter().map(move |locked| Pin { lock, locked });
        let (all, mut seen) = (Vec::from_iter(self.locks.iter().chain(scripts).flat_map(of)), HashSet::new());
        let is_member = |pin: &Pin| matches!(pin.locked.source, Source::Member(_));
        let is_settled = |Pin { lock, locked }: Pin| {
            let others = all.iter().filter(|it| it.lock.ecosystem == lock.ecosystem);
            others.filter(|it| !it.lock.is_request || is_member(it)).any(|it| {
                // A module's script yields to that module's lock, and an open version is any lock's.
                let is_for_it =
                    !it.lock.is_request && (lock.is_shared() || it.lock.folder().starts_with(lock.folder()));
                if it.locked.name == locked.name {
                    is_for_it || locked.source != Source::Maven
                } else {
                    // A script has branches that are not taken, and what the lock leaves out was in one of those.
                    is_for_it && lock.ecosystem.system().is_some() && locked.component(ledger).is_none()
                }
            })
        };
        let is_new = |&pin: &Pin<'a>| {
            let (Pin { lock, locked }, is_asked) = (pin, pin.lock.is_request && pin.lock.ecosystem != Ecosystem::Node);
            let place = locked.source.path().map(|_| lock.folder());
            !(is_asked && is_settled(pin))
                && seen.insert((&locked.name, &locked.version, &locked.source, &locked.integrity, place))
        };
        all.iter().copied().filter(is_new).collect()
    }

    /// The copies of a package of Node's that are installed.
    pub fn copies<'a>(&'a self, Pin { lock, locked }: Pin<'a>) -> impl Iterator<Item = &'a Installed> {
        self.installed.iter().filter(move |Installed { alias, declared, .. }| {
            lock.ecosystem == Ecosystem::Node
                && (locked.name == declared.name || locked.source != Source::Npm && locked.is_called(alias))
                && (declared.version == locked.version || semver::Version::parse(&locked.version).is_err())
        })
    }

    /// Finds what is installed for its members and for other `apps` below it. What is asked for and not locked
    /// becomes a pin of `package.json`'s own.
    pub fn compare_requests(&mut self, apps: Vec<PathBuf>, ledger: &Ledger) {
        let node_locks = || self.locks.iter().filter(|lock| lock.ecosystem == Ecosystem::Node);
        let listed = node_locks().flat_map(|lock| lock.graph.members().map(|member| lock.folder().join(member)));
        let own = node::members(&self.root).into_iter().map(|(member, _)| self.root.join(member));
        let folders = listed.chain(own).chain(apps).chain([self.root.clone()]).filter_map(|it| it.canonicalize().ok());
        let folders =
            BTreeSet::from_iter(folders.filter(|it| it.starts_with(&self.root) && it.join(MANIFEST).exists()));
        self.installed = node::installed(folders.iter(), &self.top);

        let mut requests = Vec::new();
        for (folder, path) in folders.iter().map(|folder| (folder, folder.join(MANIFEST))) {
            let Some(declared) = Declared::read(folder) else {
                self.gaps.push(Gap::new(relative(&self.root, &path), "it is not valid JSON; correct it", None));
                continue;
            };
            let home = node_locks().map(Lock::folder).filter(|home| folder.starts_with(home)).max();
            let locks = node_locks().filter(|lock| Some(lock.folder()) == home);
            let pinned = locks.flat_map(|lock| lock.graph.reachable(&relative(lock.folder(), folder)));
            let pinned = Vec::from_iter(pinned.filter(|it| it.source != Source::UNLOCKED));
            // A published package has no lock, and what it depends on is no part of it.
            let is_app = declared.is_private || declared.is_phone_app || home.is_some();
            let mut unlocked = Vec::new();
            for wanted in declared.wants.iter().filter(|wanted| wanted.is_needed()) {
                let real_name = wanted.range.strip_prefix("npm:").map_or(&*wanted.name, |real| split_name(real).0);
                let pins = pinned.iter().filter(|it| it.is_called(&wanted.name) || it.name == real_name);
                // What lies in a folder has whatever version is there now.
                let versions = Vec::from_iter(pins.map(|it| it.source.path().map_or(it.version.as_str(), |_| "")));
                let runtime = ledger.runtime_named(&wanted.name);
                if versions.is_empty() && (is_app || runtime.is_some() && wanted.list == "dependencies") {
                    let exact = runtime.and(wanted.exact_version());
                    let source = exact.map_or(Source::UNLOCKED, |_| Source::Npm);
                    unlocked.push(Locked::new(&wanted.name, exact.unwrap_or_default(), source, wanted.line));
                }
                let cause = runtime.and_then(|_| self.disagreement(folder, &declared, wanted, &versions));
                self.disagreements.extend(cause.map(|cause| (path.clone(), wanted.name.clone(), cause)));
            }
            requests.push(Lock::new(&path, Ecosystem::Node, true, unlocked.into_iter().collect()));
        }
        self.locks.append(&mut requests);
    }

    /// Why it is not clear which version of `wanted` ships, if the locks pin these `versions`.
    fn disagreement(&self, folder: &Path, declared: &Declared, wanted: &Wanted, versions: &[&str]) -> Option<String> {
        let Wanted { name, range, .. } = wanted;
        let installed = node::resolve(folder, name, &self.top).map(|installed| installed.declared.version);
        let is_overridden = declared.overrides.contains(name)
            || Declared::read(&self.top).is_some_and(|it| it.overrides.contains(name));
        let is_unwanted = |version: &str| wanted.excludes(version) && !is_overridden;
        let are_versions = versions.iter().all(|version| semver::Version::parse(version).is_ok());
        Some(match (versions.first(), installed) {
            (Some(pinned), _) if versions.iter().all(|version| is_unwanted(version)) => {
                format!("it asks for {name} {range}, but the lock file pins {pinned}")
            }
            (Some(pinned), Some(installed)) if are_versions && !versions.contains(&&*installed) => {
                format!("the lock file pins {name} {pinned}, but {installed} is installed")
            }
            (None, Some(installed)) if is_unwanted(&installed) => {
                format!("it asks for {name} {range}, but {installed} is installed")
            }
            _ => return None,
        })
    }
}
