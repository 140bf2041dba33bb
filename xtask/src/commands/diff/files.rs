//! `modelcut diff` between two `.litertlm` or `.tflite` files.

use std::collections::HashSet;

use modelcut_report::diff::Change;
use modelcut_report::diff::files::{Difference, FileDiff, Topic};
use modelcut_report::{Section, marked_up};

use crate::terminal::{Table, aligned, bytes};

pub fn sections(diff: &FileDiff) -> Vec<Section> {
    let Change { old, new } = &diff.files;
    let mut sections = vec![Section::new(format!("{} -> {}", old.name, new.name), [size(diff)])];
    for differences in diff.differences.chunk_by(|a, b| a.topic == b.topic) {
        let rows = differences.iter().map(cells).map(|[name, old, new]| [name, format!("{old} -> {new}")]);
        sections.push(match differences[0].topic {
            Topic::Template => template(&differences[0]),
            topic => Section::of_table(format!("{topic:?}"), &aligned(&Vec::from_iter(rows), &[])),
        });
    }
    sections
}

pub fn markdown(diff: &FileDiff) -> [String; 3] {
    let (templates, others): (Vec<_>, Vec<_>) = diff.differences.iter().partition(|it| it.topic == Topic::Template);
    let mut table = Table::new(["in", "what", "old", "new"]);
    for difference in others {
        let [name, old, new] = cells(difference);
        table.row([format!("{:?}", difference.topic), name, old, new]);
    }
    let templates = Vec::from_iter(templates.into_iter().map(template));
    [size(diff), table.markdown(), marked_up(&templates)]
}

fn size(diff: &FileDiff) -> String {
    let Change { old, new } = diff.files.map(|file| bytes(file.bytes));
    if diff.differences.is_empty() { format!("{new}, with the same contents") } else { format!("{old} -> {new}") }
}

fn cells(Difference { name, value, .. }: &Difference) -> [String; 3] {
    let Change { old, new } = value.map(|side| side.clone().unwrap_or_else(|| "none".to_owned()));
    [name.clone(), old, new]
}

/// The lines that only one side has.
fn template(Difference { value, .. }: &Difference) -> Section {
    let Change { old, new } = value.map(|side| side.as_deref().unwrap_or_default());
    let only = |sign: char, own: &str, other: &str| {
        let other: HashSet<&str> = other.lines().collect();
        Vec::from_iter(own.lines().filter(|line| !other.contains(line)).map(|line| format!("{sign} {line}")))
    };
    let mut lines = [only('-', old, new), only('+', new, old)].concat();
    lines.extend(lines.is_empty().then(|| "the same lines, in another order or with other endings".to_owned()));
    Section::new("Chat template", lines)
}
