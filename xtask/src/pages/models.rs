//! A model's part of the report: its variants, their checks, and quality against size and speed.

use std::collections::BTreeMap;

use modelcut_fleet::milliseconds;
use modelcut_manifests::RuntimeKind;
use modelcut_manifests::export::is_onnx;
use modelcut_manifests::fleet::Table;
use modelcut_manifests::release::{ModelRecord, Origin, Release, RunRecord, Standing, VariantRecord};
use modelcut_manifests::smoke::{Cost, Outcome, Picture, Score, SideBySide, SmokeResult};
use serde_json::{Value, json};

use super::chart::{Axis, Chart, Point, figure};
use super::tuning;
use crate::summary;
use crate::terminal::bytes;

pub fn model(release: &Release, model: &ModelRecord, table: &Table) -> Value {
    let largest = model.variants.iter().map(|variant| variant.bytes).max().unwrap_or(0).max(1);
    let variant = |variant: &VariantRecord| {
        let smoke = variant.smoke.as_ref();
        let cost = smoke.and_then(|smoke| smoke.cost);
        let (tone, verdict) = standing(variant.standing());
        let mut runs = Vec::from_iter(
            runs(release, variant).iter().filter_map(|it| Some(run(&it.runtime, it.standing(), it.smoke.as_ref()?))),
        );
        runs.extend(smoke.filter(|_| runs.is_empty()).map(|smoke| run("The file alone", variant.standing(), smoke)));
        json!({
            "id": variant.id(),
            "size": bytes(variant.bytes),
            "percent": (100.0 * variant.bytes as f64 / largest as f64).round(),
            "quality": smoke.and_then(|smoke| smoke.quality).map(|quality| quality.to_string()),
            "latency": cost.map(|cost| cost.to_string()),
            "load": cost.map(|cost| milliseconds(cost.load_ms)),
            "peak": cost.map(|cost| bytes(cost.peak_memory_bytes)),
            "tone": tone,
            "verdict": verdict,
            "file": variant.file,
            "sha256": variant.sha256,
            "runs": runs,
            "tuning": variant.export.tuning.as_ref().map(tuning::part),
        })
    };
    let size = |variant: &VariantRecord| Some(variant.bytes as f64 / 1e6);
    let latency = |variant: &VariantRecord| Some(variant.smoke.as_ref()?.cost?.latency_ms);
    let plots = [
        plot(model, "Quality against size", "file size, MB", size),
        plot(model, "Quality against speed", "latency on the test machine, ms", latency),
    ];
    json!({
        "name": model.name,
        "about": model.variants.first().map(|variant| summary::interface(&variant.export.interface)),
        "general": table.model(&model.name).and_then(|rows| rows.general_choice()),
        "license": model.license,
        "space": model.embedding_space,
        "graphs": Vec::from_iter(model.source.files.keys().filter(|file| is_onnx(file.as_ref()))),
        "source": link(&model.source.origin),
        "base": model.source.base.as_ref().and_then(|base| link(&base.origin)),
        "variants": Vec::from_iter(model.variants.iter().map(variant)),
        "pictures": Vec::from_iter(model.variants.iter().flat_map(pictures)),
        "plots": Vec::from_iter(plots.into_iter().flatten()),
    })
}

fn pictures(variant: &VariantRecord) -> impl Iterator<Item = Value> {
    let picture = |Picture { alt, base64 }: &Picture| {
        // How the signature of a JPEG file reads in base64.
        json!({ "alt": alt, "base64": base64, "format": if base64.starts_with("/9j/") { "jpeg" } else { "png" } })
    };
    variant.runs.iter().flat_map(move |run| {
        run.smoke.iter().flat_map(|smoke| &smoke.pictures).map(move |SideBySide { title, reference, file }| {
            let sides = [("The original".to_owned(), picture(reference)), (variant.id(), picture(file))];
            json!({ "title": title, "runtime": run.runtime, "sides": sides })
        })
    })
}

/// A tag of 0.1.0 had one, on its own runtime.
pub fn runs(release: &Release, variant: &VariantRecord) -> Vec<RunRecord> {
    if !variant.runs.is_empty() || variant.untested.is_some() {
        return variant.runs.clone();
    }
    let runtime = match variant.backend.runtime() {
        RuntimeKind::Executorch => format!("ExecuTorch {}", release.runtime.pin.version),
        other => other.title().to_owned(),
    };
    vec![RunRecord { runtime, smoke: variant.smoke.clone(), not_run: None }]
}

fn run(runtime: &str, outcome: Standing, smoke: &SmokeResult) -> Value {
    let checks = smoke.checks.iter().map(|check| {
        let (tone, outcome) = match check.outcome {
            Outcome::Pass => ("good", "pass"),
            Outcome::Fail => ("bad", "fail"),
            Outcome::NotRun => ("warn", "not run"),
        };
        json!({ "name": check.name, "tone": tone, "outcome": outcome, "detail": check.detail })
    });
    let cost = |cost: Cost| {
        format!("{cost}, {} to load, {} at the peak", milliseconds(cost.load_ms), bytes(cost.peak_memory_bytes))
    };
    let (tone, verdict) = standing(outcome);
    json!({
        "runtime": runtime,
        "tone": tone,
        "verdict": verdict,
        "cost": smoke.cost.map(cost),
        "reference": smoke.reference,
        "checks": Vec::from_iter(checks),
    })
}

fn link(origin: &Origin) -> Option<Value> {
    let Origin::Hub { id, commit } = origin else { return None };
    Some(json!({ "name": id, "commit": commit, "url": format!("https://huggingface.co/{id}/tree/{commit}") }))
}

/// The checkpoint's id and commit.
pub fn hub_source(model: &ModelRecord) -> Option<(&String, &String)> {
    match &model.source.origin {
        Origin::Hub { id, commit } => Some((id, commit)),
        _ => None,
    }
}

/// A tone and a word.
pub fn standing(standing: Standing) -> (&'static str, &'static str) {
    match standing {
        Standing::Passed => ("good", "pass"),
        Standing::Untested => ("warn", "untested"),
        Standing::NotReached => ("bad", "not run"),
        Standing::Failed => ("bad", "fail"),
    }
}

/// `None` with fewer than two points, which is no comparison.
fn plot(model: &ModelRecord, title: &str, across: &'static str, x: fn(&VariantRecord) -> Option<f64>) -> Option<Value> {
    let placed = model.variants.iter().filter_map(|variant| Some((variant, x(variant).filter(|&x| x > 0.0)?)));
    let measured =
        Vec::from_iter(placed.filter_map(|(variant, x)| Some((variant, x, variant.smoke.as_ref()?.quality?))));
    let Score { name, is_similarity, plot_room, .. } = measured.get(1)?.2.score();
    let label = if is_similarity { |error| figure(1.0 - error) } else { figure };
    let y = Axis { title: name, label, error_room: Some(plot_room?) };
    let mut by_backend: BTreeMap<_, Vec<Point>> = BTreeMap::new();
    for (variant, x, quality) in measured {
        let (label, tooltip) = (Some(variant.precision.to_string()), format!("{}: {quality}", variant.id()));
        let y = quality.score().error.max(0.0);
        by_backend.entry(variant.backend).or_default().push(Point { x, y, label, tooltip });
    }
    let series = by_backend.into_iter().map(|(backend, points)| (backend.to_string(), points)).collect();
    Some(Chart { title: title.to_owned(), x: Axis::plain(across), y, series, joined: false, band: None }.draw())
}
