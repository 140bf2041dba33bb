//! `modelcut smoke`

use std::collections::BTreeSet;

use anyhow::Result;
use modelcut_manifests::Backend;
use modelcut_manifests::release::{ModelRecord, Standing, VariantRecord};
use modelcut_manifests::runtime::RuntimeRecord;
use modelcut_manifests::smoke::Outcome;
use schemars::JsonSchema;
use serde::Serialize;

use super::options::{BundleChoice, BundleRuntime};
use crate::pipeline::{Terms, smoke_test};
use crate::status::Status;
use crate::summary;
use crate::terminal::{Format, Terminal};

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
    runtime: &'a RuntimeRecord,
    /// The bundle's records, with this run's results in place of the release's.
    models: &'a [ModelRecord],
}

pub fn run(args: Args, terminal: &Terminal) -> Result<Status> {
    let bundle = args.bundle.open(terminal)?;
    let mut models = args.bundle.models(&bundle)?;
    let host = args.bundle.runtime(&bundle, terminal)?;
    // Whatever the release tested must be tested again, or a pass here would mean less than it seems to.
    variants(&models).filter(|variant| variant.untested.is_none()).try_for_each(|variant| host.require(variant))?;
    for model in &mut models {
        let test = |variant| {
            smoke_test(bundle.root(), model, variant, recorded_terms(variant, &host), &host.runtime, terminal)
        };
        let results = model.variants.iter().map(test).collect::<Result<Vec<_>>>()?;
        model.variants.iter_mut().zip(results).for_each(|(variant, result)| variant.smoke = Some(result));
    }

    let any_is = |standing| variants(&models).any(|variant| variant.standing() == standing);
    let (status, verdict) = match (any_is(Standing::Failed), any_is(Standing::Passed)) {
        (true, _) => (Status::Failed, "FAILED"),
        (false, true) => (Status::Passed, "passed"),
        (false, false) => (Status::Undecided, "ran nothing in"),
    };
    let (tag, runtime, untested) = (&bundle.release().tag, &host.runtime.record, summary::untested(&models));
    let report = Report { status, tag, untested, warnings: &host.warnings, runtime, models: &models };
    terminal.report(args.format, &report, || {
        let details = if args.verbose { every_check(&models) } else { String::new() };
        let (table, version, caveat) = (summary::variants(&models), &runtime.pin.version, summary::caveat(&models));
        let name = |it: &VariantRecord| {
            if it.backend == Backend::Gguf { "llama.cpp".to_owned() } else { format!("ExecuTorch {version}") }
        };
        let runtimes = Vec::from_iter(BTreeSet::from_iter(variants(&models).map(name))).join(" and ");
        format!("{details}{table}\n\n{tag} {verdict} its smoke test on {runtimes}{caveat}.")
    })?;
    Ok(status)
}

fn variants(models: &[ModelRecord]) -> impl Iterator<Item = &VariantRecord> {
    models.iter().flat_map(|model| &model.variants)
}

fn recorded_terms(variant: &VariantRecord, host: &BundleRuntime) -> Terms {
    let smoke = variant.smoke.as_ref();
    let (floors, limits) = smoke.map(|smoke| (smoke.floors, smoke.limits)).unwrap_or_default();
    let gpu = smoke.and_then(|smoke| smoke.gpu.as_ref()).map(|gpu| gpu.budget).unwrap_or_default();
    Terms { floors, limits, gpu, is_run: host.can_run(variant) }
}

fn every_check(models: &[ModelRecord]) -> String {
    let mut text = String::new();
    for model in models {
        for variant in &model.variants {
            text += &format!("{}\n", model.label(variant));
            for check in variant.smoke.iter().flat_map(|smoke| &smoke.checks) {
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
