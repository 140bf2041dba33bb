//! `modelcut merge`

use std::path::PathBuf;

use anyhow::Result;
use modelcut_fetch::Cache;

use super::options::{KeyOption, ReleaseOptions};
use super::release;
use crate::pipeline::{self, Options};
use crate::status::Status;
use crate::terminal::Terminal;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    release: ReleaseOptions,
    #[command(flatten)]
    key: KeyOption,
    /// A share, or a folder with shares in it; may be repeated [default: the folder of --out]
    #[arg(long, value_name = "DIR")]
    shares: Vec<PathBuf>,
}

pub fn run(args: Args, terminal: &Terminal) -> Result<Status> {
    let plan = args.release.plan(Options { key: args.key.read(terminal)?, ..Options::default() }, terminal)?;
    let folders = if args.shares.is_empty() { vec![plan.destination.out.clone()] } else { args.shares };
    let outcome = pipeline::merge(&plan, &folders, &Cache::from_env()?, terminal)?;
    release::report(&plan, &outcome, args.release.format, terminal)
}
