//! `modelcut runtime build`

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use modelcut_fetch::{Cache, Fetcher};
use modelcut_io::AtPath;
use modelcut_manifests::RuntimeKind;
use modelcut_manifests::audit::{self, Verdict};
use modelcut_manifests::document::suggest;
use modelcut_manifests::receipt;
use modelcut_manifests::recipe::{BuildTarget, Recipe};
use modelcut_manifests::release::BuildRecord;
use modelcut_manifests::runtime::RuntimeRecord;
use modelcut_report as report;
use modelcut_runtime::litert::LitertLm;
use modelcut_runtime::{Runtime, source};
use schemars::JsonSchema;
use serde::Serialize;

use super::options::{ManifestChoice, output_path};
use crate::pipeline::builds::{Builds, SourceCheck};
use crate::status::Status;
use crate::terminal::{self, Format, Table, Terminal};

#[derive(clap::Subcommand)]
pub enum Action {
    /// Build the manifest's runtimes from source, or fetch its SDK, and compile the runner
    Build(Args),
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    manifest: ManifestChoice,
    /// Only this target of the manifest's [[builds]], such as host or android-arm64-v8a
    #[arg(long = "target", value_name = "TARGET", value_delimiter = ',')]
    targets: Vec<String>,
    /// The folder that gets each build's outputs and receipt, as NAME/TARGET/ [default: dist/runtime]
    #[arg(long, value_name = "DIR", value_parser = output_path)]
    out: Option<PathBuf>,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

#[derive(Serialize, JsonSchema)]
pub struct Report<'a> {
    status: Status,
    objections: &'a [String],
    sources: &'a [SourceCheck],
    builds: Vec<BuildReport>,
    /// Each folder of files to download.
    packs: Vec<PathBuf>,
    #[serde(flatten)]
    runner: Option<RunnerReport>,
    /// The runner of `.litertlm` files, if the manifest has any.
    #[serde(skip_serializing_if = "Option::is_none")]
    litert_lm: Option<PathBuf>,
}

#[derive(Serialize, JsonSchema)]
struct BuildReport {
    /// `None` after a refusal.
    folder: Option<PathBuf>,
    #[serde(flatten)]
    record: BuildRecord,
}

#[derive(Serialize, JsonSchema)]
struct RunnerReport {
    #[serde(flatten)]
    record: RuntimeRecord,
    runner: PathBuf,
    libraries: Vec<PathBuf>,
}

pub fn run(Action::Build(Args { manifest, targets, out, format }): Action, terminal: &Terminal) -> Result<Status> {
    let out = out.unwrap_or_else(|| manifest.dist().join("runtime"));
    let (manifest, cache) = (manifest.load(terminal)?, Cache::from_env()?);
    let fetcher = Fetcher::new(&cache, terminal);
    let known: BTreeSet<&str> = manifest.builds.iter().flat_map(|it| &it.targets).map(|it| &*it.name).collect();
    for name in &targets {
        let hint = suggest(name, known.iter().copied());
        ensure!(known.contains(&**name), "{}: no build has the target `{name}`\nhint: {hint}", manifest.name());
    }
    let builds = Builds::make(&manifest, |_, target| targets.is_empty() || targets.contains(&target.name), &fetcher)?;
    let Builds { status, objections, sources, .. } = &builds;
    let mut report = Report {
        status: *status,
        objections,
        sources,
        builds: Vec::new(),
        packs: Vec::new(),
        runner: None,
        litert_lm: None,
    };
    let has_passed = *status == Status::Pass;
    for recipe in manifest.builds.iter().filter(|_| has_passed) {
        report.packs.extend(save_pack(&builds, recipe, &out, &fetcher)?);
    }
    for build in &builds.targets {
        let folder = has_passed.then(|| out.join(&build.recipe.name).join(&build.built.receipt.target));
        folder.iter().try_for_each(|folder| build.built.copy_to(folder))?;
        report.builds.push(BuildReport { folder, record: build.record() });
    }
    let runtime = match builds.host(RuntimeKind::Executorch).filter(|_| has_passed) {
        Some(build) => Some(Runtime::from_source(&build.built, &fetcher)?),
        None if has_passed && targets.is_empty() && manifest.sdk().is_some() => {
            Some(Runtime::build(&manifest.runtime, &fetcher)?)
        }
        None => None,
    };
    report.runner = runtime.and_then(|Runtime { record, executorch, .. }| {
        executorch.map(|it| RunnerReport { record, runner: it.runner, libraries: it.libraries })
    });
    // So that a later release needs no network.
    let litert = manifest.litert().filter(|_| has_passed && targets.is_empty());
    report.litert_lm = litert.map(|pin| LitertLm::build(pin, &fetcher)).transpose()?.map(|it| it.runner);
    terminal.report(format, &report, || text(&report))?;
    Ok(*status)
}

