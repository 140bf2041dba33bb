//! Pages for people: a bundle's report and model card, and the page of `defaults`.
//!
//! The files here turn records into plain values, and `templates/` lays them out. No value is ever markup: [`render`]
//! escapes each one as it is written, and a page holds no script and loads nothing.

mod audits;
mod card;
mod chart;
mod fleet;
mod gaps;
mod models;

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, UndefinedBehavior};
use modelcut_artifacts::one_line;
use modelcut_fleet::Decision;
use modelcut_manifests::Backend;
use modelcut_manifests::audit::{Status, Verdict, WaiverState};
use modelcut_manifests::fleet::Table;
use modelcut_manifests::release::{Release, Standing, VariantRecord};
use serde_json::{Value, json};

pub use self::card::card;
use crate::terminal::{bytes, inert};

const TEMPLATES: [(&str, &str); 5] = [
    ("style.css", include_str!("templates/style.css")),
    ("page.html", include_str!("templates/page.html")),
    ("parts.html", include_str!("templates/parts.html")),
    ("defaults.html", include_str!("templates/defaults.html")),
    ("report.html", include_str!("templates/report.html")),
];

pub fn defaults(decision: &Decision) -> Result<String> {
    render("defaults.html", json!({ "fleet": fleet::measurements(decision), "defaults": fleet::rows(&decision.table) }))
}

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
fn verdict(release: &Release) -> (&'static str, String) {
    let standings = || release.models.iter().flat_map(|model| &model.variants).map(|variant| variant.standing());
    if standings().any(|standing| standing > Standing::Untested)
        || release.audits.iter().any(|audit| audit.status != Status::Pass)
    {
        return ("bad", "Did not pass".to_owned());
    }
    let waivers = release
        .audits
        .iter()
        .chain(release.builds.iter().map(|build| &build.audit))
        .flat_map(|audit| &audit.waivers)
        .filter(|record| record.state == WaiverState::Used);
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

fn render(template: &str, mut page: Value) -> Result<String> {
    spell_out(&mut page);
    // A name that ends in `.html` switches escaping on.
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.add_test("web_address", |text: &str| text.starts_with("https://") || text.starts_with("http://"));
    for (name, source) in TEMPLATES {
        environment.add_template(name, source)?;
    }
    environment.get_template(template)?.render(Serde(page)).with_context(|| format!("could not draw {template}"))
}

/// Escaping leaves alone the characters that hide or reorder text.
fn spell_out(value: &mut Value) {
    match value {
        Value::String(text) => *text = inert(&one_line(text)),
        Value::Array(values) => values.iter_mut().for_each(spell_out),
        Value::Object(fields) => fields.values_mut().for_each(spell_out),
        _ => {}
    }
}
