//! Each file against each runtime that it ran on, and the shipped runtimes that could not be hosted.

use modelcut_manifests::release::{Release, RunRecord, ShippedRecord, Standing, VariantRecord};
use modelcut_manifests::smoke::Quality;
use serde::Serialize;

use super::models::{runs, standing};

#[derive(Serialize)]
pub struct Matrix {
    pub columns: Vec<Column>,
    pub rows: Vec<Row>,
    pub not_hosted: Vec<NotHosted>,
}

#[derive(Serialize)]
pub struct Column {
    pub name: String,
    pub note: String,
    pub is_shipped: bool,
    #[serde(skip)]
    runtime: String,
}

#[derive(Serialize)]
pub struct Row {
    pub model: String,
    pub variant: String,
    pub cells: Vec<Cell>,
}

#[derive(Serialize)]
pub struct Cell {
    pub tone: &'static str,
    pub verdict: &'static str,
    pub quality: Option<String>,
}

#[derive(Serialize)]
pub struct NotHosted {
    pub package: String,
    pub abis: Vec<String>,
    pub reason: String,
}

impl Matrix {
    pub fn of(release: &Release) -> Self {
        let variants = release.models.iter().flat_map(|model| model.variants.iter().map(move |it| (model, it)));
        let variants = Vec::from_iter(variants.map(|(model, variant)| (model, variant, runs(release, variant))));
        let mut columns: Vec<Column> = Vec::new();
        for run in variants.iter().flat_map(|(.., runs)| runs).filter(|run| run.smoke.is_some()) {
            if columns.iter().all(|column| column.runtime != run.runtime) {
                columns.push(Column::of(release, &run.runtime));
            }
        }
        columns.sort_by_key(|column| column.is_shipped);
        let rows = variants.iter().map(|(model, variant, runs)| {
            let cell = |column: &Column| Cell::of(variant, runs.iter().find(|run| run.runtime == column.runtime));
            Row { model: model.name.clone(), variant: variant.id(), cells: columns.iter().map(cell).collect() }
        });
        let alike = release.shipped.chunk_by(|a, b| (&a.package, &a.not_hosted) == (&b.package, &b.not_hosted));
        Self { rows: rows.collect(), not_hosted: alike.filter_map(NotHosted::of).collect(), columns }
    }
}

impl Column {
    fn of(release: &Release, runtime: &str) -> Self {
        let shipped = release.shipped.iter().find(|shipped| shipped.name == runtime);
        let (name, note) = match shipped {
            Some(ShippedRecord { package, name, emulator, .. }) => {
                let place = name.strip_prefix(package).unwrap_or(name).trim();
                let emulator = emulator.as_ref().map(|emulator| format!(", under {emulator}")).unwrap_or_default();
                // A narrow column may break before the version, and not within it.
                (package.trim_start_matches("npm:").replace('@', " ").trim().to_owned(), format!("{place}{emulator}"))
            }
            None => (runtime.to_owned(), release.runtime.platform.to_string()),
        };
        Self { name, note, is_shipped: shipped.is_some(), runtime: runtime.to_owned() }
    }
}

impl Cell {
    fn of(variant: &VariantRecord, run: Option<&RunRecord>) -> Self {
        let (tone, verdict) = match run.filter(|run| run.smoke.is_some()) {
            Some(run) => standing(run.standing()),
            None if variant.untested.is_some() => standing(Standing::Untested),
            None => ("plain", "not run"),
        };
        Self { tone, verdict, quality: run.and_then(|run| run.smoke.as_ref()?.quality).map(Quality::headline) }
    }
}

impl NotHosted {
    /// Takes the runtimes of one package that have one reason.
    fn of(runtimes: &[ShippedRecord]) -> Option<Self> {
        let ShippedRecord { package, not_hosted, .. } = runtimes.first()?;
        let abis = runtimes.iter().filter_map(|runtime| runtime.abi.clone()).collect();
        Some(Self { package: package.clone(), abis, reason: not_hosted.clone()? })
    }
}
