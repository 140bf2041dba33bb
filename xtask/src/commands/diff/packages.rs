//! `modelcut diff` between two native packages.

use modelcut_manifests::Digest;
use modelcut_manifests::audit::{Need, Verdict};
use modelcut_report::diff::Change;
use modelcut_report::diff::packages::{AbiDiff, Diff};
use modelcut_report::{Section, marked_up};

use crate::status::Status;
use crate::terminal::{Table, bytes};

pub fn sections(diff: &Diff) -> Vec<Section> {
    let Change { old, new } = &diff.targets;
    let digests = digests(diff).map(|(label, digest)| format!("{label:6}  sha256 {digest}"));
    let mut sections = vec![
        Section::new(format!("{} -> {}", old.name, new.name), digests),
        Section::new("Checks over the whole target", diff.checks.iter().map(check)),
        Section::new("Missing on both sides", diff.still_missing.iter().cloned()),
    ];
    sections.extend(diff.abis.iter().map(|(abi, changes)| Section::new(abi, abi_lines(changes))));
    sections.extend(doubts(diff));
    sections
}

pub fn markdown(diff: &Diff) -> [String; 4] {
    let mut checks = Table::new(["check", "where", "old", "new"]);
    let whole = diff.checks.iter().map(|check| ("the whole target", check));
    let each = diff.abis.iter().flat_map(|(abi, diff)| diff.checks.iter().map(move |check| (&**abi, check)));
    for (place, (id, Change { old, new })) in whole.chain(each) {
        checks.row([id.clone(), place.to_owned(), old.to_string(), new.to_string()]);
    }
    for id in &diff.still_missing {
        checks.row([id, "the whole target", "missing", "missing"].map(str::to_owned));
    }
    let mut abis = Table::new(["ABI", "size", "other changes"]);
    diff.abis.iter().for_each(|(abi, diff)| abis.row([abi.clone(), size(diff), moves(diff).join("; ")]));
    let mut inputs = Table::new(["input", "sha256"]);
    digests(diff).into_iter().for_each(|(label, digest)| inputs.row([label.to_owned(), digest.to_string()]));
    [checks.markdown(), abis.markdown(), inputs.markdown(), marked_up(&doubts(diff))]
}

fn digests(diff: &Diff) -> [(&str, Digest); 3] {
    [("old", diff.targets.old.sha256), ("new", diff.targets.new.sha256), ("ledger", diff.ledger.sha256)]
}

fn doubts(diff: &Diff) -> Vec<Section> {
    let gaps = [("old", &diff.gaps.old), ("new", &diff.gaps.new)];
    let gaps = gaps.into_iter().flat_map(|(side, gaps)| gaps.iter().map(move |gap| format!("{side}: {gap}")));
    let mut sections = vec![Section::new("Could not be read", gaps)];
    if diff.status != Status::Pass {
        sections.push(Section::new("UNDECIDED", ["one side has no runtime, or could not be read whole".to_owned()]));
    }
    sections
}

fn abi_lines(diff: &AbiDiff) -> Vec<String> {
    [format!("size  {}", size(diff))].into_iter().chain(diff.checks.iter().map(check)).chain(moves(diff)).collect()
}

fn size(diff: &AbiDiff) -> String {
    let Change { old, new } = diff.bytes;
    let sign = if new < old { '-' } else { '+' };
    if old == new {
        format!("{}, unchanged", bytes(new))
    } else {
        format!("{} -> {} ({sign}{})", bytes(old), bytes(new), bytes(old.abs_diff(new)))
    }
}

fn moves(diff: &AbiDiff) -> Vec<String> {
    let mut lines = Vec::new();
    for (noun, moves) in [("runtime", &diff.components), ("backend", &diff.backends)] {
        lines.extend(moves.gained.iter().map(|name| format!("gains {noun} {name}")));
        lines.extend(moves.lost.iter().map(|name| format!("loses {noun} {name}")));
    }
    lines.extend(operators("gains", &diff.operators.gained, 8));
    // Any one of these may be what a model needs.
    lines.extend(operators("loses", &diff.operators.lost, 40));
    lines.extend(operators("may lose", &diff.unproved, 8));
    lines
}

fn check((id, Change { old, new }): (&String, &Change<Verdict>)) -> String {
    let verb = match (old, new) {
        (_, Verdict::Present) => "gains",
        (Verdict::Present, _) => "loses",
        (_, Verdict::Missing) => "lacks",
        _ => "check",
    };
    format!("{verb} {id}: {old} -> {new}")
}

/// A line for each kind, naming at most `most`; JSON has them all.
fn operators(verb: &str, needs: &[Need], most: usize) -> Vec<String> {
    let line = |needs: &[Need]| {
        let names: Vec<&str> = needs.iter().take(most).map(|need| need.name.as_str()).collect();
        let rest = if needs.len() > most { format!(" and {} more", needs.len() - most) } else { String::new() };
        let plural = if needs.len() == 1 { "" } else { "s" };
        Some(format!("{verb} {}{plural} {}{rest}", needs.first()?.kind, names.join(", ")))
    };
    needs.chunk_by(|a, b| a.kind == b.kind).filter_map(line).collect()
}
