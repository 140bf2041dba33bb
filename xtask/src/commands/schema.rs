//! `modelcut schema`

use anyhow::Result;
use clap::ValueEnum;
use clap::builder::PossibleValue;
use modelcut_bundle::Verification;
use modelcut_bundle::checksum::Checksummed;
use modelcut_fleet::Decision;
use modelcut_manifests::audit::Audit;
use modelcut_manifests::fleet::Table;
use modelcut_manifests::fleet::bench::Bench;
use modelcut_manifests::lock::Lock;
use modelcut_manifests::manifest;
use modelcut_manifests::release::Release;
use modelcut_manifests::schema::{report, stored};
use modelcut_report::diff::files::FileDiff;
use modelcut_report::diff::packages::Diff;
use schemars::Schema;

use super::report::Records;
use super::{cache, diff, doctor, export, inspect, plan, publish, run, runtime, select, smoke, tune, update};
use crate::pipeline::{Outcome, Reproduction};
use crate::status::Status;
use crate::terminal::Terminal;

#[derive(clap::Args)]
pub struct Args {
    /// A file's format, or a command, for what it prints with --format json
    #[arg(value_enum, ignore_case = true)]
    name: Name,
}

/// A word that the command takes, and the schema that it stands for.
#[derive(Clone)]
struct Name(&'static str, fn() -> Schema);

const NAMES: &[Name] = &[
    Name("manifest", manifest::schema),
    Name("lock", stored::<Lock>),
    Name("release.json", stored::<Checksummed<Release>>),
    Name("defaults.json", stored::<Table>),
    Name("plan", report::<plan::Preview>),
    Name("release", report::<Outcome>),
    Name("reproduce", report::<Reproduction>),
    Name("update", report::<update::Report>),
    Name("export", report::<export::Report>),
    Name("tune", report::<tune::Report>),
    Name("runtime", report::<runtime::Report>),
    Name("verify", report::<Audit>),
    Name("verify-bundle", report::<Verification>),
    Name("smoke", report::<smoke::Report>),
    Name("run", report::<run::Report>),
    Name("bench", report::<Bench>),
    Name("defaults", report::<Decision>),
    Name("select", report::<select::Report>),
    Name("report", report::<Records>),
    Name("inspect", report::<inspect::Report>),
    Name("diff", report::<Diff>),
    Name("diff-bundles", report::<diff::tags::Report>),
    Name("diff-files", report::<FileDiff>),
    Name("publish", report::<publish::Report>),
    Name("cache", report::<cache::Report>),
    Name("doctor", report::<doctor::Report>),
];

impl ValueEnum for Name {
    fn value_variants<'a>() -> &'a [Self] {
        NAMES
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(self.0).aliases((self.0 == "release").then_some("merge")))
    }
}

pub fn run(Args { name: Name(word, schema) }: Args, terminal: &Terminal) -> Result<Status> {
    let mut schema = schema();
    schema.insert("title".to_owned(), format!("modelcut {word}").into());
    terminal.print(format!("{:#}", schema.as_value()))?;
    Ok(Status::Pass)
}
