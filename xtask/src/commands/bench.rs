//! `modelcut bench`

use std::fs::Permissions;
use std::io::Write;
use std::num::NonZeroUsize;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use jiff::Timestamp;
use modelcut_fleet::milliseconds;
use modelcut_io::{AtPath, disk};
use modelcut_manifests::RuntimeKind;
use modelcut_manifests::fleet::Engine;
use modelcut_manifests::fleet::bench::{self, Bench, Outcome};
use modelcut_manifests::ledger::wildcard_matches;
use modelcut_manifests::release::{ModelRecord, VariantRecord};
use modelcut_report::{self as report, Section};
use modelcut_runtime::android::Hosted;
use modelcut_smoke::bench::{Candidate, Findings, Settings, name_of, this_machine, time_variants};

use super::options::BundleChoice;
use crate::pipeline::defaults;
use crate::status::Status;
use crate::terminal::{Format, Table, Terminal};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    bundle: BundleChoice,
    /// Only the variants that match, as in int8, minilm/xnnpack or 'smol*/gguf-vulkan'
    #[arg(long, value_name = "PATTERN", value_delimiter = ',')]
    only: Vec<String>,
    /// Input lengths, each cut to what a model has room for [default: 16,64,256]
    #[arg(long, value_name = "TOKENS", value_delimiter = ',')]
    lengths: Vec<NonZeroUsize>,
    /// Runs of each variant at each length that are not counted
    #[arg(long, value_name = "N", default_value_t = 2)]
    warmup: u16,
    /// Runs that are counted
    #[arg(long, value_name = "N", default_value_t = 9, value_parser = clap::value_parser!(u16).range(3..))]
    repeats: u16,
    /// [default: the machine's cores, up to 4]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// What the results call this machine [default: its CPU's name]
    #[arg(long, value_name = "NAME")]
    device: Option<String>,
    /// Also write the results as JSON, which `defaults` and `diff` read
    #[arg(long, short, value_name = "FILE", value_parser = super::options::output_path)]
    output: Option<PathBuf>,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

pub fn run(args: Args, terminal: &Terminal) -> Result<Status> {
    let bundle = args.bundle.open(terminal)?;
    let models = args.bundle.models(&bundle)?;
    let all = || models.iter().flat_map(|model| offers(model).map(move |offer| words(model, offer)));
    if let Some(pattern) = args.only.iter().find(|pattern| !all().any(|words| matches(pattern, &words))) {
        let known = Vec::from_iter(all().map(|words| words.join("/"))).join(", ");
        bail!("--only: `{pattern}` matches no variant\nhint: the bundle has {known}");
    }
    // A place that cannot be written fails now, and not after the runs.
    let output = args.output.as_deref().map(|path| anyhow::Ok((path, draft_beside(path)?))).transpose()?;

    let executors = args.bundle.one_runtime(&bundle, terminal)?.executors;
    if let Some(emulator) = executors.hosted.iter().find_map(Hosted::emulator) {
        bail!(
            "--on: this machine would run it under {emulator}, whose speed says nothing\nhint: time it on a machine with that processor"
        );
    }
    let only = &args.only;
    let wanted = |model| {
        let is_wanted = move |offer: &_| only.iter().any(|pattern| matches(pattern, &words(model, *offer)));
        offers(model).filter(move |offer| only.is_empty() || is_wanted(offer))
    };
    for (variant, _) in models.iter().flat_map(wanted) {
        executors.require_driver(variant.backend, "or choose --backend xnnpack")?;
    }
    let (warmup, repeats) = (args.warmup.into(), args.repeats.into());
    let lengths = args.lengths.iter().map(|length| length.get()).collect();
    let settings = Settings { lengths, warmup, repeats, threads: args.threads };
    let (started, mut findings) = (Timestamp::from_second(Timestamp::now().as_second())?, Findings::default());
    for model in &models {
        let mut candidates = Vec::new();
        for (variant, engine) in wanted(model) {
            let architecture = defaults::traits(variant, &bundle.file(&variant.file)?)?.architecture;
            let Some(executor) = executors.first_for(variant.backend) else {
                let option = if variant.backend.is_on(RuntimeKind::LlamaCpp) {
                    "--runtime"
                } else {
                    "--on or --backend-library"
                };
                let name = name_of(model, variant, engine);
                findings.skipped.push(format!("{name}: no runtime for it was given; pass {option}"));
                continue;
            };
            let runtime = executor.exact_name(variant.backend);
            candidates.push(Candidate { variant, engine, architecture, executor, runtime });
        }
        if !candidates.is_empty() {
            time_variants((bundle.root(), model), &candidates, &settings, terminal, &mut findings)?;
        }
    }

    let Findings { runs, skipped, gpu } = findings;
    let (kind, tag, machine) =
        (bench::KIND.to_owned(), bundle.release().tag.clone(), this_machine(args.device.clone(), gpu));
    let bench = Bench { kind, version: bench::VERSION, tag, started, machine, warmup, runs, skipped };
    terminal.report(args.format, &bench, || text(&bench))?;
    if let Some((path, mut draft)) = output {
        writeln!(draft, "{}", serde_json::to_string_pretty(&bench)?).at(path)?;
        draft.persist(path).map_err(|refusal| refusal.error).at(path)?;
    }
    Ok(match bench.runs.iter().any(|run| matches!(run.outcome, Outcome::Error { .. })) {
        true => Status::Fail,
        false if bench.runs.is_empty() => Status::Undecided,
        false => Status::Pass,
    })
}

