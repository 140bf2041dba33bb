//! Swift's `Package.resolved`, whose packages all come from git.

use std::path::Path;

use crate::project::graph::Graph;
use crate::project::locked::{Locked, Source};
use crate::project::tree::Node;

pub fn read(text: &str, _: &Path) -> Result<Graph, String> {
    let lock = Node::parse(text)?;
    // The first version has other keys.
    let pins = lock.find("object").unwrap_or(&lock).find("pins").ok_or("it has no `pins`")?;
    let locked = |pin: &Node| {
        let name = pin.text_of("identity").unwrap_or(pin.get("package").as_str());
        let version =
            ["version", "revision"].iter().filter_map(|key| pin.get("state").text_of(key)).find(|it| *it != "null");
        Locked::new(&name.to_lowercase(), version.unwrap_or_default(), Source::GIT, pin.line)
    };
    Ok(pins.children.iter().map(locked).collect())
}
