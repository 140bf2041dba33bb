//! `Podfile.lock`.

use std::collections::HashSet;

use modelcut_manifests::document::Document;

use super::Reading;
use crate::project::graph::Graph;
use crate::project::locked::{Locked, Source};
use crate::project::tree::Node;

pub(super) fn read(reading: &Reading) -> Result<Graph, String> {
    let lock = Node::parse(reading.text)?;
    if lock.find("COCOAPODS").is_none() {
        return Err("it does not end with the version of CocoaPods".to_owned());
    }
    // CocoaPods keeps a copy of the lock that it installed.
    let installed = Document::read(&reading.folder.join("Pods/Manifest.lock")).ok();
    let installed = installed.and_then(|copy| Node::parse(copy.text()).ok()).unwrap_or_default();
    let (installed_pods, mut seen) =
        (HashSet::<_>::from_iter(pods(&installed).map(|(name, version, _)| (name, version))), HashSet::new());
    let locked = pods(&lock).filter(|(name, ..)| seen.insert(*name)).map(|(name, version, line)| {
        let (external, folder) = (lock.get("EXTERNAL SOURCES").get(name), format!("Pods/{name}"));
        let checksum = |lock: &Node| lock.get("SPEC CHECKSUMS").text_of(name).map(|sha1| format!("sha1-{sha1}"));
        let is_installed = installed_pods.contains(&(name, version)) && checksum(&installed) == checksum(&lock);
        let source = match (external.text_of(":path"), external.text_of(":podspec")) {
            (Some(path), _) => Source::Path(path.to_owned()),
            _ if is_installed && reading.folder.join(&folder).is_dir() => Source::Path(folder),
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

/// Each is written `Name/Part (version)`, alone or as the key of what it needs.
fn pods(lock: &Node) -> impl Iterator<Item = (&str, &str, usize)> {
    lock.within(&["PODS"]).map(|pod| {
        let text = pod.text.as_deref().unwrap_or(&pod.item(0).key);
        let (name, version) = text.split_once(" (").unwrap_or((text, ""));
        (name.split('/').next().unwrap_or(name), version.trim_end_matches(')'), pod.line)
    })
}
