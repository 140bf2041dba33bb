//! One file a command. Each turns arguments into calls, and what comes back into a report and a status.

mod bench;
mod cache;
mod completions;
mod defaults;
mod diff;
mod doctor;
mod export;
mod init;
mod inspect;
mod merge;
mod options;
mod plan;
mod publish;
mod release;
mod report;
mod reproduce;
mod run;
mod runtime;
mod schema;
mod select;
mod smoke;
mod tune;
mod update;
mod verify;
mod verify_bundle;

use anyhow::Result;
use clap::CommandFactory;

use crate::status::{self, Status};
use crate::terminal::Terminal;

/// Cuts verified, smoke-tested releases of on-device models.
#[derive(clap::Parser)]
#[command(name = "modelcut", bin_name = "modelcut", version, after_help = status::HELP)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// Show no progress, only results, warnings and errors
    #[arg(long, short, global = true, display_order = 900)]
    pub quiet: bool,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write a starter manifest
    Init(init::Args),
    /// Check a manifest, and show what a release would do
    Plan(plan::Args),
    /// Export, audit, smoke-test and tag the models of a manifest
    Release(release::Args),
    /// Make a tag of the shares that `release --share` built
    Merge(merge::Args),
    /// Pin a manifest's inputs in its lock, and show what moved
    Update(update::Args),
    /// Make a bundle's files again from its lock, and say whether they are the same
    Reproduce(reproduce::Args),
    /// Export one model to one file, without testing it
    Export(export::Args),
    /// Choose each layer's precision, for the fastest or the smallest file that keeps to a floor of quality
    Tune(tune::Args),
    /// Work with the pinned runtime
    #[command(subcommand)]
    Runtime(runtime::Action),
    /// Audit a shipped package for upstream fixes, or check a bundle's files and signature
    #[command(alias = "audit")]
    Verify(verify::Args),
    /// Put a bundle that passed in a folder, in an S3 bucket or on the Hugging Face Hub
    Publish(publish::Args),
    /// Check a bundle's hashes, and repeat its smoke test
    Smoke(smoke::Args),
    /// Try a variant of a bundle on your own input
    Run(run::Args),
    /// Time every variant of a bundle on this machine
    Bench(bench::Args),
    /// Compare benchmark results, and decide each device's default variant
    Defaults(defaults::Args),
    /// Say which variant one device gets, and why
    Select(select::Args),
    /// Draw a bundle's report or model card again
    Report(report::Args),
    /// Explain a model file or a native package
    Inspect(inspect::Args),
    /// Show what changed between two tags, or what moving a pin gains and loses
    Diff(diff::Args),
    /// Look into the cache, or prune it
    #[command(subcommand)]
    Cache(cache::Action),
    /// Check that this machine has what a release needs
    Doctor(doctor::Args),
    /// Print the completions for a shell
    Completions(completions::Args),
    /// Print the JSON Schema of a file or of a report
    Schema(schema::Args),
}

impl Command {
    pub fn run(self, terminal: &Terminal) -> Result<Status> {
        match self {
            Self::Init(args) => init::run(args, terminal),
            Self::Plan(args) => plan::run(args, terminal),
            Self::Release(args) => release::run(args, terminal),
            Self::Merge(args) => merge::run(args, terminal),
            Self::Reproduce(args) => reproduce::run(args, terminal),
            Self::Update(args) => update::run(args, terminal),
            Self::Export(args) => export::run(args, terminal),
            Self::Tune(args) => tune::run(args, terminal),
            Self::Runtime(action) => runtime::run(action, terminal),
            Self::Verify(args) => verify::run(args, terminal),
            Self::Publish(args) => publish::run(args, terminal),
            Self::Smoke(args) => smoke::run(args, terminal),
            Self::Run(args) => run::run(args, terminal),
            Self::Bench(args) => bench::run(args, terminal),
            Self::Defaults(args) => defaults::run(args, terminal),
            Self::Select(args) => select::run(args, terminal),
            Self::Report(args) => report::run(args, terminal),
            Self::Inspect(args) => inspect::run(args, terminal),
            Self::Diff(args) => diff::run(args, terminal),
            Self::Cache(action) => cache::run(action, terminal),
            Self::Doctor(args) => doctor::run(args, terminal),
            Self::Schema(args) => schema::run(args, terminal),
            Self::Completions(args) => completions::run(args, Cli::command(), terminal),
        }
    }
}
