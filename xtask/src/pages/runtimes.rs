//! Each file against each runtime that it ran on, and the shipped runtimes that could not be hosted.

use modelcut_manifests::release::{Release, RunRecord, ShippedRecord, Standing, VariantRecord};
use modelcut_manifests::smoke::Quality;
use serde_json::{Value, json};

use super::models::{runs, standing};

pub fn matrix(release: &Release) -> Value {
    let columns = used(release);
    let mut rows = Vec::new();
    for model in &release.models {
        for variant in &model.variants {
            let runs = runs(release, variant);
            let cells = columns.iter().map(|(name, _)| cell(variant, runs.iter().find(|run| run.runtime == *name)));
            rows.push(json!({ "model": model.name, "variant": variant.id(), "cells": Vec::from_iter(cells) }));
        }
    }
    let columns = Vec::from_iter(columns.iter().map(|(name, shipped)| column(release, name, *shipped)));
    let alike = release.shipped.chunk_by(|a, b| (&a.package, &a.not_hosted) == (&b.package, &b.not_hosted));
    json!({ "columns": columns, "rows": rows, "not_hosted": Vec::from_iter(alike.filter_map(not_hosted)) })
}

/// The name of each runtime that a file ran on. Those that ship come last, and have their records.
pub fn used(release: &Release) -> Vec<(String, Option<&ShippedRecord>)> {
    let mut used = Vec::new();
    for run in release.variants().flat_map(|variant| runs(release, variant)) {
        if run.smoke.is_some() && used.iter().all(|(name, _)| *name != run.runtime) {
            used.push((run.runtime.clone(), release.shipped.iter().find(|shipped| shipped.name == run.runtime)));
        }
    }
    used.sort_by_key(|(_, shipped)| shipped.is_some());
    used
}

fn column(release: &Release, runtime: &str, shipped: Option<&ShippedRecord>) -> Value {
    let Some(ShippedRecord { package, emulator, .. }) = shipped else {
        return json!({ "name": runtime, "note": release.runtime.platform.to_string(), "is_shipped": false });
    };
    let place = runtime.strip_prefix(package).unwrap_or(runtime).trim();
    let emulator = emulator.as_ref().map(|emulator| format!(", under {emulator}")).unwrap_or_default();
    // A narrow column may break before the version, and not within it.
    let name = package.trim_start_matches("npm:").replace('@', " ");
    json!({ "name": name.trim(), "note": format!("{place}{emulator}"), "is_shipped": true })
}

fn cell(variant: &VariantRecord, run: Option<&RunRecord>) -> Value {
    let (tone, verdict) = match run.filter(|run| run.smoke.is_some()) {
        Some(run) => standing(run.standing()),
        None if variant.untested.is_some() => standing(Standing::Untested),
        None => ("plain", "not run"),
    };
    let quality = run.and_then(|run| run.smoke.as_ref()?.quality).map(Quality::headline);
    json!({ "tone": tone, "verdict": verdict, "quality": quality })
}

/// Takes the runtimes of one package that have one reason.
fn not_hosted(runtimes: &[ShippedRecord]) -> Option<Value> {
    let ShippedRecord { package, not_hosted, .. } = runtimes.first()?;
    let abis = Vec::from_iter(runtimes.iter().flat_map(|runtime| &runtime.abi));
    Some(json!({ "package": package, "abis": abis, "reason": not_hosted.as_ref()? }))
}
