//! `modelcut select`

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use modelcut_bundle::Bundle;
use modelcut_fleet::results::stated;
use modelcut_fleet::{Applied, Selection, absences, limit_to_shipped, runtime_facts, runtimes_of, select};
use modelcut_manifests::document::{Document, suggest};
use modelcut_manifests::fleet::task::INPUTS;
use modelcut_manifests::fleet::{Engine, Facts, Table, fact, fold};
use modelcut_manifests::ledger::Ledger;
use modelcut_report::{self as report, Section};
use schemars::JsonSchema;
use serde::Serialize;

use super::defaults::read_audits;
use crate::status::Status;
use crate::terminal::{Format, Terminal};

#[derive(clap::Args)]
pub struct Args {
    /// A release's folder or zip, or a defaults.json
    bundle: PathBuf,
    /// Only the model of this name
    #[arg(long)]
    model: Option<String>,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    device: Device,
}

#[derive(clap::Args)]
#[command(next_help_heading = "What is known of the device (a limit applies until a fact rules it out)")]
struct Device {
    /// As Android's Build.MODEL, or as your results call it
    #[arg(long, value_name = "NAME")]
    device: Option<String>,
    #[arg(long, value_name = "NAME")]
    platform: Option<String>,
    /// As in "Mali-G715"
    #[arg(long, value_name = "NAME")]
    gpu: Option<String>,
    /// [default: what the GPU's name says]
    #[arg(long, value_name = "FAMILY")]
    gpu_family: Option<String>,
    #[arg(long, value_name = "VERSION")]
    driver: Option<String>,
    #[arg(long, value_name = "N")]
    subgroup_size: Option<u32>,
    /// All of the device's memory
    #[arg(long, value_name = "MB")]
    memory_mb: Option<u32>,
    /// The richest kind of input that the loaded model will get
    #[arg(long, value_parser = INPUTS, ignore_case = true)]
    input: Option<String>,
    /// The usual length of an input
    #[arg(long, value_name = "TOKENS")]
    length: Option<u32>,
    /// The app's runtime, if it is not the audited one, as in ggml=0.28.0, ggml=unknown or ggml=none
    #[arg(long, value_name = "NAME=VERSION")]
    runtime: Vec<String>,
    /// A fix that the app's runtime has, or with =missing, lacks
    #[arg(long, value_name = "FIX[=missing]")]
    fix: Vec<String>,
    /// Take versions and fixes from this output of `verify --format json`
    #[arg(long, value_name = "FILE")]
    audit: Vec<PathBuf>,
}

#[derive(Serialize, JsonSchema)]
pub struct Report<'a> {
    status: Status,
    selections: &'a [Selection<'a>],
}

pub fn run(args: Args, terminal: &Terminal) -> Result<Status> {
    let mut table = match args.bundle.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("json")) {
        true => Table::parse(&Document::read(&args.bundle)?)?,
        false => Bundle::open(&args.bundle, terminal)?.defaults()?,
    };
    let facts = args.device.facts(&table)?;
    table.models.iter_mut().for_each(|model| limit_to_shipped(model, &facts));
    let models = match &args.model {
        Some(name) => vec![table.model(name).ok_or_else(|| {
            let advice = suggest(name, table.models.iter().map(|model| model.name.as_str()));
            anyhow!("{}: no model is named `{name}`\nhint: {advice}", args.bundle.display())
        })?],
        None => table.models.iter().collect(),
    };
    let selections = Vec::from_iter(models.into_iter().map(|model| select(&table, model, &facts)));
    let status = if selections.iter().all(|it| it.variant.is_some()) { Status::Pass } else { Status::Fail };
    terminal.report(args.format, &Report { status, selections: &selections }, || text(&selections))?;
    Ok(status)
}

impl Device {
    /// A misspelt family or fix would pass for one that no rule concerns, so each is checked.
    fn facts(&self, table: &Table) -> Result<Facts> {
        let number = |value: Option<u32>| value.map(|value| value.to_string());
        let family =
            self.gpu_family.as_deref().map(|word| choose("--gpu-family", word, table.gpu_families())).transpose()?;
        let audits = read_audits(&self.audit)?;
        let mut facts = runtime_facts(&audits);
        facts.extend(absences(&audits, table.models.iter().flat_map(runtimes_of)));
        facts.extend(stated([
            (fact::DEVICE, self.device.clone()),
            (fact::PLATFORM, self.platform.clone()),
            (fact::GPU, self.gpu.clone()),
            (fact::GPU_FAMILY, family.map(str::to_owned)),
            (fact::DRIVER, self.driver.clone()),
            (fact::SUBGROUP_SIZE, number(self.subgroup_size)),
            (fact::MEMORY, number(self.memory_mb)),
            (fact::INPUT, self.input.clone()),
            (fact::LENGTH, number(self.length)),
        ]));
        for runtime in &self.runtime {
            let pair = runtime.split_once('=');
            let (name, version) = pair
                .with_context(|| format!("--runtime: `{runtime}` has no version\nhint: write it as in ggml=0.28.0"))?;
            let name = choose("--runtime", name, Engine::ALL.iter().map(|engine| engine.runtime).collect())?;
            facts.insert(fact::version_of(name), version.to_owned());
        }
        let ledger = Ledger::load(&[])?;
        for fix in &self.fix {
            let (id, verdict) = fix.split_once('=').unwrap_or((fix, "present"));
            let id = choose("--fix", id, ledger.fixes().map(|fix| fix.id.as_str()).chain(table.fixes()).collect())?;
            let verdict = choose("--fix", verdict, BTreeSet::from(["present", "missing", "unknown"]))?;
            facts.insert(fact::fix(id), verdict.to_owned());
        }
        Ok(facts)
    }
}

fn choose<'a>(option: &str, word: &str, choices: BTreeSet<&'a str>) -> Result<&'a str> {
    let found = choices.iter().copied().find(|choice| fold(choice) == fold(word));
    found.with_context(|| format!("{option}: `{word}` is not known\nhint: {}", suggest(word, choices)))
}

fn text(selections: &[Selection]) -> String {
    let facts = selections.iter().take(1).flat_map(|selection| &selection.facts);
    let width = facts.clone().map(|(name, _)| name.len()).max().unwrap_or(0);
    let known = Section::new("Known of the device", facts.map(|(name, value)| format!("{name:width$}  {value}")));
    report::plain(&Vec::from_iter([known].into_iter().chain(selections.iter().map(section))))
}

fn section(selection: &Selection) -> Section {
    let files = selection.variant.iter().flat_map(|variant| variant.files());
    let mut lines = Vec::from_iter(files.map(|file| format!("file  {}", file.path)));
    lines.extend(selection.embedding_space.map(|id| format!("space {id}")));
    let why = selection.why.unwrap_or("every variant is denied, or is for a GPU that was not measured on this device");
    lines.push(format!("why   {why}"));
    for Applied { limit, unknown } in &selection.limits {
        lines.push(format!("{}: {}, by {}", limit.variants.join(", "), limit.effect, limit.rule));
        lines.push(format!("    {}", limit.why));
        if !unknown.is_empty() {
            lines.push(format!("    unknown, and so counted as affected: {}", unknown.join(", ")));
        }
        lines.extend(limit.source.iter().map(|source| format!("    {source}")));
    }
    let choice = selection.variant.map_or("NO SAFE VARIANT", |variant| &variant.id);
    Section::new(format!("{}: {choice}", selection.model), lines)
}
