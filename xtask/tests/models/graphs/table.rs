//! The manual's table of operators, which is made from the importer's.

use std::fs;
use std::path::Path;

use crate::harness::repository;

const PAGE: &str = "docs/reference/onnx-operators.md";
const START: &str = "<!-- What follows is generated: see docs/contributing.md. -->\n";

fn tables() -> String {
    let listed = Vec::from_iter(modelcut_exporter::onnx_operators());
    let mut text = format!("\n## The {} operators\n\n| Family | Operators |\n|---|---|\n", listed.len());
    for family in listed.chunk_by(|a, b| a[0] == b[0]) {
        let names = Vec::from_iter(family.iter().map(|[_, name, _]| format!("`{name}`")));
        text += &format!("| {} | {} |\n", family[0][0], names.join(", "));
    }
    text += "\n## Forms that are refused\n\n| Operator | Refused |\n|---|---|\n";
    let mut limited = Vec::from_iter(listed.iter().filter(|[.., refused]| !refused.is_empty()));
    limited.sort_by_key(|[_, name, _]| name);
    limited.iter().fold(text, |text, [_, name, refused]| format!("{text}| `{name}` | {refused} |\n"))
}

#[test]
fn the_manual_lists_the_operators_that_are_read() {
    let page = fs::read_to_string(repository().join(PAGE)).unwrap();
    let current = format!("{}{START}{}", page.split_once(START).unwrap().0, tables());
    let repaired = Path::new(env!("CARGO_TARGET_TMPDIR")).join("onnx-operators.md");
    fs::write(&repaired, &current).unwrap();
    assert!(page == current, "{PAGE} is stale; repair it with `cp {} {PAGE}`", repaired.display());
}
