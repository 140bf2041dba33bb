//! What a release did not test, for the report and the model card alike.

use std::collections::BTreeSet;

use modelcut_manifests::audit::Verdict;
use modelcut_manifests::fleet::{Table, fact};
use modelcut_manifests::release::Release;
use modelcut_manifests::smoke::Outcome;
use modelcut_verify::report::outline;
use serde::Serialize;

use super::models::id;
use crate::pipeline::defaults::shipped;

#[derive(Serialize)]
pub struct Gap {
    pub subject: String,
    pub detail: String,
}

/// Those of single variants and packages first, and then those of every release.
pub fn of(release: &Release, table: &Table) -> Vec<Gap> {
    let mut gaps = Vec::new();
    let mut add = |subject: &str, detail: String| gaps.push(Gap { subject: subject.to_owned(), detail });
    for (model, variant) in
        release.models.iter().flat_map(|model| model.variants.iter().map(move |variant| (model, variant)))
    {
        let (name, smoke) = (format!("{} {}", model.name, id(variant)), variant.smoke.as_ref());
        if let Some(reason) = &variant.untested {
            add(&name, format!("Never run, and so nobody's default. The manifest's reason: {reason}"));
            continue;
        }
        for check in smoke.iter().flat_map(|smoke| smoke.with(Outcome::NotRun)) {
            add(&name, format!("The check {} was not run: {}", check.name, check.detail));
        }
        // The check that names the Vulkan device is `gpu` for a `.pte`, and `vulkan` for a GGUF file.
        let passed = smoke.iter().flat_map(|smoke| smoke.with(Outcome::Pass));
        for check in
            passed.filter(|check| ["gpu", "vulkan"].contains(&&*check.name) && check.detail.contains("software driver"))
        {
            add(&name, format!("Vulkan ran on no real GPU: {}", check.detail));
        }
    }
    for audit in &release.audits {
        let unknown = Vec::from_iter(
            audit.checks.iter().filter(|(_, verdict)| **verdict == Verdict::Unknown).map(|(id, _)| id.as_str()),
        );
        if !unknown.is_empty() {
            add(&audit.target.name, format!("Its binaries give no evidence either way of {}.", unknown.join(", ")));
        }
        outline::gaps(audit).iter().for_each(|gap| add(&audit.target.name, format!("Could not be read: {gap}")));
    }
    if shipped(release).is_empty() {
        let detail = "The manifest names no package that ships, so only the test machine's runtime was audited.";
        add("The app's runtime", detail.to_owned());
    }

    let choices = table.models.iter().flat_map(|model| &model.choices);
    let measured = BTreeSet::from_iter(
        choices.filter_map(|choice| choice.when.0.get(fact::DEVICE)?.is.first()).map(String::as_str),
    );
    let speed = match measured.is_empty() {
        true => "No device's results were compared, so every device gets a CPU variant.".to_owned(),
        false => format!(
            "Variants were compared on {}, and every other device gets a CPU variant.",
            Vec::from_iter(measured).join(", ")
        ),
    };
    add("Other devices", format!("Outputs were checked on one {} machine. {speed}", release.runtime.platform));
    let detail = "Quality is agreement with the original model on a small set of inputs. It says nothing of how good that model is.";
    add("Accuracy on your task", detail.to_owned());
    gaps
}
