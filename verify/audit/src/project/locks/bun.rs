//! `bun.lock`, in which a package is listed under the names of those that it is installed within.

use std::collections::HashMap;
use std::iter::successors;
use std::path::Path;

use super::npm::{is_for_one_machine, optional};
use crate::project::graph::{Graph, Need};
use crate::project::locked::{Locked, Source, split_name};
use crate::project::node::DEPENDENCIES;
use crate::project::tree::Node;

pub fn read(text: &str, _: &Path) -> Result<Graph, String> {
    let lock = Node::parse(text)?;
    let version = lock.text_of("lockfileVersion").unwrap_or("(none)");
    if !["0", "1", "2"].contains(&version) {
        return Err(format!("unknown lockfileVersion {version}"));
    }
    let mut graph = Graph::default();
    // A path is relative to the member that asks for it.
    let mut askers = HashMap::new();
    for member in lock.within(&["workspaces"]) {
        let name = if member.key.is_empty() { "" } else { member.get("name").as_str() };
        askers.extend(
            member.within(&DEPENDENCIES).map(|wanted| (wanted.as_str().trim_start_matches("file:"), &member.key)),
        );
        let needs = member.within(&DEPENDENCIES).map(|wanted| need(name, &wanted.key)).collect();
        graph.add(Locked::new(name, "", Source::Member(member.key.clone()), member.line), [name.to_owned()], needs);
    }
    let optional = optional(lock.within(&["packages"]).flat_map(|entry| &entry.children));
    for entry in lock.within(&["packages"]) {
        let (name, version) = split_name(entry.item(0).as_str());
        // From a registry: its address, the details and the digest. Any other has its details first.
        let (address, is_served) = (entry.item(1).text.as_deref(), entry.item(1).text.is_some());
        let details = entry.item(if is_served { 2 } else { 1 });
        let integrity =
            entry.children.last().map(Node::as_str).filter(|text| text.starts_with("sha") && text.contains('-'));
        let source = match version {
            _ if version.starts_with("workspace:") || version.starts_with("root:") => continue,
            _ if details.text_of("bundled") == Some("true") => Source::Bundled,
            _ if is_served => Source::resolved(address, integrity.is_some()),
            "" => return Err(format!("line {}: {} has no version", entry.line, entry.key)),
            address => Source::resolved(Some(address), false).within(askers.get(address).map_or("", |folder| folder)),
        };
        let locked = Locked {
            integrity: integrity.map(str::to_owned),
            is_for_one_machine: is_for_one_machine(details, optional.contains(name)),
            ..Locked::new(name, if is_served { version } else { "" }, source, entry.line)
        };
        let alias = entry.key[parent(&entry.key).len()..].trim_start_matches('/');
        let needs = details.within(&DEPENDENCIES).map(|wanted| need(&entry.key, &wanted.key)).collect();
        graph.add(locked.imported_as(alias), [entry.key.clone()], needs);
    }
    Ok(graph)
}

/// Bun's older lock file is not text, and only Bun knows what it pins.
pub fn binary(_: &str, _: &Path) -> Result<Graph, String> {
    let source = Source::Nowhere("it is not text; `bun install --save-text-lockfile` writes one that can be read");
    Ok(Graph::from_iter([Locked::new("bun.lockb", "", source, 1)]))
}

/// `key` without its last name, which may have a scope.
fn parent(key: &str) -> &str {
    let rest = key.rsplit_once('/').unwrap_or_default().0;
    let (before, last) = rest.rsplit_once('/').unwrap_or(("", rest));
    if last.starts_with('@') { before } else { rest }
}

fn need(key: &str, name: &str) -> Need {
    let around = successors(Some(key), |key| (!key.is_empty()).then(|| parent(key)));
    around.map(|key| format!("{key}/{name}").trim_start_matches('/').to_owned()).collect()
}
