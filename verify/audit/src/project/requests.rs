//! Holds what `package.json` asks for against what is locked and what is installed. The three can drift apart.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use modelcut_manifests::ledger::Ledger;

use super::Project;
use super::locked::{Locked, Source, component, relative, split_name};
use super::locks::{Ecosystem, Lock};
use super::node::{self, Declared, MANIFEST, Wanted};

/// A runtime's package of which it is not clear which version ships.
pub struct Disagreement {
    /// The `package.json` that asks for it.
    pub file: PathBuf,
    pub package: String,
    pub cause: String,
}

impl Disagreement {
    pub const HINT: &str = "install the project's packages again";
}

impl Project {
    /// Finds what is installed. What is asked for and not locked becomes a pin of `package.json`'s own.
    pub(super) fn compare_requests(&mut self, ledger: &Ledger) {
        let node_locks = || self.locks.iter().filter(|lock| lock.ecosystem == Ecosystem::Node);
        let listed = node_locks().flat_map(|lock| lock.graph.members().map(|member| lock.folder().join(member)));
        let own = node::members(&self.root).into_iter().map(|(member, _)| self.root.join(member));
        let folders = listed.chain(own).filter_map(|folder| folder.canonicalize().ok());
        let folders: BTreeSet<PathBuf> = folders.filter(|folder| folder.starts_with(&self.root)).collect();
        self.installed = node::installed(folders.iter().cloned(), &self.top);

        let mut requests = Vec::new();
        for (folder, declared) in folders.iter().filter_map(|folder| Some((folder, Declared::read(folder)?))) {
            let home = node_locks().map(Lock::folder).filter(|home| folder.starts_with(home)).max();
            let locks = Vec::from_iter(node_locks().filter(|lock| Some(lock.folder()) == home));
            let pinned =
                Vec::from_iter(locks.iter().flat_map(|lock| lock.graph.reachable(&relative(lock.folder(), folder))));
            let mut unlocked = Vec::new();
            for wanted in declared.wants.iter().filter(|wanted| wanted.is_needed()) {
                let real_name = wanted.range.strip_prefix("npm:").map_or(&*wanted.name, |real| split_name(real).0);
                let pins = pinned
                    .iter()
                    .filter(|it| it.source != Source::UNLOCKED)
                    .filter(|it| it.is_called(&wanted.name) || it.name == real_name);
                // What lies in a folder has whatever version is there now.
                let versions = Vec::from_iter(pins.map(|it| it.source.path().map_or(it.version.as_str(), |_| "")));
                let runtime = component(ledger, &wanted.name);
                // A published package has no lock, and what it depends on is no part of it.
                let is_app = declared.is_private || home.is_some();
                if versions.is_empty() && (is_app || runtime.is_some() && wanted.list == "dependencies") {
                    let (version, source) = match wanted.exact_version().filter(|_| runtime.is_some()) {
                        Some(exact) => (exact, Source::Npm),
                        None => ("", Source::UNLOCKED),
                    };
                    unlocked.push(Locked::new(&wanted.name, version, source, wanted.line));
                }
                if let Some(cause) = runtime.and_then(|_| self.disagreement(folder, &declared, wanted, &versions)) {
                    self.disagreements.push(Disagreement {
                        file: folder.join(MANIFEST),
                        package: wanted.name.clone(),
                        cause,
                    });
                }
            }
            let (path, graph) = (folder.join(MANIFEST), unlocked.into_iter().collect());
            requests.push(Lock { path, ecosystem: Ecosystem::Node, is_request: true, graph, member: String::new() });
        }
        self.locks.append(&mut requests);
    }

    /// Why it is not clear which version of `wanted` ships, if the locks pin these `versions`.
    fn disagreement(&self, folder: &Path, declared: &Declared, wanted: &Wanted, versions: &[&str]) -> Option<String> {
        let Wanted { name, range, .. } = wanted;
        let installed = node::resolve(folder, name, &self.top).map(|(installed, _)| installed.version);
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
