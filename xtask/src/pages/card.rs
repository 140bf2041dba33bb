//! The model card: a bundle's `README.md`, which the Hugging Face Hub shows as the repository's page.

use std::collections::BTreeSet;

use modelcut_io::Error;
use modelcut_manifests::fleet::Table;
use modelcut_manifests::release::Release;
use serde_json::json;

use super::{models, render, report};

pub fn card(release: &Release, table: &Table) -> Result<String, Error> {
    let mut page = report::contents(release, table, None);
    page["front_matter"] = front_matter(release).into();
    render::markdown("card.md.jinja", page)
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
