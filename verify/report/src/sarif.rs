//! An audit as SARIF 2.1.0, for code scanning.

use modelcut_manifests::audit::{Audit, Status, Verdict};
use modelcut_manifests::{Digest, ledger::MODEL_COMPAT};
use percent_encoding::utf8_percent_encode;
use serde_json::{Value, json};

use super::markdown::{IN_A_LINK, IN_A_PATH};
use super::outline::{self, Check, Item};
use super::place::locate;

pub fn sarif(audit: &Audit) -> Value {
    let checks = outline::checks(audit);
    let notes = outline::notes(audit).into_iter().map(|text| json!({ "level": "warning", "message": message(&text) }));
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
            "artifacts": [{ "location": { "uri": uri(&audit.target.name) }, "hashes": { "sha-256": audit.target.sha256 }, "roles": ["analysisTarget"] }],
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
///
/// What is excused has none: GitHub ignores suppressions, and would raise an alert for it.
fn results(audit: &Audit, check: &Check) -> Vec<Value> {
    let whole = Item { verdict: check.verdict, waived: false, abi: "", path: "", lines: outline::gaps(audit) };
    let mut items =
        Vec::from_iter(check.items.iter().filter(|it| it.verdict >= Verdict::Unknown && !check.excuses(it)));
    if check.rule.outcome > Some(Status::Pass) && items.is_empty() {
        items.push(&whole);
    }
    let result = |item: &Item| {
        let level = match (check.rule.outcome, item.verdict) {
            (None, _) => "note",
            (_, Verdict::Missing) => "error",
            _ => "warning",
        };
        let unread = audit.gaps.first().filter(|_| item.path.is_empty()).map(|gap| gap.path.as_str());
        let (file, line) = locate(audit, unread.unwrap_or(item.path));
        let physical = json!({ "artifactLocation": { "uri": uri(&file) }, "region": { "startLine": line } });
        let mut location = json!({ "physicalLocation": physical });
        if !item.path.is_empty() {
            location["logicalLocations"] = json!([{ "fullyQualifiedName": item.path, "kind": "module" }]);
        }
        // A model's items share a binary, so its lines tell them apart.
        let identity = (check.id, item.abi, item.path, item.lines.first().filter(|_| check.id == MODEL_COMPAT));
        json!({
            "ruleId": check.id,
            "level": level,
            "message": message(&format!("{}: {}\n{}", check.id, item.heading(), item.lines.join("\n"))),
            "locations": [location],
            "partialFingerprints": { "binary/v1": Digest::of(json!(identity).to_string()) },
        })
    };
    items.into_iter().map(result).collect()
}

/// Brackets would make links, and braces placeholders. A backslash would undo a bracket's escape.
fn message(text: &str) -> Value {
    let text = text.trim_end().replace('\\', "\\\\").replace('[', "\\[").replace(']', "\\]");
    json!({ "text": text.replace('{', "{{").replace('}', "}}") })
}

/// A relative reference, whatever kind of name it is.
fn uri(name: &str) -> String {
    utf8_percent_encode(&name.replace('\\', "/"), IN_A_PATH).to_string()
}
