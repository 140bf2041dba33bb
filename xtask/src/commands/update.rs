//! `modelcut update`

use std::path::Path;

use anyhow::{Context, Result, bail};
use modelcut_fetch::{Cache, Fetcher};
use modelcut_manifests::document::suggest;
use modelcut_manifests::lock::{Lock, Move};
use modelcut_manifests::manifest::Manifest;
use modelcut_runtime::Runtime;
use schemars::JsonSchema;
use serde::Serialize;

use super::options::ManifestChoice;
use crate::pipeline::fetch::{self, Inputs};
use crate::pipeline::{Steps, lock, preflight, tune, tuning};
use crate::status::Status;
use crate::terminal::{Format, Table, Terminal};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    manifest: ManifestChoice,
    /// Move only this model's branch, and leave the others at their commits; may be repeated
    #[arg(long = "model", value_name = "NAME")]
    models: Vec<String>,
    /// Write nothing, and exit with 1 if anything would move
    #[arg(long)]
    check: bool,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

#[derive(Serialize, JsonSchema)]
pub struct Report<'a> {
    status: Status,
    lock: &'a Path,
    written: bool,
    moved: Vec<Move>,
    /// Why a variant cannot be tuned to its goal.
    #[serde(skip_serializing_if = "Option::is_none")]
    objection: Option<&'a str>,
}

pub fn run(args: Args, terminal: &Terminal) -> Result<Status> {
    let (manifest, cache) = (args.manifest.load(terminal)?, Cache::from_env()?);
    let old = Lock::read(&manifest.lock_path)?.unwrap_or_default();
    let held = (!args.models.is_empty()).then(|| without_models(&old, &args.models, &manifest)).transpose()?;
    let (ships, fetcher) = (preflight::ships(&manifest)?, Fetcher::new(&cache, terminal));
    let is_tuned = |index: usize| manifest.models[index].variants.iter().any(|variant| variant.goal.is_some());
    let models = fetch::models(&manifest, held.as_ref(), is_tuned, terminal)?;
    let mut inputs = Inputs::fetch(&manifest, &ships, held.as_ref(), models, &fetcher)?;
    if let Some(caveat) = inputs.models.iter().flatten().find_map(|input| input.checkpoint.caveat.as_ref()) {
        bail!("{caveat}\nhint: only the Hub can say where a branch points now; run again when it can be asked");
    }

    lock::keep_tunings(&mut inputs.lock, &manifest, &old)?;
    let (mut untuned, mut runtime) = (Vec::new(), None);
    for (index, model, variant) in tune::open(&manifest, &inputs.lock) {
        let label = model.label(variant);
        if args.check {
            untuned.extend((!old.tuned.contains_key(&label)).then(|| Move::of_tuning(&label, None, None)));
            continue;
        }
        let input = inputs.models[index].as_ref().context("a model was not fetched")?;
        let is_timed = tuning::is_timed(variant.options.backend);
        if is_timed && runtime.is_none() {
            runtime = Some(Runtime::build(&manifest.runtime, &fetcher)?);
        }
        let (executor, steps) =
            (runtime.as_ref().filter(|_| is_timed).map(|it| it as _), Steps::new(&cache, terminal)?);
        match tune::choose((model, variant, input), &inputs.lock, executor, &steps, terminal)? {
            Ok(tuned) => inputs.lock.tuned.insert(label, tuned),
            Err(objection) => {
                let (lock, moved) = (&manifest.lock_path, old.moves_to(&inputs.lock));
                let report = Report { status: Status::Fail, lock, written: false, moved, objection: Some(&objection) };
                return terminal.report(args.format, &report, || objection.clone()).map(|()| Status::Fail);
            }
        };
    }

    let moved = [old.moves_to(&inputs.lock), untuned].concat();
    let written = !moved.is_empty() && !args.check;
    if written {
        lock::write(&manifest, &inputs.lock)?;
    }
    let status = if moved.is_empty() || written { Status::Pass } else { Status::Fail };
    let report = Report { status, lock: &manifest.lock_path, written, moved, objection: None };
    terminal.report(args.format, &report, || text(&report))?;
    Ok(status)
}

fn without_models(old: &Lock, names: &[String], manifest: &Manifest) -> Result<Lock> {
    let mut held = old.clone();
    for name in names {
        let model = manifest.models.iter().find(|model| model.name.eq_ignore_ascii_case(name)).with_context(|| {
            let advice = suggest(name, manifest.models.iter().map(|model| &*model.name));
            format!("{}: no model is named `{name}`\nhint: {advice}", manifest.name())
        })?;
        held.inputs.retain(|name, _| !lock::names_of(model).contains(name));
    }
    Ok(held)
}

fn text(report: &Report) -> String {
    let path = report.lock.display();
    if report.moved.is_empty() {
        return format!("Nothing has moved: {path} is up to date.");
    }
    let mut table = Table::new(["input", "from", "to", "parts that differ"]);
    for Move { input, from, to, parts, .. } in &report.moved {
        let cell = |pin: &Option<String>| pin.clone().unwrap_or_else(|| "-".to_owned());
        table.row([input.clone(), cell(from), cell(to), parts.join(", ")]);
    }
    let replaced = report.moved.iter().filter(|moved| moved.replaced);
    let warnings = replaced.map(|moved| format!("warning: {} has other bytes under the same name\n", moved.input));
    let verdict = if report.written { format!("Wrote {path}.") } else { format!("{path} is out of date.") };
    format!("{table}\n{}{verdict}", String::from_iter(warnings))
}
