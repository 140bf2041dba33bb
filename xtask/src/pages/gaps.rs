//! What a release did not test, for the report and the model card alike.

use std::collections::BTreeSet;

use modelcut_manifests::audit::Verdict;
use modelcut_manifests::fleet::{Table, fact};
use modelcut_manifests::release::{Release, RunRecord};
use modelcut_manifests::smoke::Outcome;
use modelcut_report::outline;
use serde::Serialize;

use super::models::runs;
use super::runtimes;

/// More devices than these are counted, and not named.
const MOST_NAMED: usize = 6;

#[derive(Serialize)]
pub struct Gap {
    subjects: Vec<String>,
    detail: String,
}

/// Those of single variants and packages first, and then those of every release. What is true of several is said once.
pub fn of(release: &Release, table: &Table) -> Vec<Gap> {
    let mut gaps: Vec<Gap> = Vec::new();
    let mut add = |subject: &str, detail: String| match gaps.iter_mut().find(|gap| gap.detail == detail) {
        Some(gap) if gap.subjects.iter().any(|known| known == subject) => {}
        Some(gap) => gap.subjects.push(subject.to_owned()),
        None => gaps.push(Gap { subjects: vec![subject.to_owned()], detail }),
    };
    for model in &release.models {
        for variant in &model.variants {
            let (name, runs) = (model.label(variant), runs(release, variant));
            if let Some(reason) = &variant.untested {
                add(&name, format!("Never run, and so nobody's default. The manifest's reason: {reason}"));
            }
            runs.iter().flat_map(|run| of_run(run, runs.len() > 1)).for_each(|detail| add(&name, detail));
        }
    }
    for audit in release.audits.iter().chain(release.other_build_audits()) {
        let unknown = Vec::from_iter(
            audit.checks.iter().filter(|(_, verdict)| **verdict == Verdict::Unknown).map(|(id, _)| id.as_str()),
        );
        if !unknown.is_empty() {
            add(&audit.target.name, format!("Its binaries give no evidence either way of {}.", unknown.join(", ")));
        }
        outline::gaps(audit).iter().for_each(|gap| add(&audit.target.name, format!("Could not be read: {gap}")));
    }
    if release.shipped_audits().is_empty() {
        add("The app's runtime", "The manifest names no package that ships, so none was audited or run.".to_owned());
    } else if runtimes::used(release).iter().all(|(_, shipped)| shipped.is_none()) {
        add("The app's runtime", "The packages that ship were audited, and no file was run on them.".to_owned());
    }
    add("Phones", format!("Outputs were checked on one {} machine. {}", release.runtime.platform, devices(table)));
    let detail = "Quality is agreement with the original model on a small set of inputs. It says nothing of how good that model is.";
    add("Accuracy on your task", detail.to_owned());
    gaps
}

fn of_run(run: &RunRecord, is_one_of_several: bool) -> Vec<String> {
    let place = if is_one_of_several { format!(" on {}", run.runtime) } else { String::new() };
    let checks = run.smoke.iter().flat_map(|smoke| smoke.checks.iter().map(move |check| (smoke, check)));
    let checks = checks.filter_map(|(smoke, check)| match check.outcome {
        Outcome::NotRun => Some(format!("The check {} was not run{place}: {}", check.name, check.detail)),
        _ if smoke.software_gpu() == Some(check) => Some(format!("Vulkan ran on no real GPU: {}", check.detail)),
        _ => None,
    });
    run.not_run.iter().map(|reason| format!("Not run on {}: {reason}", run.runtime)).chain(checks).collect()
}

fn devices(table: &Table) -> String {
    let choices = table.models.iter().flat_map(|model| &model.choices);
    let measured = BTreeSet::from_iter(
        choices.filter_map(|choice| choice.when.0.get(fact::DEVICE)?.is.first()).map(String::as_str),
    );
    let names = match measured.len() {
        0 => return "No device's results were compared, so every device gets a CPU variant.".to_owned(),
        1..=MOST_NAMED => Vec::from_iter(measured).join(", "),
        count => format!("{count} devices"),
    };
    format!("Variants were compared on {names}, and every other device gets a CPU variant.")
}
