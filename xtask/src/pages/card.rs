//! The model card: a bundle's `README.md`, which the Hugging Face Hub shows as the repository's page.

use std::collections::BTreeSet;

use modelcut_manifests::fleet::Table;
use modelcut_manifests::release::{ModelRecord, REPORT, Release};
use modelcut_report::{code, prose};
use serde_json::json;

use super::runtimes::{Cell, Matrix};
use super::{gaps, models, waivers};
use crate::terminal::{bytes, inert};

pub fn card(release: &Release, table: &Table) -> String {
    let names = Vec::from_iter(release.models.iter().map(|model| model.name.as_str())).join(", ");
    let matrix = Matrix::of(release);
    let gaps = gaps::of(release, table, &matrix)
        .into_iter()
        .map(|gap| format!("- **{}**: {}", prose(&gap.subjects.join(", ")), prose(&gap.detail)));
    let opening = [
        front_matter(release),
        format!("# {} {}", prose(&names), prose(&release.tag)),
        format!(
            "**{}.** Files for running on a device, released by {}. [The report]({REPORT}) has the evidence.",
            super::report::verdict(release).1,
            prose(&release.tool)
        ),
    ];
    let closing = [
        "## Which file to load".to_owned(),
        "[`defaults.json`](defaults.json) says which variant suits a device, and why. To ask it, and to check a download:".to_owned(),
        "```\nmodelcut select . --device \"Pixel 10\" --memory-mb 12000\nmodelcut verify .\n```".to_owned(),
        "## What was not tested".to_owned(),
        Vec::from_iter(gaps).join("\n"),
    ];
    let models = release.models.iter().map(|model| section(model, table));
    let parts = opening.into_iter().chain(models).chain(runtimes(&matrix)).chain(waived(release)).chain(closing);
    inert(&Vec::from_iter(parts).join("\n\n")) + "\n"
}

fn runtimes(Matrix { columns, rows, not_hosted }: &Matrix) -> Vec<String> {
    let line = |first: String, cells: Vec<String>| format!("| {first} | {} |", cells.join(" | "));
    let cell = |Cell { verdict, quality, .. }: &Cell| {
        quality.as_ref().map_or((*verdict).to_owned(), |it| format!("{verdict}, {it}"))
    };
    let headings = columns.iter().map(|column| prose(&format!("{} ({})", column.name, column.note)));
    let mut table = vec![line("File".to_owned(), headings.collect()), format!("|---|{}", "---|".repeat(columns.len()))];
    table.extend(
        rows.iter()
            .map(|row| line(prose(&format!("{} {}", row.model, row.variant)), row.cells.iter().map(cell).collect())),
    );
    let reasons = not_hosted.iter().map(|it| {
        let name = format!("{} {}", it.package, it.abis.join(", "));
        format!("- **{}** could not be hosted: {}", prose(name.trim_end()), prose(&it.reason))
    });
    let table = if columns.is_empty() { "No file was run.".to_owned() } else { table.join("\n") };
    ["## Runtimes".to_owned(), table].into_iter().chain(reasons.reduce(|a, b| format!("{a}\n{b}"))).collect()
}

/// Their reasons are left to the report.
fn waived(release: &Release) -> Option<String> {
    let listed = |names: BTreeSet<&str>| Vec::from_iter(names.into_iter().map(code)).join(", ");
    let used = waivers::of(release).into_iter().filter(|group| !group.packages.is_empty());
    let lines = used.map(|it| {
        format!("- {} in {}, until {}", listed(it.fixes.into_keys().collect()), listed(it.packages), it.expires)
    });
    Some(format!("## Waived fixes\n\n{}", lines.reduce(|a, b| format!("{a}\n{b}"))?))
}

/// YAML in JSON's notation, so that no value can be taken for a key.
fn front_matter(release: &Release) -> String {
    let backends = release.variants().map(|variant| variant.backend.name());
    let mut lines = vec![format!("tags: {}", json!(BTreeSet::from_iter(backends.chain(["on-device"]))))];
    // The Hub takes one licence, and one relation to one base model, so a mixed bundle states neither.
    let licenses =
        BTreeSet::from_iter(release.models.iter().map(|model| model.license.as_deref().map(str::to_lowercase)));
    if let [Some(license)] = Vec::from_iter(licenses).as_slice() {
        lines.push(match HUB_LICENSES.contains(&license.as_str()) {
            true => format!("license: {}", json!(license)),
            false => "license: other".to_owned(),
        });
    }
    let sources = BTreeSet::from_iter(release.models.iter().map(|model| models::hub_source(model).map(|(id, _)| id)));
    if let [Some(id)] = Vec::from_iter(sources).as_slice() {
        lines.extend([format!("base_model: {}", json!(id)), "base_model_relation: quantized".to_owned()]);
    }
    format!("---\n{}\n---", lines.join("\n"))
}

/// The Hub refuses a card with a licence that is not on its list. These are those that small models have.
const HUB_LICENSES: [&str; 14] = [
    "apache-2.0",
    "mit",
    "bsd-2-clause",
    "bsd-3-clause",
    "cc0-1.0",
    "cc-by-4.0",
    "cc-by-sa-4.0",
    "cc-by-nc-4.0",
    "openrail",
    "gemma",
    "llama2",
    "llama3",
    "llama3.1",
    "llama3.2",
];

fn section(model: &ModelRecord, table: &Table) -> String {
    let source = models::hub_source(model).map(|(id, commit)| format!("- Made from {} at {}", code(id), code(commit)));
    let general = table.model(&model.name).and_then(|rows| rows.general_choice());
    let facts = [
        Some(format!("- It is {}", prose(&models::about(model)))),
        source,
        Some(format!("- Licence: {}", model.license.as_deref().map_or_else(|| "not stated".to_owned(), prose))),
        model.embedding_space.as_ref().map(|id| format!("- Embedding space: {}", code(&id.to_string()))),
        Some(format!(
            "- Default on an unmeasured device with room for it: {}",
            general.map_or_else(|| "none".to_owned(), prose)
        )),
    ];
    let rows = model.variants.iter().map(|variant| {
        let quality = variant.smoke.as_ref().and_then(|smoke| smoke.quality).map(|quality| quality.to_string());
        let (size, quality) = (bytes(variant.bytes), quality.as_deref().unwrap_or("not measured"));
        let (id, result, file) = (prose(&variant.id()), models::standing(variant.standing()).1, prose(&variant.file));
        format!("| {id} | {size} | {quality} | {result} | {file} | `{:.12}` |", variant.sha256)
    });
    format!(
        "## {}\n\n{}\n\n| Variant | Size | Against the original | Smoke test | File | SHA-256 begins |\n|---|--:|---|---|---|---|\n{}",
        prose(&model.name),
        Vec::from_iter(facts.into_iter().flatten()).join("\n"),
        Vec::from_iter(rows).join("\n")
    )
}
