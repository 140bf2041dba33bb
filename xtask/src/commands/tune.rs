//! `modelcut tune`

use std::path::{self, PathBuf};
use std::time::Instant;

use anyhow::{Result, anyhow};
use modelcut_exporter::Tuner;
use modelcut_fetch::{Cache, Fetcher};
use modelcut_io::disk::{self, Scratch};
use modelcut_io::{AtPath, Error};
use modelcut_manifests::Precision;
use modelcut_manifests::export::{ExportOptions, ExportRecord};
use modelcut_manifests::manifest::Manifest;
use modelcut_manifests::smoke::Floors;
use modelcut_manifests::tuning::{Aim, Candidate, Goal, Tuning};
use modelcut_runtime::Runtime;
use modelcut_smoke::tasks;
use schemars::JsonSchema;
use serde::Serialize;

use super::export;
use super::options::{ExportChoice, output_path};
use crate::pipeline::{Work, tuning};
use crate::status::Status;
use crate::terminal::{Format, Table, Terminal, bytes};
use crate::{pages, summary};

const GOAL: &str = "The goal (floors that are left out are those of 8da4w, and give way as far as the given ones do)";

#[derive(clap::Args)]
pub struct Args {
    /// The file to write. It replaces only a file of the same format
    #[arg(short, long, value_name = "FILE", value_parser = output_path)]
    output: PathBuf,
    /// Also write a page that plots the candidates
    #[arg(long, value_name = "FILE.html", value_parser = output_path)]
    report: Option<PathBuf>,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// speed, for the fastest file, or size, for the smallest
    #[arg(long = "for", value_name = "AIM", default_value = "speed", help_heading = GOAL)]
    aim: Aim,
    /// The largest file, in millions of bytes
    #[arg(long, value_name = "N", help_heading = GOAL)]
    max_mb: Option<f64>,
    /// An encoder's least mean cosine to the exact model [default: 0.98]
    #[arg(long, value_name = "X", help_heading = GOAL)]
    mean_cosine: Option<f64>,
    /// An encoder's least cosine on any one text [default: 0.94]
    #[arg(long, value_name = "X", help_heading = GOAL)]
    min_cosine: Option<f64>,
    /// A decoder's largest mean KL divergence, in nats [default: 0.15]
    #[arg(long, value_name = "X", help_heading = GOAL)]
    max_kl: Option<f64>,
    /// The least share of the exact model's clear favourites that the file picks too [default: 0.8]
    #[arg(long, value_name = "X", help_heading = GOAL)]
    min_top1: Option<f64>,
    /// The share of each floor's room that is left unused, since other texts give other figures
    #[arg(long, value_name = "X", default_value_t = Goal::MARGIN, help_heading = GOAL)]
    margin: f64,
    #[command(flatten, next_help_heading = "The file")]
    choice: ExportChoice,
}

#[derive(Serialize, JsonSchema)]
pub struct Report {
    status: Status,
    /// Why no file was written.
    #[serde(skip_serializing_if = "Option::is_none")]
    objection: Option<String>,
    #[serde(flatten)]
    written: Option<export::Report>,
}

pub fn run(args: Args, terminal: &Terminal) -> Result<Status> {
    let Args { output, aim, max_mb, mean_cosine, min_cosine, max_kl, min_top1, margin, .. } = args;
    let floors = Floors { mean_cosine, min_cosine, max_kl, min_top1, ..Floors::default() };
    let (started, goal) = (Instant::now(), Goal { aim, max_mb, margin, floors });
    goal.check().map_err(|(cause, hint)| Error::of(cause, hint))?;
    let is_page = |head: &[u8]| head.trim_ascii_start().starts_with(b"<!doctype html");
    args.report.iter().try_for_each(|page| disk::require_replaceable(page, "a page", is_page))?;
    let mut request = args.choice.fetch(Precision::Auto, Some(&output), terminal)?;
    let scratch = Scratch::without_trace(path::absolute(&output).at(&output)?.parent().unwrap_or(&output))?;
    // The chosen file is rounded once, for its trial.
    request.cache.get_or_insert_with(|| Cache::at(scratch.path().join("cache")));

    let (checkpoint, backend) = (&request.checkpoint, request.options.backend);
    let tuner =
        Tuner::prepare(checkpoint.source_files(), &request.options, goal).map_err(|it| checkpoint.unlinked(it))?;
    let metrics = tasks::of(tuner.interface()).spec().metrics;
    floors.check(metrics).map_err(|(cause, hint)| anyhow!("{}: {cause}\nhint: {}", request.source, as_flags(hint)))?;
    Work::Tuning.require_memory(&request.label(), tuner.memory()?)?;
    let sdk = || -> Result<_> {
        Ok(Runtime::build(&Manifest::built_in()?.runtime, &Fetcher::new(&Cache::from_env()?, terminal))?)
    };
    let runtime = tuning::is_timed(backend).then(sdk).transpose()?;
    let found = request.sharing(terminal, |store| {
        let executor = runtime.as_ref().map(|runtime| runtime as _);
        let tuning = match tuning::tune(&tuner, (backend, executor), &scratch, store, terminal)? {
            Ok(tuning) => tuning,
            Err(out_of_reach) => return Ok(Err(out_of_reach)),
        };
        let options = ExportOptions { tuned: tuning.forms.clone(), ..request.options.clone() };
        Ok(Ok((export::compile(&request, &options, Some(&output), store, terminal)?.record(), tuning)))
    })?;

    let (report, text) = match found {
        Err(out_of_reach) => {
            let objection = format!("{}: {out_of_reach}", request.source);
            (Report { status: Status::Fail, objection: Some(objection.clone()), written: None }, objection)
        }
        Ok((record, tuning)) => {
            if let Some(page) = &args.report {
                let (page, title) = (path::absolute(page).at(page)?, format!("{} for {backend}", request.source));
                disk::replace(&page, pages::tuning(&title, &tuning)?.as_bytes(), disk::create_parent(&page)?)?;
            }
            let candidates = candidates(&tuning);
            let written =
                export::Report::new(request, output, ExportRecord { tuning: Some(tuning), ..record }, started)?;
            let text = format!("{candidates}\n\n{}", written.text());
            (Report { status: Status::Pass, objection: None, written: Some(written) }, text)
        }
    };
    terminal.report(args.format, &report, || text)?;
    Ok(report.status)
}

/// The hint names a manifest's keys.
fn as_flags(hint: &str) -> String {
    hint.replace('_', "-").replace("`m", "`--m")
}

fn candidates(tuning: &Tuning) -> String {
    let mut table = Table::new(["candidate", "size", "time", tuning.measure.title()]).right(1..4);
    let uniform = tuning.uniform.iter().map(|(form, candidate)| (format!("all {form}"), candidate));
    for (name, &Candidate { bytes: size, milliseconds, loss }) in
        uniform.chain([(tuning.goal.to_string(), &tuning.chosen)])
    {
        let time = milliseconds.map_or("-".to_owned(), modelcut_fleet::milliseconds);
        table.row([name, bytes(size), time, tuning.measure.figure(loss)]);
    }
    format!("{table}{}", summary::tuning_method(tuning).join("\n"))
}
