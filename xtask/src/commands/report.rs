//! `modelcut report`

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use anyhow::{Result, bail};
use modelcut_bundle::Bundle;
use modelcut_manifests::fleet::Table;
use modelcut_manifests::release::{REPORT, Release};
use schemars::JsonSchema;
use serde::Serialize;

use crate::pages;
use crate::status::Status;
use crate::terminal::Terminal;

#[derive(clap::Args)]
pub struct Args {
    /// A release's folder or zip
    bundle: PathBuf,
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    format: Format,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Format {
    /// The report
    #[default]
    Html,
    /// The model card
    Markdown,
    /// The records that both are drawn from
    Json,
}

#[derive(Serialize, JsonSchema)]
pub struct Records<'a> {
    release: &'a Release,
    defaults: &'a Table,
}

pub fn run(args: Args, terminal: &Terminal) -> Result<Status> {
    if matches!(args.format, Format::Html) && io::stdout().is_terminal() {
        bail!(
            "the report is a page for a browser\nhint: open the {REPORT} in {}, or send this one to a file with `> {REPORT}`",
            args.bundle.display()
        );
    }
    let bundle = Bundle::open(&args.bundle, terminal)?;
    let (release, table) = (bundle.release(), bundle.defaults()?);
    terminal.print(match args.format {
        Format::Html => pages::report(release, &table, None)?,
        Format::Markdown => pages::card(release, &table)?,
        Format::Json => serde_json::to_string_pretty(&Records { release, defaults: &table })?,
    })?;
    Ok(Status::Pass)
}
