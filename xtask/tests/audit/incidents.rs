//! Holds `docs/incidents.md` to the tests and the rules that it names.

use std::fs;
use std::path::Path;

/// Each `` [`name`](path) `` of the page that leads to a file with this extension, and that file's text.
fn cited(extension: &str) -> Vec<(String, String)> {
    let docs = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs");
    let page = fs::read_to_string(docs.join("incidents.md")).unwrap();
    let links = page.split("[`").filter_map(|rest| rest.split_once(')')?.0.split_once("`]("));
    let read = |path| fs::read_to_string(docs.join(path)).unwrap_or_else(|error| panic!("{path}: {error}"));
    let cited = Vec::from_iter(
        links.filter(|(_, path)| path.ends_with(extension)).map(|(name, path)| (name.to_owned(), read(path))),
    );
    assert!(!cited.is_empty());
    cited
}

#[test]
fn every_test_and_rule_that_the_page_names_exists() {
    for (name, source) in cited(".rs") {
        let before = source.split_once(&format!("\nfn {name}(")).map(|(before, _)| before);
        let mut attributes = before.unwrap_or_default().lines().rev().take_while(|line| line.starts_with("#["));
        assert!(attributes.any(|line| line == "#[test]"), "there is no test {name}");
    }
    for (id, source) in cited(".toml") {
        assert!(source.contains(&format!("id = \"{id}\"")) || id.ends_with(".toml"), "there is no rule or fix {id}");
    }
}