fn offers(model: &ModelRecord) -> impl Iterator<Item = (&VariantRecord, Engine)> {
    model.variants.iter().flat_map(|variant| Engine::of(variant.backend).map(move |engine| (variant, engine)))
}

fn words(model: &ModelRecord, (variant, engine): (&VariantRecord, Engine)) -> [String; 3] {
    [model.name.to_lowercase(), engine.to_string(), variant.precision.to_string()]
}

/// Each part of the pattern must be the model, the backend or the precision.
fn matches(pattern: &str, words: &[String]) -> bool {
    pattern.trim().to_lowercase().split(['/', ' ']).all(|part| words.iter().any(|word| wildcard_matches(part, word)))
}

fn draft_beside(path: &Path) -> Result<tempfile::NamedTempFile> {
    disk::require_replaceable(path, "a bench's results", |start| String::from_utf8_lossy(start).contains(bench::KIND))?;
    let (folder, usual) = (disk::create_parent(path)?, Permissions::from_mode(0o666));
    Ok(tempfile::Builder::new().prefix(".modelcut-").permissions(usual).tempfile_in(folder.join(".")).at(path)?)
}

fn text(Bench { tag, machine, runs, skipped, .. }: &Bench) -> String {
    let mut table = Table::new(["model", "variant", "tokens", "median", "spread", "load", "peak memory"]).right(2..7);
    let mut failures = Vec::new();
    for run in runs {
        let (variant, length) = (
            format!("{} {}", run.backend, run.precision),
            run.length.map_or_else(|| "-".to_owned(), |it| it.to_string()),
        );
        let [median, spread, load, peak] = match &run.outcome {
            Outcome::Ok(timed) => [
                milliseconds(timed.median_ms),
                format!(
                    "{}{:.0}%",
                    if timed.is_steady() { "" } else { "NOISY " },
                    100.0 * timed.iqr_ms / timed.median_ms
                ),
                milliseconds(timed.load_ms),
                format!("{:.0} MB", timed.peak_mb),
            ],
            Outcome::Error { error } => {
                failures.push(format!("{} {variant} ({}): {error}", run.model, run.work));
                ["FAILED", "-", "-", "-"].map(String::from)
            }
        };
        table.row([run.model.clone(), variant, length, median, spread, load, peak]);
    }
    let memory = machine.memory_mb.map(|size| format!(", {size} MB")).unwrap_or_default();
    let hardware = [format!("{}, {} cores{memory}", machine.cpu, machine.cores)]
        .into_iter()
        .chain(machine.gpu.iter().map(ToString::to_string));
    let remarks = report::plain(&[
        Section::new("Failed", failures),
        Section::new("Not run", skipped.iter().cloned()),
        Section::new(format!("Timed {tag} on {}, with each output checked", machine.name), hardware),
    ]);
    if runs.is_empty() { remarks } else { format!("{table}\n{remarks}") }
}
