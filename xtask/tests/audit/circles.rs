//! No files of a crate import each other in a circle, so that each can be read after those that it uses.

use std::collections::{BTreeMap, BTreeSet};

use regex::Regex;

use crate::layout::{source_folders, sources};

/// A module, or an item, by its path from the crate's root.
type Path = Vec<String>;

/// The paths of `a::{b, c::{d, e}}`.
fn expand(tree: &str) -> Vec<String> {
    let Some((prefix, inner)) = tree.trim().strip_suffix('}').and_then(|tree| tree.split_once('{')) else {
        return vec![tree.trim().to_owned()];
    };
    let mut depth = 0;
    let branches = inner.split(|c| {
        depth += i32::from(c == '{') - i32::from(c == '}');
        c == ',' && depth == 0
    });
    let branches = branches.filter(|branch| !branch.trim().is_empty());
    branches.flat_map(expand).map(|branch| format!("{prefix}{branch}")).collect()
}

/// What `code` imports or names. A path into another crate comes out as one into `module` itself.
fn named(module: &Path, code: &str) -> Vec<Path> {
    let paths = Regex::new(r"\buse ([^;]*);|\b([a-z_0-9]+(?:::\w+)+)").unwrap();
    let trees = paths.captures_iter(code).map(|found| found.get(1).or(found.get(2)).unwrap().as_str());
    let absolute = |text: String| {
        let mut path = module.clone();
        for segment in text.split(" as ").next().unwrap().split("::") {
            match segment {
                "crate" => path.clear(),
                "super" => drop(path.pop()),
                "self" => {}
                name => path.push(name.to_owned()),
            }
        }
        path
    };
    trees.flat_map(expand).map(absolute).collect()
}

/// The module that defines `item`, through any that pass it on. `None` if it comes from another crate.
fn home<'a>(modules: &'a BTreeMap<Path, Vec<Path>>, item: &[String]) -> Option<&'a Path> {
    let (module, imports) = (0..=item.len()).rev().find_map(|length| modules.get_key_value(&item[..length])).unwrap();
    let is_source = |import: &&Path| {
        import.last() == item.get(module.len()) && import.split_last().is_some_and(|(_, parent)| parent != module)
    };
    match imports.iter().filter(|import| **import != item).find(is_source) {
        Some(import) => home(modules, import).filter(|source| *source != module),
        None => Some(module),
    }
}

fn in_circles(files: impl IntoIterator<Item = (Path, String)>) -> Vec<String> {
    let modules = BTreeMap::from_iter(files.into_iter().map(|(module, code)| (module.clone(), named(&module, &code))));
    let mut uses = BTreeMap::from_iter(modules.iter().map(|(module, items)| {
        (
            module,
            BTreeSet::from_iter(items.iter().filter_map(|item| home(&modules, item)).filter(|other| *other != module)),
        )
    }));
    // What uses nothing that is left, or is used by nothing that is left, is in no circle.
    while let Some(&free) = uses.keys().find(|module| {
        !uses[*module].iter().any(|used| uses.contains_key(used)) || !uses.values().any(|used| used.contains(*module))
    }) {
        uses.remove(free);
    }
    uses.into_keys().map(|module| module.join("::")).collect()
}

#[test]
fn no_crate_has_an_import_circle() {
    for folder in source_folders() {
        let files = sources(&folder).into_iter().map(|(file, code)| {
            let name = file.to_str().unwrap().rsplit_once("/src/").unwrap().1.trim_end_matches(".rs");
            let segments = name.split('/').filter(|segment| !["mod", "lib", "main"].contains(segment));
            (segments.map(str::to_owned).collect(), code)
        });
        assert_eq!(in_circles(files), [""; 0], "{folder}");
    }
}

#[test]
fn a_circle_is_seen_through_a_parent_that_passes_a_name_on() {
    let circles = |second: &str| {
        let files = [("", "pub use self::a::A; pub use self::b::B;"), ("a", "use super::{B, b};"), ("b", second)];
        in_circles(files.map(|(name, code)| (name.split_terminator("::").map(str::to_owned).collect(), code.into())))
    };
    assert_eq!(circles("use crate::A;"), ["a", "b"]);
    assert_eq!(circles(""), [""; 0]);
}