fn save_pack(builds: &Builds, recipe: &Recipe, out: &Path, fetcher: &Fetcher) -> Result<Option<PathBuf>> {
    let mut files = builds.pack(recipe, fetcher)?;
    let Some(layout) = recipe.pack.filter(|_| !files.is_empty()) else { return Ok(None) };
    let place = out.join(&recipe.name).join(layout.to_string());
    // What an earlier run packed for the targets that this one leaves out is still being served.
    let is_skipped = |target: &&BuildTarget| builds.of(recipe).all(|build| build.built.receipt.target != target.name);
    let skipped = Vec::from_iter(recipe.targets.iter().filter(is_skipped));
    for earlier in fs::read_dir(&place).into_iter().flatten().flatten() {
        let name = earlier.file_name().to_string_lossy().into_owned();
        if skipped.iter().any(|target| name.contains(&format!("{}.", target.name)) || name.starts_with("headers.")) {
            files.entry(name).or_insert(earlier.path());
        }
    }
    source::replace_folder(&place, |folder| {
        files.iter().try_for_each(|(name, path)| fs::copy(path, folder.join(name)).map(drop).at(place.join(name)))?;
        builds.of(recipe).filter(|build| build.is_packed()).map(|build| &build.built.receipt).try_for_each(|receipt| {
            fs::write(folder.join(format!("{}.{}", receipt.target, receipt::FILE_NAME)), receipt.to_json()).at(&place)
        })
    })?;
    Ok(Some(place))
}

fn text(report: &Report) -> String {
    let audits = report.builds.iter().map(|build| &build.record.audit);
    let mut sections: Vec<String> = audits.filter(|it| it.status != audit::Status::Pass).map(report::text).collect();
    sections.extend(report.sources.iter().map(source_text));
    if !report.builds.is_empty() {
        sections.push(builds_text(&report.builds));
    }
    sections.extend(report.packs.iter().map(|folder| format!("Packed for download in {}", folder.display())));
    if let Some(RunnerReport { record: RuntimeRecord { pin, platform, compiler, .. }, runner, .. }) = &report.runner {
        let (version, commit, runner) = (&pin.version, &pin.commit, runner.display());
        sections.push(format!(
            "ExecuTorch {version} for {platform}\n  commit    {commit}\n  compiler  {compiler}\n  runner    {runner}"
        ));
    }
    sections.extend(report.litert_lm.iter().map(|runner| format!("LiteRT-LM\n  runner    {}", runner.display())));
    if report.status == Status::Pass && sections.is_empty() {
        sections.push("There is nothing to build: the manifest has only GGUF files, and no [[builds]].".to_owned());
    }
    if report.status != Status::Pass {
        let when = if report.builds.is_empty() { "before compiling" } else { "by the audit" };
        sections.push(format!("Refused {when}; nothing was written.\n  {}", report.objections.join("\n  ")));
    }
    terminal::paragraphs(&sections)
}

fn source_text(SourceCheck { name, source, fixes, waived }: &SourceCheck) -> String {
    let mut table = Table::new(["required fix", "in the source", "because"]);
    for (id, proof) in fixes {
        let waived = if waived.contains(id) { ", waived" } else { "" };
        table.row([id.clone(), format!("{}{waived}", proof.verdict), proof.reason.clone()]);
    }
    let rows = if fixes.is_empty() { "no required fix concerns this source".to_owned() } else { table.to_string() };
    rows.lines().fold(format!("{name}, from {source}"), |text, row| format!("{text}\n  {row}"))
}

fn builds_text(builds: &[BuildReport]) -> String {
    let mut table = Table::new(["build", "holds", "size", "audit", "folder"]).right([2]);
    for BuildReport { folder, record: BuildRecord { receipt, audit } } in builds {
        let runtimes: BTreeSet<String> = audit.binaries.iter().flat_map(|binary| binary.releases()).collect();
        let holds =
            if runtimes.is_empty() { "no known runtime".to_owned() } else { Vec::from_iter(runtimes).join(", ") };
        let present = audit.required.iter().filter(|id| audit.checks.get(*id) == Some(&Verdict::Present)).count();
        table.row([
            receipt.label(),
            holds,
            terminal::bytes(receipt.outputs.values().map(|output| output.bytes).sum()),
            format!("{}, {present} present", audit.status),
            folder.as_ref().map(|folder| folder.display().to_string()).unwrap_or_default(),
        ]);
    }
    table.to_string()
}
