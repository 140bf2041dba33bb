//! A bundle's `report.html`: the verdict and the totals, with the parts that the other files make.

use std::collections::BTreeSet;

use anyhow::Result;
use modelcut_fleet::Decision;
use modelcut_manifests::Backend;
use modelcut_manifests::audit::{Status, Verdict, WaiverState};
use modelcut_manifests::fleet::Table;
use modelcut_manifests::release::{Release, Standing, VariantRecord};
use serde_json::json;

use super::{audits, fleet, gaps, models, render};
use crate::terminal::bytes;

/// `decision` is what made `table`, if the results are still at hand.
pub fn report(release: &Release, table: &Table, decision: Option<&Decision>) -> Result<String> {
    let variants = || release.models.iter().flat_map(|model| &model.variants);
    let required = release.audits.iter().flat_map(|audit| audit.required.iter().filter_map(|id| audit.checks.get(id)));
    let applicable = Vec::from_iter(required.filter(|verdict| **verdict != Verdict::NotApplicable));
    let checks =
        release.audits.iter().flat_map(|audit| audit.checks.iter().filter(|(id, _)| !audit.required.contains(id)));
    let missing = BTreeSet::from_iter(checks.filter(|(_, verdict)| **verdict == Verdict::Missing).map(|(id, _)| id));
    let runtime = |variant: &VariantRecord| match variant.backend {
        Backend::Gguf => "llama.cpp".to_owned(),
        _ => format!("ExecuTorch {}", release.runtime.pin.version),
    };
    let (tone, verdict) = verdict(release);
    let page = json!({
        "release": {
            "tag": release.tag,
            "tool": release.tool,
            "created": release.created.strftime("%Y-%m-%d %H:%M UTC").to_string(),
            "manifest": release.manifest,
            "runtime": release.runtime,
            "runtime_title": release.runtime.name.title(),
        },
        "tone": tone,
        "verdict": verdict,
        "runtimes": BTreeSet::from_iter(variants().filter(|variant| variant.untested.is_none()).map(runtime)),
        "totals": {
            "missing": missing.len(),
            "variants": variants().count(),
            "passed": variants().filter(|variant| variant.standing() == Standing::Passed).count(),
            "size": bytes(variants().fold(0, |total, variant| variant.bytes.saturating_add(total))),
            "required": applicable.len(),
            "present": applicable.iter().filter(|verdict| ***verdict == Verdict::Present).count(),
        },
        "models": Vec::from_iter(release.models.iter().map(|model| models::model(model, table))),
        "audits": audits::all(release),
        "builds": Vec::from_iter(release.builds.iter().map(audits::build)),
        "defaults": fleet::rows(table),
        "fleet": decision.filter(|it| !(it.comparisons.is_empty() && it.set_aside.is_empty())).map(fleet::measurements),
        "gaps": gaps::of(release, table),
    });
    render("report.html", page)
}

/// A tone, and words that never hide what was excused.
pub fn verdict(release: &Release) -> (&'static str, String) {
    let standings = || release.models.iter().flat_map(|model| &model.variants).map(|variant| variant.standing());
    let audits = || release.audits.iter().chain(release.builds.iter().map(|build| &build.audit));
    if standings().any(|standing| standing > Standing::Untested) || audits().any(|audit| audit.status != Status::Pass) {
        return ("bad", "Did not pass".to_owned());
    }
    let waivers = audits().flat_map(|audit| &audit.waivers).filter(|record| record.state == WaiverState::Used);
    let excuses = [
        (
            standings().filter(|standing| *standing == Standing::Untested).count(),
            "variant untested",
            "variants untested",
        ),
        (BTreeSet::from_iter(waivers.map(|record| &record.waiver.fix)).len(), "fix waived", "fixes waived"),
    ];
    let excuses = excuses.into_iter().filter(|(count, ..)| *count > 0);
    let excuses =
        Vec::from_iter(excuses.map(|(count, one, many)| format!("{count} {}", if count == 1 { one } else { many })));
    match excuses.is_empty() {
        true => ("good", "Passed every gate".to_owned()),
        false => ("warn", format!("Passed, with {}", excuses.join(" and "))),
    }
}
