//! `pnpm-lock.yaml`, versions 5 to 9.

use std::collections::HashMap;
use std::path::Path;

use super::npm::is_for_one_machine;
use crate::paths::joined;
use crate::project::graph::{Graph, Need};
use crate::project::locked::{Locked, Source, split_name};
use crate::project::tree::Node;

const LISTS: [&str; 3] = ["dependencies", "devDependencies", "optionalDependencies"];

pub fn read(text: &str, _: &Path) -> Result<Graph, String> {
    let lock = Node::parse(text)?;
    let version = lock.text_of("lockfileVersion").unwrap_or("(none)");
    let major = version.split('.').next().and_then(|major| major.parse::<u32>().ok());
    let major =
        major.filter(|major| (5..=9).contains(major)).ok_or_else(|| format!("unknown lockfileVersion {version}"))?;
    let mut graph = Graph::default();

    // Before version 9, a lone project is written at the top.
    let importers = lock.find("importers").map_or(vec![&lock], |importers| importers.children.iter().collect());
    for importer in importers {
        let folder = joined("", &importer.key);
        let needs = importer.within(&LISTS).map(|wanted| need(wanted, Some(&folder))).collect();
        for wanted in importer.within(&LISTS) {
            if let Some(path) = reference(wanted).strip_prefix("link:").map(|path| joined(&folder, path)) {
                let linked = Locked::new(&wanted.key, "", Source::Path(path.clone()), wanted.line);
                graph.add(linked, [format!("link:{path}")], Vec::new());
            }
        }
        let key = format!("link:{folder}");
        graph.add(Locked::new("", "", Source::Member(folder), importer.line), [key], needs);
    }

    // From version 9, a package is listed once, and again for each set of peers that it is installed with.
    let packages: HashMap<&str, &Node> = lock.within(&["packages"]).map(|entry| (entry.key.as_str(), entry)).collect();
    let aliases = aliases(&lock);
    for entry in lock.within(if lock.find("snapshots").is_some() { &["snapshots"] } else { &["packages"] }) {
        let bare = entry.key.split('(').next().unwrap_or_default();
        let package = packages.get(bare).copied().unwrap_or(entry);
        let (name, version) = match bare.trim_start_matches('/') {
            bare if major == 5 => {
                bare.rsplit_once('/').map_or((bare, ""), |(name, rest)| (name, rest.split('_').next().unwrap_or(rest)))
            }
            bare => split_name(bare),
        };
        let (name, version) = (package.text_of("name").unwrap_or(name), package.text_of("version").unwrap_or(version));
        let resolution = package.get("resolution");
        let integrity = resolution.text_of("integrity");
        let source = match resolution.text_of("directory") {
            _ if resolution.children.is_empty() => {
                return Err(format!("line {}: {name} has no resolution", package.line));
            }
            _ if resolution.find("repo").is_some() => Source::GIT,
            Some(folder) => Source::Path(folder.to_owned()),
            None => Source::resolved(resolution.text_of("tarball"), integrity.is_some()),
        };
        let locked = Locked {
            integrity: integrity.map(str::to_owned),
            is_for_one_machine: is_for_one_machine(package, entry.find("optional").is_some()),
            ..Locked::new(name, version, source, package.line)
        };
        let needs = entry.within(&LISTS).map(|wanted| need(wanted, None)).collect();
        let alias = aliases.get(entry.key.as_str()).copied().unwrap_or(name);
        graph.add(locked.imported_as(alias), [entry.key.clone(), name.to_owned()], needs);
    }
    Ok(graph.completed())
}

/// What a dependency was resolved to: a version, or else the whole key of a package.
fn reference(wanted: &Node) -> &str {
    wanted.text_of("version").unwrap_or(wanted.as_str())
}

/// By the key of a package, the other name that a member of the workspace imports it by.
fn aliases(lock: &Node) -> HashMap<&str, &str> {
    let wanted = lock.within(&["importers"]).chain([lock]).flat_map(|importer| importer.within(&LISTS));
    wanted.map(|wanted| (reference(wanted), wanted.key.as_str())).collect()
}

fn need(wanted: &Node, folder: Option<&str>) -> Need {
    let (name, reference) = (&wanted.key, reference(wanted));
    match reference.strip_prefix("link:") {
        // A package's own link is to a member of the workspace that is its peer.
        Some(_) if folder.is_none() => Vec::new(),
        Some(path) => vec![format!("link:{}", joined(folder.unwrap_or_default(), path))],
        None => {
            let by_version =
                [format!("{name}@{reference}"), format!("/{name}@{reference}"), format!("/{name}/{reference}")];
            by_version.into_iter().chain([reference.to_owned(), name.clone()]).collect()
        }
    }
}
