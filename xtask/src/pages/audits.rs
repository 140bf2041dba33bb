//! A package's part of the report: each check, with the symbols and strings that decided it.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::repeat;

use modelcut_manifests::audit::{Audit, Status, Verdict, WaiverState};
use modelcut_manifests::receipt::SourceRecord;
use modelcut_manifests::release::{BuildRecord, Release};
use modelcut_report::outline::{self, Check, Item};
use serde_json::{Value, json};

/// The runtime, the packages that ship, and then each source build that is neither, each with its role.
pub fn of(release: &Release) -> impl Iterator<Item = (&Audit, &'static str)> {
    let roles = ["For tests"].into_iter().chain(repeat("Ships"));
    release.audits.iter().zip(roles).chain(release.other_build_audits().zip(repeat("Built from source")))
}

/// The fixes that a waiver excused.
pub fn waived(audit: &Audit) -> BTreeSet<&String> {
    audit.waivers.iter().filter(|it| it.state == WaiverState::Used).map(|it| &it.waiver.fix).collect()
}

/// Where a build came from, and what its source showed.
pub fn build(BuildRecord { receipt, .. }: &BuildRecord) -> Value {
    let source = match &receipt.source {
        SourceRecord::Git { commit, .. } => format!("commit {commit}"),
        SourceRecord::Archive(archive) => format!("{}, sha256 {}", archive.name, archive.sha256),
    };
    let patches = receipt.patches.iter().map(|patch| format!("patched with {}, sha256 {}", patch.name, patch.sha256));
    let fixes =
        receipt.fixes.iter().map(|(id, proof)| format!("{id} is {} in the source: {}", proof.verdict, proof.reason));
    json!({ "name": receipt.name, "target": receipt.target, "source": source, "notes": Vec::from_iter(patches.chain(fixes)) })
}

pub fn audit((audit, role): (&Audit, &str)) -> Value {
    let (idle, checks): (Vec<_>, Vec<_>) =
        outline::checks(audit).into_iter().partition(|check| check.verdict == Verdict::NotApplicable);
    let mut abis: BTreeMap<String, BTreeSet<&String>> = BTreeMap::new();
    for binary in &audit.binaries {
        binary.releases().for_each(|release| _ = abis.entry(release).or_default().insert(&binary.abi));
    }
    let (tone, status) = match (audit.status, waived(audit).len()) {
        (Status::Pass, 0) => ("good", "pass".to_owned()),
        (Status::Pass, count) => ("warn", format!("pass, {count} waived")),
        (status, _) => ("bad", status.to_string()),
    };
    let mut counts = BTreeMap::<_, usize>::new();
    checks.iter().for_each(|check| *counts.entry(check.verdict).or_default() += 1);
    json!({
        "name": audit.target.name,
        "role": role,
        "status": status,
        "tone": tone,
        "objections": audit.objections,
        "counts": Vec::from_iter(counts),
        "binaries": audit.binaries.len(),
        "runtimes": Vec::from_iter(abis),
        "checks": Vec::from_iter(checks.iter().map(check)),
        "not_applicable": Vec::from_iter(idle.iter().map(|check| check.id)),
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
