//! `yarn.lock`: the format of Yarn 1, and the YAML of later versions.

use std::path::Path;

use percent_encoding::percent_decode_str;

use super::npm::{is_one_system, optional};
use crate::paths::joined;
use crate::project::graph::{Graph, Need};
use crate::project::locked::{Locked, Source, split_name};
use crate::project::node::{self, Declared};
use crate::project::tree::Node;

/// Yarn 1 does not record which machines a package is for, but such packages are optional, and named for them.
const SYSTEMS: [&str; 10] =
    ["aix", "android", "darwin", "freebsd", "linux", "netbsd", "openbsd", "openharmony", "sunos", "win32"];
const PROCESSORS: [&str; 9] = ["arm", "arm64", "ia32", "loong64", "mips64el", "ppc64", "riscv64", "s390x", "x64"];
/// The exception, which is for macOS and in nearly every project.
const FSEVENTS: &str = "fsevents";

pub fn read(text: &str, path: &Path) -> Result<Graph, String> {
    let is_classic = !text.lines().any(|line| line.starts_with("__metadata:"));
    let lock = if is_classic { parse_classic(text)? } else { Node::parse(text)? };
    let optional = optional(lock.children.iter());
    let mut graph = Graph::default();
    for entry in lock.children.iter().filter(|entry| entry.key != "__metadata") {
        let requests = Vec::from_iter(entry.key.split(", ").map(|request| request.trim_matches('"')));
        let (alias, range) = split_name(requests.first().copied().unwrap_or_default());
        let version = entry.text_of("version").ok_or_else(|| format!("line {}: {alias} has no version", entry.line))?;
        let locked = if is_classic {
            classic(entry, alias, range, version, optional.contains(alias))
        } else {
            modern(entry, version)
        };
        // What binds a request to the package that made it is not repeated where it is made.
        let keys =
            requests.iter().flat_map(|request| [request.split("::").next().unwrap_or_default(), split_name(request).0]);
        let needs = entry.within(&["dependencies", "optionalDependencies"]).map(|it| need(&it.key, it.as_str()));
        graph.add(locked.imported_as(alias), keys.map(str::to_owned), needs.collect());
    }
    // Yarn 1 leaves the workspace's own packages out.
    for (folder, Declared { name, wants, .. }) in
        path.parent().filter(|_| is_classic).into_iter().flat_map(node::members)
    {
        let needs =
            wants.iter().filter(|it| it.list != "peerDependencies").map(|it| need(&it.name, &it.range)).collect();
        graph.add(Locked::new(&name, "", Source::Member(folder), 1), [name], needs);
    }
    Ok(graph.completed())
}

/// An override changes the request that a package is listed under, and then any version of it may be meant.
fn need(name: &str, range: &str) -> Need {
    vec![format!("{name}@{range}"), format!("{name}@npm:{range}"), name.to_owned()]
}

fn classic(entry: &Node, alias: &str, range: &str, version: &str, is_optional: bool) -> Locked {
    let name = range.strip_prefix("npm:").map_or(alias, |real| split_name(real).0);
    let resolved =
        entry.text_of("resolved").or(Some(range).filter(|range| range.contains(':') && !range.starts_with("npm:")));
    let sha1 = resolved.and_then(|url| url.split_once('#')).map(|(_, sha1)| format!("sha1-{sha1}"));
    let integrity = entry.text_of("integrity").map(str::to_owned).or(sha1);
    let words = Vec::from_iter(name.split(['/', '-']));
    let names_a_machine = words.windows(2).any(|pair| SYSTEMS.contains(&pair[0]) && PROCESSORS.contains(&pair[1]));
    Locked {
        is_for_one_machine: is_optional && (names_a_machine || name == FSEVENTS),
        integrity: integrity.clone(),
        ..Locked::new(name, version, Source::resolved(resolved, integrity.is_some()), entry.line)
    }
}

/// Its checksum is of a zip that Yarn makes, and so says nothing of the registry's tarball.
fn modern(entry: &Node, version: &str) -> Locked {
    let (name, reference) = split_name(entry.get("resolution").as_str());
    let conditions = entry.get("conditions").as_str();
    let is_for_one_machine = conditions.contains("os=") && is_one_system(conditions);
    Locked { is_for_one_machine, ..Locked::new(name, version, source(reference), entry.line) }
}

fn source(reference: &str) -> Source {
    let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let (reference, parameters) = reference.split_once("::").unwrap_or((reference, ""));
    let parameter = |name: &str| parameters.split('&').find_map(|it| it.strip_prefix(name)).map(decoded);
    match reference.split_once(':').unwrap_or_default() {
        ("npm", _) => parameter("__archiveUrl=").map_or(Source::Npm, Source::Url),
        ("workspace", folder) => Source::Member(joined("", folder)),
        // A patch is text, and leaves the binaries of what it is applied to as they are.
        ("patch", patched) => match decoded(patched.split('#').next().unwrap_or_default()) {
            inner if split_name(&inner).1.starts_with("patch:") => Source::Nowhere("it is patched twice"),
            inner => source(split_name(&inner).1),
        },
        _ => {
            let owner = parameter("locator=").unwrap_or_default();
            Source::resolved(Some(reference), false).within(owner.split_once("@workspace:").unwrap_or_default().1)
        }
    }
}

/// Each line is `key value`, or `key:` with more lines indented below it.
fn parse_classic(text: &str) -> Result<Node, String> {
    let mut lock = Node::default();
    for (index, whole) in text.lines().enumerate() {
        let (line, content) = (index + 1, whole.trim());
        if content.is_empty() || content.starts_with('#') {
            continue;
        }
        let depth = (whole.len() - whole.trim_start().len()) / 2;
        let parent = (0..depth).try_fold(&mut lock, |node, _| node.children.last_mut().filter(|_| depth < 4));
        let unquoted = |text: &str| text.trim().trim_matches('"').to_owned();
        let node = match (content.strip_suffix(':'), content.split_once(' ')) {
            (Some(key), _) => Some(Node { line, key: unquoted(key), ..Node::default() }),
            (None, Some((key, value))) if depth > 0 => {
                Some(Node { line, key: unquoted(key), text: Some(unquoted(value)), ..Node::default() })
            }
            _ => None,
        };
        let (parent, node) = parent.zip(node).ok_or_else(|| format!("line {line}: not a line of a lock file"))?;
        parent.children.push(node);
    }
    Ok(lock)
}
