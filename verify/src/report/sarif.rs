//! An audit as SARIF 2.1.0, for code scanning.

use std::collections::BTreeSet;

use modelcut_manifests::audit::{Audit, Status, Verdict, WaiverState};
use modelcut_manifests::{Digest, ledger::MODEL_COMPAT};
use percent_encoding::utf8_percent_encode;
use serde_json::{Value, json};

use super::outline::{self, Check, Item};
use super::{IN_A_LINK, IN_A_PATH};

pub fn sarif(audit: &Audit) -> Value {
    let checks = outline::checks(audit);
    let unused = audit.waivers.iter().filter(|record| record.state != WaiverState::Used).map(outline::waiver);
    let notes = outline::gaps(audit)
        .into_iter()
        .chain(unused)
        .map(|text| json!({ "level": "warning", "message": message(&text) }));
    let objections = audit.objections.iter().map(|text| json!({ "level": "error", "message": message(text) }));
    json!({
        "$schema": "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json",
        "version": "2.1.0",
        "runs": [{
            "tool": { "driver": {
                "name": "modelcut",
                "version": env!("CARGO_PKG_VERSION"),
                "rules": checks.iter().map(rule).collect::<Vec<_>>(),
            } },
            "invocations": [{ "executionSuccessful": true, "toolExecutionNotifications": notes.chain(objections).collect::<Vec<_>>() }],
            "artifacts": [{ "location": { "uri": uri(audit) }, "hashes": { "sha-256": audit.target.sha256 }, "roles": ["analysisTarget"] }],
            "results": checks.iter().flat_map(|check| results(audit, check)).collect::<Vec<_>>(),
            "properties": { "status": audit.status, "checks": audit.checks, "target": audit.target, "ledger": audit.ledger },
        }],
    })
}

fn rule(check: &Check) -> Value {
    let description = format!("Without it: {} Devices: {}.", check.rule.symptom, check.rule.devices.join("; "));
    let mut rule = json!({
        "id": check.id,
        "shortDescription": { "text": check.rule.title },
        "fullDescription": { "text": description },
    });
    if let Some(link) = &check.rule.upstream {
        rule["helpUri"] = utf8_percent_encode(link, IN_A_LINK).to_string().into();
    }
    rule
}

/// One for each binary that lacks the fix or may, and one for a check that objects without any.
fn results(audit: &Audit, check: &Check) -> Vec<Value> {
    let whole = Item { verdict: check.verdict, waived: false, abi: "", path: "", lines: outline::gaps(audit) };
    let mut items: Vec<&Item> = check.items.iter().filter(|item| item.verdict >= Verdict::Unknown).collect();
    if check.rule.outcome > Some(Status::Pass) && items.iter().all(|item| item.waived) {
        items.push(&whole);
    }
    let result = |item: &Item| {
        let level = match (check.rule.outcome, item.verdict) {
            (None, _) => "note",
            (_, Verdict::Missing) => "error",
            _ => "warning",
        };
        let mut location = json!({ "physicalLocation": { "artifactLocation": { "uri": uri(audit) } } });
        if !item.path.is_empty() {
            location["logicalLocations"] = json!([{ "fullyQualifiedName": item.path, "kind": "module" }]);
        }
        let waivers = audit
            .waivers
            .iter()
            .filter(|record| record.state == WaiverState::Used && record.waiver.covers(check.id, item.path));
        let suppressions = waivers.filter(|_| item.waived).map(outline::waiver).collect::<BTreeSet<_>>();
        // A model's items share a binary, so its lines tell them apart.
        let identity = (check.id, item.abi, item.path, item.lines.first().filter(|_| check.id == MODEL_COMPAT));
        json!({
            "ruleId": check.id,
            "level": level,
            "message": message(&format!("{}: {}\n{}", check.id, item.heading(), item.lines.join("\n"))),
            "locations": [location],
            "partialFingerprints": { "binary/v1": Digest::of(json!(identity).to_string()) },
            "suppressions": suppressions.iter().map(|text| json!({ "kind": "external", "justification": text })).collect::<Vec<_>>(),
        })
    };
    items.into_iter().map(result).collect()
}

/// Brackets would make links, and braces placeholders. A backslash would undo a bracket's escape.
fn message(text: &str) -> Value {
    let text = text.trim_end().replace('\\', "\\\\").replace('[', "\\[").replace(']', "\\]");
    json!({ "text": text.replace('{', "{{").replace('}', "}}") })
}

/// A relative reference, whatever kind of name the target has.
fn uri(audit: &Audit) -> String {
    utf8_percent_encode(&audit.target.name.replace('\\', "/"), IN_A_PATH).to_string()
}
