//! Dart's and Flutter's `pubspec.lock`, and the `pubspec.yaml` that it is made from.

use std::path::Path;

use crate::paths::tool_folder;
use crate::project::graph::Graph;
use crate::project::locked::{Locked, Source};
use crate::project::tree::Node;

pub fn read_lock(text: &str, _: &Path) -> Result<Graph, String> {
    let lock = Node::parse(text)?;
    let packages = lock.find("packages").ok_or("it has no `packages`")?;
    let locked = |entry: &Node| {
        let description = entry.get("description");
        let source = match (entry.text_of("source"), description.text_of("url"), description.text_of("path")) {
            (Some("hosted"), Some(url), _) => Source::Pub(url.to_owned()),
            (Some("path"), _, Some(path)) => Source::Path(path.to_owned()),
            (.., path) => checkout(description.get("resolved-ref").as_str(), path).map_or(Source::GIT, Source::Path),
        };
        let integrity = description.text_of("sha256").map(|sha256| format!("sha256-{sha256}"));
        Locked { integrity, ..Locked::new(&entry.key, entry.get("version").as_str(), source, entry.line) }
    };
    // What comes with Flutter is Dart code. Its engine is not among the packages.
    Ok(packages.children.iter().filter(|entry| entry.text_of("source") != Some("sdk")).map(locked).collect())
}

/// Dart keeps each commit that it has got from git in a folder whose name ends in the hash.
fn checkout(commit: &str, path: Option<&str>) -> Option<String> {
    let mut folders = tool_folder("PUB_CACHE", ".pub-cache").join("git").read_dir().ok()?.flatten();
    let folder = folders.find(|it| it.file_name().to_string_lossy().ends_with(&format!("-{commit}")))?;
    Some(folder.path().join(path?).to_string_lossy().into_owned())
}

pub fn read_request(text: &str, _: &Path) -> Result<Graph, String> {
    let pubspec = Node::parse(text)?;
    let own = Locked::new(pubspec.get("name").as_str(), "", Source::Member(String::new()), 1);
    let asked = pubspec.within(&["dependencies"]).filter(|it| it.find("sdk").is_none());
    Ok(asked.map(|it| Locked::new(&it.key, "", Source::UNLOCKED, it.line)).chain([own]).collect())
}
