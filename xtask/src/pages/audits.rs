//! A package's part of the report: each check, with the symbols and strings that decided it.

use std::collections::{BTreeMap, BTreeSet};

use modelcut_manifests::audit::{Audit, Status, Verdict};
use modelcut_verify::report::outline::{self, Check, Item};
use serde_json::{Value, json};

pub fn audit(audit: &Audit) -> Value {
    let (idle, checks): (Vec<_>, Vec<_>) =
        outline::checks(audit).into_iter().partition(|check| check.verdict == Verdict::NotApplicable);
    let mut abis: BTreeMap<String, BTreeSet<&String>> = BTreeMap::new();
    for binary in &audit.binaries {
        binary.releases().for_each(|release| _ = abis.entry(release).or_default().insert(&binary.abi));
    }
    json!({
        "name": audit.target.name,
        "status": audit.status,
        "tone": if audit.status == Status::Pass { "good" } else { "bad" },
        "conclusion": outline::conclusion(audit),
        "binaries": audit.binaries.len(),
        "runtimes": Vec::from_iter(abis),
        "checks": Vec::from_iter(checks.iter().map(check)),
        "not_applicable": Vec::from_iter(idle.iter().map(|check| check.id)),
        "waivers": Vec::from_iter(audit.waivers.iter().map(outline::waiver)),
        "provenance": outline::provenance(audit),
    })
}

fn check(check: &Check) -> Value {
    // What is missing and was not required, or was waived, failed no gate.
    let tone = |verdict| match verdict {
        Verdict::Present => "good",
        Verdict::NotApplicable => "plain",
        _ if check.rule.outcome > Some(Status::Pass) => "bad",
        _ => "warn",
    };
    let item = |item: &Item| json!({ "verdict": item.verdict, "tone": tone(item.verdict), "abi": item.abi, "path": item.path, "lines": item.lines });
    json!({
        "id": check.id,
        "verdict": check.verdict,
        "tone": tone(check.verdict),
        "remark": check.remark(),
        "rule": check.rule,
        "findings": Vec::from_iter(check.items.iter().map(item)),
    })
}
