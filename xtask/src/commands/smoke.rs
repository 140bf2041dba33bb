//! `modelcut smoke`

use std::collections::BTreeSet;

use anyhow::Result;
use modelcut_manifests::RuntimeKind;
use modelcut_manifests::release::{ModelRecord, ShippedRecord, Standing, VariantRecord};
use modelcut_manifests::runtime::RuntimeRecord;
use modelcut_manifests::smoke::Outcome;
use modelcut_runtime::Executor;
use schemars::JsonSchema;
use serde::Serialize;

use super::options::BundleChoice;
use crate::pipeline::{Executors, smoke_test};
use crate::status::Status;
use crate::summary;
use crate::terminal::{Format, Terminal, paragraphs};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    bundle: BundleChoice,
    /// List every check, not only those that did not pass
    #[arg(long, short)]
    verbose: bool,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

#[derive(Serialize, JsonSchema)]
pub struct Report<'a> {
    status: Status,
    tag: &'a str,
    /// The files that were not run.
    untested: Vec<String>,
    warnings: &'a [String],
    /// Absent if `--on` named only packages.
    #[serde(skip_serializing_if = "Option::is_none")]
    runtime: Option<&'a RuntimeRecord>,
    /// The runtimes in those packages, each hosted or not.
    shipped: &'a [ShippedRecord],
    /// The bundle's records, with this run's results in place of the release's.
    models: &'a [ModelRecord],
}

pub fn run(args: Args, terminal: &Terminal) -> Result<Status> {
    let bundle = args.bundle.open(terminal)?;
    let mut models = args.bundle.models(&bundle)?;
    let host = args.bundle.runtimes(&bundle, terminal)?;
    let Executors { own, hosted, shipped } = &host.executors;
    // Whatever the release tested must be tested again, or a pass here would mean less than it seems to.
    for variant in variants(&models).filter(|variant| variant.untested.is_none()) {
        match shipped.is_empty() {
            true => host.require(variant).map(drop)?,
            false => host.executors.require_driver(variant.backend, "or choose --backend xnnpack")?,
        }
    }
    if own.is_none() && hosted.is_empty() {
        models.clear();
    }
    for model in &mut models {
        let test = |variant| smoke_test(bundle.root(), model, variant, None, &host.executors, |it| it.run(terminal));
        model.variants = model.variants.iter().map(test).collect::<Result<_>>()?;
    }

    let any_is = |standing| variants(&models).any(|variant| variant.standing() == standing);
    let is_hosted = |package: &str| shipped.iter().any(|it| it.package == package && it.not_hosted.is_none());
    // The SDK is known to lack Vulkan, but a package was named so that it would run the files.
    let mut for_the_app =
        variants(&models).filter(|it| it.untested.is_none() && it.backend.is_on(RuntimeKind::Executorch));
    let is_whole = !any_is(Standing::NotReached)
        && shipped.iter().all(|it| is_hosted(&it.package))
        && for_the_app.all(|variant| hosted.iter().all(|it| it.lacks(variant.backend).is_none()));
    let (status, verdict) = match (any_is(Standing::Failed), any_is(Standing::Passed)) {
        (true, _) => (Status::Fail, "FAILED"),
        (false, true) if is_whole => (Status::Pass, "passed"),
        (false, true) => (Status::Undecided, "ran only a part of"),
        (false, false) => (Status::Undecided, "ran nothing in"),
    };
    let (tag, untested) = (&bundle.release().tag, summary::untested(&models));
    let runtime = own.as_ref().map(|own| &own.record);
    let report = Report { status, tag, untested, warnings: &host.warnings, runtime, shipped, models: &models };
    terminal.report(args.format, &report, || {
        let details = if args.verbose { every_check(&models) } else { String::new() };
        let runtimes = BTreeSet::from_iter(
            variants(&models).flat_map(|it| &it.runs).filter_map(|run| run.smoke.as_ref().map(|_| &*run.runtime)),
        );
        let places = Vec::from_iter(runtimes.iter().map(|runtime| format!(" on {runtime}"))).join(" and");
        let ending = format!("{tag} {verdict} its smoke test{places}{}.", summary::caveat(&models));
        let earlier = bundle.release().shipped.iter().filter(|it| shipped.is_empty() && it.not_hosted.is_none());
        let earlier = earlier.map(|it| format!("Not run on {}, as the release was: name it with --on\n", it.name));
        details + &paragraphs(&[summary::variants(&models), summary::not_hosted(shipped), earlier.collect(), ending])
    })?;
    Ok(status)
}

fn variants(models: &[ModelRecord]) -> impl Iterator<Item = &VariantRecord> {
    models.iter().flat_map(|model| &model.variants)
}

fn every_check(models: &[ModelRecord]) -> String {
    let mut text = String::new();
    for model in models {
        for (label, smoke) in summary::results(model) {
            text += &format!("{label}\n");
            for check in &smoke.checks {
                let outcome = match check.outcome {
                    Outcome::Pass => "pass",
                    Outcome::Fail => "FAIL",
                    Outcome::NotRun => "not run",
                };
                text += &format!("  {outcome:7}  {:12}  {}\n", check.name, check.detail);
            }
            text += "\n";
        }
    }
    text
}
