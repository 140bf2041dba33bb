//! `Podfile.lock`, and the pods that a `Podfile` or a podspec asks for.

use std::collections::HashSet;
use std::path::Path;

use modelcut_manifests::document::Document;

use crate::paths::file_name;
use crate::project::graph::Graph;
use crate::project::locked::{Locked, Source};
use crate::project::tree::Node;

pub fn read_lock(text: &str, path: &Path) -> Result<Graph, String> {
    let lock = Node::parse(text)?;
    if lock.find("COCOAPODS").is_none() {
        return Err("it does not end with the version of CocoaPods".to_owned());
    }
    // CocoaPods keeps a copy of the lock that it installed.
    let installed = Document::read(&path.with_file_name("Pods/Manifest.lock")).ok();
    let installed = installed.and_then(|copy| Node::parse(copy.text()).ok()).unwrap_or_default();
    let mut seen = HashSet::new();
    let locked = pods(&lock).filter(|(name, ..)| seen.insert(*name)).map(|(name, version, line)| {
        let (external, folder) = (lock.get("EXTERNAL SOURCES").get(name), format!("Pods/{name}"));
        let checksum = |lock: &Node| lock.get("SPEC CHECKSUMS").text_of(name).map(|sha1| format!("sha1-{sha1}"));
        let state = |lock: &Node| (checksum(lock), lock.get("CHECKOUT OPTIONS").get(name).get(":commit").text.clone());
        let is_installed =
            pods(&installed).any(|it| (it.0, it.1) == (name, version)) && state(&installed) == state(&lock);
        let source = match (external.text_of(":path"), external.text_of(":podspec")) {
            (Some(path), _) => Source::Path(path.to_owned()),
            _ if is_installed && path.with_file_name(&folder).is_dir() => Source::Path(folder),
            (_, Some(podspec)) => Source::Podspec(Some(podspec.to_owned())),
            _ if external.children.is_empty() => Source::Podspec(None),
            _ => Source::GIT,
        };
        // The checksum is of the specification as a repository holds it.
        let integrity = checksum(&lock).filter(|_| source == Source::Podspec(None));
        Locked { integrity, ..Locked::new(name, version, source, line) }
    });
    Ok(locked.collect())
}

/// A script is a program, so only names that are written out are seen. A podspec is itself the pod of its name.
pub fn read_script(text: &str, path: &Path) -> Result<Graph, String> {
    let asked = |(line, text): (usize, &str)| {
        let (before, rest) = text.split_once(['"', '\''])?;
        let call = before.trim().trim_end_matches(['(', ' ']);
        let is_asked =
            call == "pod" || (call.ends_with(".dependency") && !call.contains('#') && !call.contains("test"));
        let source = Source::Nowhere("no Podfile.lock pins it; run `pod install`, or audit the built app");
        Some(Locked::new(rest.split(['"', '\'', '/']).next().filter(|_| is_asked)?, "", source, line))
    };
    let own = Locked::new(
        file_name(&path.to_string_lossy()).trim_end_matches(".podspec"),
        "",
        Source::Member(String::new()),
        1,
    );
    Ok((1..).zip(text.lines()).filter_map(asked).chain([own]).collect())
}

/// Each is written `Name/Part (version)`, alone or as the key of what it needs.
fn pods(lock: &Node) -> impl Iterator<Item = (&str, &str, usize)> {
    lock.within(&["PODS"]).map(|pod| {
        let text = pod.text.as_deref().unwrap_or(&pod.item(0).key);
        let (name, version) = text.split_once(" (").unwrap_or((text, ""));
        (name.split('/').next().unwrap_or(name), version.trim_end_matches(')'), pod.line)
    })
}
