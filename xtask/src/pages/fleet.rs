//! Measurements and defaults, as both pages show them.

use std::collections::{BTreeMap, BTreeSet};

use modelcut_fleet::{Comparison, Decision, Side, Winner, milliseconds};
use modelcut_manifests::fleet::table::{Choice, Limit};
use modelcut_manifests::fleet::{Band, Facts, Table, When, fact};
use serde::Serialize;
use serde_json::{Value, json};

use super::chart::{Axis, Chart, Point};
use super::render;

/// A win of each of these ratios takes a deeper colour.
const SHADES: [f64; 2] = [2.0, 3.0];

// A page is for reading, and the JSON has all the rest.
const MOST_DEVICES: usize = 24;
/// As many as a chart has colours.
const MOST_CHARTED: usize = 6;
const MOST_ROWS: usize = 100;

pub fn defaults(decision: &Decision) -> Result<String, modelcut_io::Error> {
    render::html("defaults.html", json!({ "fleet": measurements(decision), "defaults": rows(&decision.table) }))
}

/// The first rows of a list, and the number of those that are left out.
fn first<T: Serialize>(mut rows: impl Iterator<Item = T>) -> Value {
    json!({ "rows": Vec::from_iter(rows.by_ref().take(MOST_ROWS)), "more": rows.count() })
}

/// The heat map, the charts against length, and the rows behind them.
pub fn measurements(decision: &Decision) -> Value {
    let Decision { band, devices, comparisons, flips, flip_details, failures, set_aside, doubts, .. } = decision;
    let measured = BTreeSet::from_iter(comparisons.iter().map(|it| &it.device));
    let is_measured = |facts: &&Facts| facts.get(fact::DEVICE).is_some_and(|name| measured.contains(name));
    let devices = Vec::from_iter(devices.iter().filter(is_measured).take(MOST_DEVICES));
    let (mut rows, mut charts) = (Vec::new(), Vec::new());
    for of_model in comparisons.chunk_by(|a, b| a.model == b.model) {
        let mut by_length: BTreeMap<_, BTreeMap<&String, &Comparison>> = BTreeMap::new();
        for it in of_model {
            by_length.entry((&it.model, it.length)).or_default().insert(&it.device, it);
        }
        rows.extend(by_length.into_iter().map(|((model, length), cells)| {
            let cells = devices.iter().map(|facts| Some(cell(cells.get(facts.get(fact::DEVICE)?)?)));
            json!({ "model": model, "length": length, "flips": flips.contains(model), "cells": Vec::from_iter(cells) })
        }));
        let by_device = Vec::from_iter(
            of_model.chunk_by(|a, b| a.device == b.device).filter(|rows| rows.len() > 1).take(MOST_CHARTED),
        );
        charts.extend(ratio_chart(&by_device, *band).into_iter().chain(by_device.into_iter().filter_map(time_chart)));
    }
    let count = |winner| comparisons.iter().filter(|it| it.winner == Some(winner)).count();
    let device = |facts: &&Facts| json!({ "name": facts.get(fact::DEVICE), "gpu": facts.get(fact::GPU) });
    json!({
        "band": band.to_string().replace('x', "×"),
        "models": comparisons.chunk_by(|a, b| a.model == b.model).count(),
        "wins": { "gpu": count(Winner::Gpu), "tie": count(Winner::Tie), "cpu": count(Winner::Cpu) },
        "flips": Vec::from_iter(flip_details.iter().map(|flip| json!({ "model": flip.model, "between": flip.between() }))),
        "devices": Vec::from_iter(devices.iter().map(device)),
        "measured": measured.len(),
        "rows": rows,
        "charts": charts,
        "failures": first(failures.iter()),
        "set_aside": first(set_aside.iter()),
        "doubts": first(doubts.iter()),
    })
}

