//! A bundle's `report.html`: the verdict and the totals, with the parts that the other files make.

use std::collections::BTreeSet;

use modelcut_fleet::Decision;
use modelcut_io::Error;
use modelcut_manifests::audit::{Status, Verdict};
use modelcut_manifests::fleet::Table;
use modelcut_manifests::release::{Release, Standing};
use serde_json::{Value, json};

use super::{audits, fleet, gaps, models, render, runtimes, waivers};
use crate::terminal::bytes;

/// `decision` is what made `table`, if the results are still at hand.
pub fn report(release: &Release, table: &Table, decision: Option<&Decision>) -> Result<String, Error> {
    render::html("report.html", contents(release, table, decision))
}

/// All that the report says. The model card shows a part of it.
pub fn contents(release: &Release, table: &Table, decision: Option<&Decision>) -> Value {
    let unasked = release.audits.iter().flat_map(|audit| {
        let is_harmless = |id| audit.rules.get(id).is_some_and(|rule| rule.harmless.is_some());
        audit.checks.iter().filter(move |(id, _)| !audit.required.contains(id) && !is_harmless(*id))
    });
    let missing = BTreeSet::from_iter(unasked.filter(|(_, verdict)| **verdict == Verdict::Missing).map(|(id, _)| id));
    let (tone, verdict) = verdict(release);
    json!({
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
        "waivers": waivers::of(release),
        "totals": {
            "missing": missing.len(),
            "variants": release.variants().count(),
            "passed": release.variants().filter(|variant| variant.standing() == Standing::Passed).count(),
            "size": bytes(release.variants().fold(0, |total, variant| variant.bytes.saturating_add(total))),
        },
        "models": Vec::from_iter(release.models.iter().map(|model| models::model(release, model, table))),
        "audits": Vec::from_iter(audits::of(release).map(audits::audit)),
        "builds": Vec::from_iter(release.builds.iter().map(audits::build)),
        "defaults": fleet::rows(table),
        "fleet": decision.filter(|it| !(it.comparisons.is_empty() && it.set_aside.is_empty())).map(fleet::measurements),
        "gaps": gaps::of(release, table),
        "matrix": runtimes::matrix(release),
    })
}

/// A tone, and words that never hide what was excused.
fn verdict(release: &Release) -> (&'static str, String) {
    let standings = || release.variants().map(|variant| variant.standing());
    if standings().any(|standing| standing > Standing::Untested)
        || release.all_audits().any(|audit| audit.status != Status::Pass)
    {
        return ("bad", "Did not pass".to_owned());
    }
    let untested = standings().filter(|standing| *standing == Standing::Untested).count();
    let waived = BTreeSet::from_iter(audits::of(release).flat_map(|(audit, _)| audits::waived(audit))).len();
    let excuses = [(untested, "variant untested", "variants untested"), (waived, "fix waived", "fixes waived")];
    let excuses = excuses.into_iter().filter(|(count, ..)| *count > 0);
    let excuses =
        Vec::from_iter(excuses.map(|(count, one, many)| format!("{count} {}", if count == 1 { one } else { many })));
    match excuses.is_empty() {
        true => ("good", "Passed every gate".to_owned()),
        false => ("warn", format!("Passed, with {}", excuses.join(" and "))),
    }
}
