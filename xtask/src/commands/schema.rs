//! `modelcut schema`

use anyhow::Result;
use clap::ValueEnum;
use modelcut_bundle::Verification;
use modelcut_bundle::checksum::Checksummed;
use modelcut_fleet::Decision;
use modelcut_manifests::audit::Audit;
use modelcut_manifests::fleet::Table;
use modelcut_manifests::fleet::bench::Bench;
use modelcut_manifests::lock::Lock;
use modelcut_manifests::release::Release;
use modelcut_manifests::schema::{self, report, stored};
use modelcut_report::diff::packages::Diff;
use schemars::Schema;

use super::report::Records;
use super::{cache, diff, doctor, export, inspect, plan, publish, run, runtime, select, smoke, update};
use crate::pipeline::{Outcome, Reproduction};
use crate::status::Status;
use crate::terminal::Terminal;

#[derive(clap::Args)]
pub struct Args {
    /// A file's format, or a command, for what it prints with --format json
    #[arg(value_enum, ignore_case = true)]
    name: Name,
}

#[derive(Clone, Copy, ValueEnum)]
enum Name {
    Manifest,
    Lock,
    #[value(name = "release.json")]
    ReleaseJson,
    #[value(name = "defaults.json")]
    DefaultsJson,
    Plan,
    #[value(alias = "merge")]
    Release,
    Reproduce,
    Update,
    Export,
    Runtime,
    Verify,
    VerifyBundle,
    Smoke,
    Run,
    Bench,
    Defaults,
    Select,
    Report,
    Inspect,
    Diff,
    DiffBundles,
    Publish,
    Cache,
    Doctor,
}

impl Name {
    fn schema(self) -> Schema {
        match self {
            Self::Manifest => schema::manifest(),
            Self::Lock => stored::<Lock>(),
            Self::ReleaseJson => stored::<Checksummed<Release>>(),
            Self::DefaultsJson => stored::<Table>(),
            Self::Plan => report::<plan::Preview>(),
            Self::Release => report::<Outcome>(),
            Self::Reproduce => report::<Reproduction>(),
            Self::Update => report::<update::Report>(),
            Self::Export => report::<export::Report>(),
            Self::Runtime => report::<runtime::Report>(),
            Self::Verify => report::<Audit>(),
            Self::VerifyBundle => report::<Verification>(),
            Self::Smoke => report::<smoke::Report>(),
            Self::Run => report::<run::Report>(),
            Self::Bench => report::<Bench>(),
            Self::Defaults => report::<Decision>(),
            Self::Select => report::<select::Report>(),
            Self::Report => report::<Records>(),
            Self::Inspect => report::<inspect::Report>(),
            Self::Diff => report::<Diff>(),
            Self::DiffBundles => report::<diff::tags::Report>(),
            Self::Publish => report::<publish::Report>(),
            Self::Cache => report::<cache::Report>(),
            Self::Doctor => report::<doctor::Report>(),
        }
    }
}

pub fn run(Args { name }: Args, terminal: &Terminal) -> Result<Status> {
    let mut schema = name.schema();
    if let Some(word) = name.to_possible_value() {
        schema.insert("title".to_owned(), format!("modelcut {}", word.get_name()).into());
    }
    terminal.print(format!("{:#}", schema.as_value()))?;
    Ok(Status::Passed)
}