fn cell(it: &Comparison) -> Value {
    let timed = |side: &Side| format!("{}: {}", side.variant, milliseconds(side.median_ms));
    let depth =
        it.ratio.map_or(0, |ratio| 1 + SHADES.iter().filter(|&&shade| ratio.max(ratio.recip()) >= shade).count());
    let shade = match it.winner {
        Some(Winner::Gpu) => format!("gpu-{depth}"),
        Some(Winner::Cpu) => format!("cpu-{depth}"),
        Some(Winner::Tie) => "tie".to_owned(),
        None if it.failed.is_empty() => "alone".to_owned(),
        None => "failed".to_owned(),
    };
    let (figure, against) = match (it.ratio, it.baseline.as_ref().or(it.gpu.as_ref())) {
        (Some(ratio), Some(baseline)) => (format!("{ratio:.2}×"), format!("vs {}", baseline.precision)),
        (None, Some(only)) => (milliseconds(only.median_ms), only.precision.clone()),
        (_, None) => ("no time".to_owned(), String::new()),
    };
    json!({
        "shade": shade,
        "figure": figure,
        "against": against,
        "failed": it.failed,
        "default": it.default,
        "held_back_by": it.held_back_by,
        "tooltip": Vec::from_iter(it.ranking.iter().map(timed)).join("; "),
    })
}

/// Takes one model's comparisons, device by device.
fn ratio_chart(by_device: &[&[Comparison]], band: Band) -> Option<Value> {
    let point = |it: &Comparison| {
        let (length, ratio) = (it.length?, it.ratio?);
        let tooltip = format!("{}, {length} tokens: {ratio:.2}×", it.device);
        Some(Point { x: length as f64, y: ratio, label: None, tooltip })
    };
    let line = |rows: &&[Comparison]| Some((rows.first()?.device.clone(), rows.iter().filter_map(point).collect()));
    let title = format!("{}: the GPU against the CPU", by_device.first()?.first()?.model);
    let band = Some((band.ratio().recip(), band.ratio(), "tie"));
    against_length(title, "GPU time ÷ CPU time", by_device.iter().filter_map(line), band)
}

/// Takes one model's comparisons on one device.
fn time_chart(rows: &[Comparison]) -> Option<Value> {
    let mut lines: BTreeMap<String, Vec<Point>> = BTreeMap::new();
    for (length, ranking) in rows.iter().filter_map(|it| Some((it.length?, &it.ranking))) {
        for Side { variant, median_ms, .. } in ranking {
            let tooltip = format!("{variant}, {length} tokens: {}", milliseconds(*median_ms));
            let point = Point { x: length as f64, y: *median_ms, label: None, tooltip };
            lines.entry(variant.clone()).or_default().push(point);
        }
    }
    against_length(format!("{} on {}", rows.first()?.model, rows.first()?.device), "time, ms", lines, None)
}

/// `None` unless a line has two points.
fn against_length(
    title: String,
    y: &'static str,
    lines: impl IntoIterator<Item = (String, Vec<Point>)>,
    band: Option<(f64, f64, &'static str)>,
) -> Option<Value> {
    let series = Vec::from_iter(lines.into_iter().filter(|(_, points)| !points.is_empty()));
    let chart = Chart { title, x: Axis::plain("input length, tokens"), y: Axis::plain(y), series, joined: true, band };
    chart.series.iter().any(|(_, points)| points.len() > 1).then(|| chart.draw())
}

/// Each model's choices and limits, in words. Choices that follow each other under one condition share a row.
pub fn rows(table: &Table) -> Value {
    let condition = |when: &When| (*when != When::default()).then(|| when.to_string());
    let step = |choices: &[Choice]| {
        let order = Vec::from_iter(choices.iter().map(|choice| &choice.variant));
        Some(json!({ "when": condition(&choices.first()?.when), "order": order, "why": choices.first()?.why }))
    };
    let limit = |limit: &Limit| {
        json!({
            "rule": limit.rule,
            "variants": limit.variants,
            "when": condition(&limit.when),
            "effect": limit.effect.to_string(),
            "tone": if limit.effect.deny { "bad" } else { "warn" },
            "why": limit.why,
            "source": limit.source,
        })
    };
    let models = table.models.iter().map(|model| {
        // Those for any device are never the ones left out.
        let (general, named): (Vec<_>, Vec<_>) =
            model.choices.chunk_by(|a, b| a.when == b.when).partition(|rows| rows[0].when == When::default());
        let mut limits = Vec::from_iter(&model.limits);
        limits.sort_by_key(|limit| limit.when.0.contains_key(fact::DEVICE));
        json!({
            "name": model.name,
            "general": general.into_iter().find_map(step),
            "choices": first(named.into_iter().filter_map(step)),
            "limits": first(limits.into_iter().map(limit)),
        })
    });
    Value::Array(models.collect())
}
