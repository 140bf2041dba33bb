//! `modelcut diff`

mod files;
mod packages;
pub mod tags;

use std::path::Path;

use anyhow::{Result, bail};
use modelcut_audit::PackageSpec;
use modelcut_bundle::Bundle;
use modelcut_formats::identify::{self, ModelFile};
use modelcut_report as report;
use modelcut_report::diff::Change;
use modelcut_report::diff::files::FileDiff;
use modelcut_report::diff::packages::Diff;

use super::options::Reading;
use crate::status::Status;
use crate::terminal::{Terminal, paragraphs};

#[derive(clap::Args)]
pub struct Args {
    /// A bundle, a .litertlm or .tflite file, or what is pinned now: a file, a folder, a URL, npm:NAME@VERSION or pypi:NAME==VERSION
    old: PackageSpec,
    /// The next bundle or file, or what would be pinned
    new: PackageSpec,
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    format: Format,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    gates: tags::Gates,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Format {
    #[default]
    Text,
    Json,
    Markdown,
}

pub fn run(args: Args, terminal: &Terminal) -> Result<Status> {
    match (bundle(&args.old), bundle(&args.new)) {
        (Some(old), Some(new)) => {
            let report = args.gates.compare(old, new, terminal)?;
            terminal.print(match args.format {
                Format::Text => report::plain(&args.gates.sections(&report)),
                Format::Json => serde_json::to_string_pretty(&report)?,
                Format::Markdown => document(report.diff.tags.map(String::as_str), &args.gates.markdown(&report)),
            })?;
            Ok(report.status)
        }
        (Some(path), None) | (None, Some(path)) => {
            bail!(
                "{}: only one of the two is a bundle\nhint: check the other's path, and name two bundles or two packages",
                path.display()
            )
        }
        (None, None) if args.gates.is_asked_for() => {
            bail!(
                "--fail-on and --bench apply between two bundles, and these are none\nhint: check the paths, or gate a package with `modelcut verify`"
            )
        }
        (None, None) if let (Some(old), Some(new)) = (model(&args.old), model(&args.new)) => {
            let diff = FileDiff::between(&Change { old, new })?;
            terminal.print(match args.format {
                Format::Text => report::plain(&files::sections(&diff)),
                Format::Json => serde_json::to_string_pretty(&diff)?,
                Format::Markdown => document(diff.files.map(|file| &*file.name), &files::markdown(&diff)),
            })?;
            Ok(Status::Pass)
        }
        (None, None) if let Some(path) = model(&args.old).or(model(&args.new)) => {
            bail!(
                "{}: only one of the two is a .litertlm or .tflite file\nhint: check the other's path",
                path.display()
            )
        }
        (None, None) => {
            let ledger = args.reading.ledger()?;
            let scan = |target| args.reading.scan(target, &ledger, terminal);
            let diff = Diff::between(&scan(&args.old)?, &scan(&args.new)?)?;
            terminal.print(match args.format {
                Format::Text => report::plain(&packages::sections(&diff)),
                Format::Json => serde_json::to_string_pretty(&diff)?,
                Format::Markdown => document(diff.targets.map(|target| &*target.name), &packages::markdown(&diff)),
            })?;
            Ok(diff.status)
        }
    }
}

/// Markdown, under a title that names both sides.
fn document(names: Change<&str>, parts: &[String]) -> String {
    format!("## {} → {}\n\n{}", report::code(names.old), report::code(names.new), paragraphs(parts))
}

fn bundle(target: &PackageSpec) -> Option<&Path> {
    match target {
        PackageSpec::Path(path) if Bundle::is_at(path) => Some(path),
        _ => None,
    }
}

fn model(target: &PackageSpec) -> Option<&Path> {
    match target {
        PackageSpec::Path(path)
            if path.is_file() && matches!(identify::model_file(path), Ok(Some(ModelFile::Litert))) =>
        {
            Some(path)
        }
        _ => None,
    }
}
