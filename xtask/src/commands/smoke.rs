//! `modelcut smoke`

use anyhow::Result;
use modelcut_manifests::release::{ModelRecord, VariantRecord};
use modelcut_manifests::runtime::RuntimeRecord;
use modelcut_manifests::smoke::{Outcome, SmokeResult};
use serde::Serialize;

use super::bundle_options::BundleChoice;
use crate::pipeline::smoke_test;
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

#[derive(Serialize)]
struct Report<'a> {
    status: Status,
    tag: &'a str,
    runtime: &'a RuntimeRecord,
    /// The bundle's records, with this run's results in place of the release's.
    models: &'a [ModelRecord],
}

pub fn run(args: Args, terminal: &Terminal) -> Result<Status> {
    let bundle = args.bundle.open(terminal)?;
    let mut models = args.bundle.models(&bundle)?;
    let runtime = args.bundle.runtime(&bundle, terminal)?;
    for model in &mut models {
        let recorded = |variant: &VariantRecord| variant.smoke.as_ref().map(|smoke| (smoke.floors, smoke.limits));
        let bounds: Vec<_> = model.variants.iter().map(|variant| recorded(variant).unwrap_or_default()).collect();
        smoke_test(bundle.root(), model, |index| bounds[index], &runtime, terminal)?;
    }

    let passed =
        models.iter().flat_map(|model| &model.variants).flat_map(|variant| &variant.smoke).all(SmokeResult::passed);
    let status = if passed { Status::Passed } else { Status::Failed };
    let report = Report { status, tag: &bundle.release().tag, runtime: &runtime.record, models: &models };
    terminal.report(args.format, &report, || {
        let details = if args.verbose { every_check(&models) } else { String::new() };
        let (version, verdict) = (&runtime.record.pin.version, if passed { "passed" } else { "FAILED" });
        format!(
            "{details}{}\n\n{} {verdict} its smoke test on ExecuTorch {version}.",
            summary::variants(&models),
            report.tag
        )
    })?;
    Ok(status)
}

fn every_check(models: &[ModelRecord]) -> String {
    let mut text = String::new();
    for model in models {
        for variant in &model.variants {
            text += &format!("{} {} {}\n", model.name, variant.backend, variant.precision);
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
