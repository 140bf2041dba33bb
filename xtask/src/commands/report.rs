//! `modelcut report`

use std::path::PathBuf;

use anyhow::Result;
use modelcut_artifacts::bundle::Bundle;

use crate::pages;
use crate::pipeline::defaults;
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

pub fn run(args: Args, terminal: &Terminal) -> Result<Status> {
    let bundle = Bundle::open(&args.bundle, terminal)?;
    let (release, table) = (bundle.release(), defaults::of_bundle(&bundle)?);
    terminal.print(match args.format {
        Format::Html => pages::report(release, &table, None)?,
        Format::Markdown => pages::card(release, &table),
        Format::Json => format!("{:#}", serde_json::json!({ "release": release, "defaults": table })),
    })?;
    Ok(Status::Passed)
}
