//! `modelcut reproduce`

use std::env;
use std::path::PathBuf;

use anyhow::{Result, anyhow};
use modelcut_bundle::Bundle;
use modelcut_fetch::Cache;
use modelcut_io::disk::Scratch;

use super::options::{BudgetOptions, ManifestChoice};
use crate::pipeline::{self, Likeness, Options, Plan, Reproduction};
use crate::status::Status;
use crate::terminal::{Format, Table, Terminal};

#[derive(clap::Args)]
pub struct Args {
    /// A release's folder or zip
    bundle: PathBuf,
    #[command(flatten)]
    manifest: ManifestChoice,
    #[command(flatten)]
    budget: BudgetOptions,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

pub fn run(args: Args, terminal: &Terminal) -> Result<Status> {
    let bundle = Bundle::open(&args.bundle, terminal)?;
    let tag = bundle.release().tag.parse().map_err(|cause| anyhow!("{}: {cause}", args.bundle.display()))?;
    let scratch = Scratch::within(&env::temp_dir())?;
    let options = Options { budget: args.budget.budget(), payload_only: true, ..Options::default() };
    let plan = Plan::new(args.manifest.load(terminal)?, Some(tag), scratch.path().join("out"), options)?;
    let cache = Cache::from_env()?.afresh(&scratch.path().join("cache"));
    let reproduction = pipeline::reproduce(&plan, &bundle, &cache, terminal)?;
    terminal.note("");
    terminal.report(args.format, &reproduction, || text(&reproduction))?;
    Ok(reproduction.status)
}

fn text(reproduction: &Reproduction) -> String {
    let Reproduction { status, tag, files, moved, doubts } = reproduction;
    let mut table = Table::new(["file", "made again"]);
    for (name, likeness) in files {
        let word = match likeness {
            Likeness::Same => "the same",
            Likeness::Differs => "DIFFERS",
            Likeness::OnlyInBundle => "NOT MADE",
            Likeness::OnlyInRebuild => "NOT IN THE BUNDLE",
        };
        table.row([name.clone(), word.to_owned()]);
    }
    let notes = moved.iter().map(ToString::to_string).filter(|moved| !doubts.contains(moved));
    let notes = String::from_iter(notes.map(|moved| format!("note: this input has moved: {moved}\n")));
    let verdict = match status {
        Status::Pass => format!("{tag} reproduces: all {} files are the same, byte for byte.", files.len()),
        Status::Fail => format!("{tag} does NOT reproduce, although it was made again from the same inputs."),
        Status::Undecided => {
            format!(
                "Cannot tell whether {tag} reproduces: it was not made again in the same way.\n  {}",
                doubts.join("\n  ")
            )
        }
    };
    format!("{table}\n{notes}{verdict}")
}
