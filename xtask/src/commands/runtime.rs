//! `modelcut runtime build`

use std::path::PathBuf;

use anyhow::Result;
use modelcut_artifacts::fetch::{Cache, Fetcher};
use modelcut_manifests::runtime::RuntimeRecord;
use modelcut_runtime::Runtime;
use serde::Serialize;

use super::options::ManifestChoice;
use crate::status::Status;
use crate::terminal::{Format, Terminal};

#[derive(clap::Subcommand)]
pub enum Action {
    /// Fetch the pinned SDK, check its commit, and compile the runner against it
    Build {
        #[command(flatten)]
        manifest: ManifestChoice,
        #[arg(long, value_enum, default_value_t)]
        format: Format,
    },
}

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    record: RuntimeRecord,
    runner: PathBuf,
    libraries: Vec<PathBuf>,
}

pub fn run(Action::Build { manifest, format }: Action, terminal: &Terminal) -> Result<Status> {
    let (manifest, cache) = (manifest.load(terminal)?, Cache::from_env()?);
    let fetcher = Fetcher::new(&cache, terminal);
    let Runtime { record, runner, libraries, .. } = Runtime::build(&manifest.runtime, &fetcher)?;
    let report = Report { record, runner, libraries };
    terminal.report(format, &report, || {
        let RuntimeRecord { pin, platform, compiler, .. } = &report.record;
        let runner = report.runner.display();
        format!(
            "ExecuTorch {} for {platform}\n  commit    {}\n  compiler  {compiler}\n  runner    {runner}",
            pin.version, pin.commit
        )
    })?;
    Ok(Status::Passed)
}
