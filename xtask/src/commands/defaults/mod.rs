//! `modelcut defaults`

mod text;

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use modelcut_bundle::{Bundle, withhold_notes};
use modelcut_fleet::results::Results;
use modelcut_fleet::rules::Rules;
use modelcut_fleet::{Decision, Inputs, decide, typescript};
use modelcut_manifests::audit::Audit;
use modelcut_manifests::document::{Document, suggest};
use modelcut_manifests::fleet::{Band, fold};
use modelcut_manifests::ledger::Ledger;

use crate::pages;
use crate::pipeline::defaults;
use crate::status::Status;
use crate::terminal::Terminal;

#[derive(clap::Args)]
pub struct Args {
    /// Files of `bench`, of react-native-executorch's harness (JSONL or JSON), or CSV
    #[arg(required_unless_present = "bundle")]
    results: Vec<PathBuf>,
    /// Choose among this release's variants, and set aside the results of other files
    #[arg(long)]
    bundle: Option<PathBuf>,
    /// Times within this ratio are ties; 1 for none
    #[arg(long, value_name = "RATIO", default_value_t, requires = "results")]
    band: Band,
    /// The CPU precision that ratios are taken against [default: the fastest]
    #[arg(long, value_name = "PRECISION", requires = "results")]
    baseline: Option<String>,
    /// A TOML file of your own rules, added to the built-in ones
    #[arg(long, value_name = "FILE", requires = "results")]
    rules: Vec<PathBuf>,
    /// A folder of your own ledger entries, whose fixes your rules name
    #[arg(long, value_name = "DIR", requires = "rules")]
    ledger: Vec<PathBuf>,
    /// `verify --format json` of the runtime that the app ships [default: the bundle's audits]
    #[arg(long, value_name = "FILE", requires = "results")]
    audit: Vec<PathBuf>,
    /// For TypeScript: the published bundle's URL, or a template with {tag}, {model}, {path} and {file}
    #[arg(long, requires = "bundle")]
    url: Option<String>,
    /// For TypeScript: keep your own reasons and notes on devices, which an app would show to all
    #[arg(long, requires = "url")]
    include_private: bool,
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    format: Format,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Format {
    #[default]
    Text,
    Json,
    /// One page that needs no other file
    Html,
    /// What a bundle holds as defaults.json
    Table,
    /// A module for a React Native app; needs --bundle and --url
    #[value(alias = "ts")]
    Typescript,
}

pub fn run(args: Args, terminal: &Terminal) -> Result<Status> {
    let bundle = args.bundle.as_deref().map(|path| Bundle::open(path, terminal)).transpose()?;
    let rules = Rules::load(&read(&args.rules)?, &Ledger::load(&args.ledger)?)?;
    let decision = (!args.results.is_empty()).then(|| args.decide(bundle.as_ref(), &rules, terminal)).transpose()?;
    let table = || match (&decision, &bundle) {
        (Some(decision), _) => Ok(decision.table.clone()),
        (None, bundle) => anyhow::Ok(bundle.as_ref().context("there are no results, and no bundle")?.defaults()?),
    };
    terminal.print(match (args.format, &decision) {
        (Format::Text, Some(decision)) => text::report(decision, &rules),
        (Format::Json, Some(decision)) => serde_json::to_string_pretty(decision)?,
        (Format::Html, Some(decision)) => pages::defaults(decision)?,
        (Format::Table, _) => table()?.to_json(),
        (Format::Typescript, _) => {
            let hint = "a module holds each file's URL and hash\nhint: pass --bundle and --url";
            let (bundle, url) = bundle.as_ref().zip(args.url.as_ref()).context(hint)?;
            let mut table = table()?;
            if !args.include_private {
                withhold_notes(&mut table)?;
            }
            typescript(&table, &bundle.release().tag, url)?
        }
        (_, None) => bail!(
            "there are no results to compare\nhint: name some, or see the bundle's own defaults with `modelcut select`"
        ),
    })?;
    let is_empty = decision.is_some_and(|decision| decision.comparisons.is_empty());
    Ok(if is_empty { Status::Undecided } else { Status::Pass })
}

impl Args {
    fn decide(&self, bundle: Option<&Bundle>, rules: &Rules, terminal: &Terminal) -> Result<Decision> {
        let results = Results::read(&read(&self.results)?)?;
        results.notes.iter().for_each(|note| terminal.note(format!("note: {note}")));
        let on_cpu = results.measurements.iter().filter(|row| !row.engine.is_gpu);
        let precisions = BTreeSet::from_iter(on_cpu.map(|row| row.precision.as_str()));
        if let Some(baseline) =
            self.baseline.as_ref().filter(|baseline| precisions.iter().all(|it| fold(it) != fold(baseline)))
        {
            bail!("--baseline: no CPU result has the precision `{baseline}`\nhint: {}", suggest(baseline, precisions));
        }

        let (mut models, mut audits) = (None, read_audits(&self.audit)?);
        if let Some(bundle) = bundle {
            let (offered, earlier) = (defaults::offered(bundle.release(), bundle.root())?, bundle.defaults()?);
            models = Some(offered.into_iter().map(|model| model.keeping_limits(&earlier)).collect());
            if audits.is_empty() {
                audits = bundle.release().shipped_audits().to_vec();
            }
        }
        let (band, baseline) = (self.band, self.baseline.as_deref());
        Ok(decide(Inputs { results: &results, rules, band, baseline, models, audits: &audits })?)
    }
}

pub fn read_audits(paths: &[PathBuf]) -> Result<Vec<Audit>> {
    let hint = "write it with `modelcut verify PACKAGE --format json`";
    Ok(read(paths)?.iter().map(|it| it.parse_versioned_json(Audit::VERSION, hint)).collect::<Result<_, _>>()?)
}

fn read(paths: &[PathBuf]) -> Result<Vec<Document>> {
    paths.iter().map(|path| Ok(Document::read(path)?)).collect()
}
