//! npm's `package-lock.json`, versions 1 to 3.

use std::collections::HashSet;
use std::iter::successors;
use std::path::Path;

use crate::project::graph::{Graph, Need};
use crate::project::locked::{Locked, Source, split_name};
use crate::project::node::DEPENDENCIES;
use crate::project::tree::Node;

pub fn read(text: &str, path: &Path) -> Result<Graph, String> {
    let lock = Node::parse(text)?;
    let mut graph = Graph::default();
    match (lock.text_of("lockfileVersion"), lock.find("packages")) {
        (Some("2" | "3"), Some(packages)) => packages.children.iter().for_each(|it| add(&mut graph, &it.key, it, path)),
        // The first version has a tree by name, where the others have a list by folder.
        (Some("1" | "2" | "3"), _) => {
            let top = Vec::from_iter(lock.within(&["dependencies"]).map(|entry| need("", &entry.key)));
            graph.add(Locked::new("", "", Source::Member(String::new()), 1), [], top);
            let mut pending = vec![(String::new(), &lock)];
            while let Some((parent, level)) = pending.pop() {
                for entry in level.within(&["dependencies"]) {
                    let folder = format!("{parent}node_modules/{}", entry.key);
                    add(&mut graph, &folder, entry, path);
                    pending.push((format!("{folder}/"), entry));
                }
            }
        }
        (version, _) => return Err(format!("unknown lockfileVersion {}", version.unwrap_or("(none)"))),
    }
    Ok(graph)
}

fn add(graph: &mut Graph, folder: &str, entry: &Node, lock: &Path) {
    let mut needs = Vec::from_iter(entry.within(&DEPENDENCIES).map(|wanted| need(folder, &wanted.key)));
    let (version, integrity) = (entry.get("version").as_str(), entry.text_of("integrity"));
    let Some((parent, alias)) = folder.rsplit_once("node_modules/") else {
        let member = Locked::new(entry.get("name").as_str(), version, Source::Member(folder.to_owned()), entry.line);
        return graph.add(member, [folder.to_owned()], needs);
    };
    // Version 1 writes an alias, a path or a link in place of the version.
    let (name, version) =
        version.strip_prefix("npm:").map_or((entry.text_of("name").unwrap_or(alias), version), split_name);
    let resolved = entry.text_of("resolved").or(version.contains(':').then_some(version));
    let is_bundled = ["inBundle", "bundled"].iter().any(|key| entry.text_of(key) == Some("true"));
    let source = match resolved {
        None if is_bundled && !parent.is_empty() => Source::Bundled,
        _ if is_bundled && lock.with_file_name(folder).is_dir() => Source::Path(folder.to_owned()),
        resolved => Source::resolved(resolved, integrity.is_some_and(|digests| !digests.trim().is_empty())),
    };
    if let (Source::Path(target), Some("true")) = (&source, entry.text_of("link")) {
        needs.push(vec![target.clone()]);
    }
    let locked = Locked {
        integrity: integrity.map(str::to_owned),
        is_for_one_machine: is_for_one_machine(entry, entry.find("optional").is_some()),
        ..Locked::new(name, version, source, entry.line)
    };
    graph.add(locked.imported_as(alias), [folder.to_owned()], needs);
}

/// Node looks in the `node_modules` of each folder around the one that asks.
fn need(folder: &str, name: &str) -> Need {
    let around =
        successors(Some(folder), |folder| (!folder.is_empty()).then(|| folder.rsplit_once('/').unwrap_or_default().0));
    around.map(|folder| format!("{folder}/node_modules/{name}").trim_start_matches('/').to_owned()).collect()
}

/// Whether a package's `details` limit it to one kind of machine, so that an install leaves it out on the others.
pub fn is_for_one_machine(details: &Node, is_optional: bool) -> bool {
    let os = details.get("os");
    let systems = os.children.iter().chain([os]).map(Node::as_str).collect::<String>();
    is_one_system(&systems) && (is_optional || details.find("cpu").is_some())
}

/// Whether a list of `systems` allows at most one of those that apps are built on.
pub fn is_one_system(systems: &str) -> bool {
    let named = ["darwin", "linux", "win32"].into_iter().filter(|system| systems.contains(system));
    !systems.is_empty() && !systems.contains('!') && named.count() <= 1
}

/// The names of the packages that any of `packages` can do without.
pub fn optional<'a>(packages: impl Iterator<Item = &'a Node>) -> HashSet<&'a str> {
    packages.flat_map(|package| package.within(&["optionalDependencies"])).map(|wanted| &*wanted.key).collect()
}
