//! Dart's and Flutter's `pubspec.lock`.

use super::Reading;
use crate::project::graph::Graph;
use crate::project::locked::{Locked, Source};
use crate::project::tree::Node;

pub(super) fn read(reading: &Reading) -> Result<Graph, String> {
    let lock = Node::parse(reading.text)?;
    let packages = lock.find("packages").ok_or("it has no `packages`")?;
    let locked = |entry: &Node| {
        let description = entry.get("description");
        let source = match (entry.text_of("source"), description.text_of("url"), description.text_of("path")) {
            (Some("hosted"), Some(url), _) => Source::Pub(url.to_owned()),
            (Some("path"), _, Some(path)) => Source::Path(path.to_owned()),
            _ => Source::GIT,
        };
        let integrity = description.text_of("sha256").map(|sha256| format!("sha256-{sha256}"));
        Locked { integrity, ..Locked::new(&entry.key, entry.get("version").as_str(), source, entry.line) }
    };
    // What comes with Flutter is Dart code. Its engine is not among the packages.
    Ok(packages.children.iter().filter(|entry| entry.text_of("source") != Some("sdk")).map(locked).collect())
}
