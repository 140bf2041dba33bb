//! `modelcut doctor`

use std::env::consts::{ARCH, OS};
use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use modelcut_fetch::{Cache, Hub, redact};
use modelcut_io::Error;
use modelcut_io::disk::{self, Scratch};
use modelcut_manifests::RuntimeKind;
use modelcut_manifests::manifest::{Manifest, ModelSource};
use modelcut_manifests::recipe::Source;
use modelcut_manifests::runtime::{Platform, WheelSource};
use modelcut_runtime::onnx_runtime::Library;
use schemars::JsonSchema;
use serde::Serialize;

use super::options::ManifestChoice;
use crate::status::Status;
use crate::terminal::{Format, Table, Terminal};

/// The SDK's wheel, its unpacked files and the runner, with room for a small model.
const LEAST_FREE_BYTES: u64 = 1_000_000_000;

const CXX17_PROGRAM: &str = "#include <optional>\nint main() { return std::optional<int>(0).value(); }\n";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    manifest: ManifestChoice,
    /// Also ask the Hub for each of the manifest's models
    #[arg(long)]
    online: bool,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

#[derive(Serialize, JsonSchema)]
pub struct Report {
    version: u32,
    status: Status,
    prerequisites: Vec<Prerequisite>,
}

#[derive(Serialize, JsonSchema)]
struct Prerequisite {
    name: String,
    /// Whether a release of this manifest needs it.
    needed: bool,
    found: bool,
    /// What was found, or what is wrong.
    detail: String,
    hint: Option<String>,
}

pub fn run(args: Args, terminal: &Terminal) -> Result<Status> {
    let prerequisites = examine(&args.manifest.load(terminal)?, args.online);
    let lacking = prerequisites.iter().any(|it| it.needed && !it.found);
    let report = Report { version: 1, status: if lacking { Status::Fail } else { Status::Pass }, prerequisites };
    terminal.report(args.format, &report, || text(&report))?;
    Ok(report.status)
}

fn examine(manifest: &Manifest, online: bool) -> Vec<Prerequisite> {
    let ships =
        |registry| manifest.audit.ships.iter().any(|ship| ship.package.trim().to_lowercase().starts_with(registry));
    let pins = manifest.sdk().map(|pin| &pin.sdk).into_iter().chain(manifest.litert().map(|pin| &pin.sdk));
    let mut wheels = pins.clone().filter_map(|wheels| wheels.get(&Platform::host()?));
    let needs_git = manifest.builds.iter().any(|it| matches!(it.source, Source::Git(_)) || !it.patches.is_empty());
    let sources = manifest.models.iter().filter_map(|model| model.checkpoint());
    let hub_models = Vec::from_iter(sources.clone().filter_map(ModelSource::hub));
    let (has_graphs, reference) = (sources.clone().any(ModelSource::is_onnx), Library::from_env());
    let needs_pip = ships("pypi:")
        || wheels.any(|wheel| wheel.source == WheelSource::Pip)
        || has_graphs && matches!(reference, Ok(Library::Pinned));
    let reference = reference.map(|library| library.name()).map_err(Into::into);
    let pip = version(&["python3", "-m", "pip"]).or_else(|_| version(&["pip3"])).or_else(|_| version(&["pip"]));
    let has_builds = !manifest.builds.is_empty();
    let needs_compiler = has_builds || pins.count() > 0;

    // Each one's name, whether it is needed, what was found, and what to do without it.
    let mut checks = vec![
        ("platform", true, platform(manifest), "release on Linux (x86-64 or arm64) or on macOS (arm64)"),
        ("C++17 compiler", needs_compiler, compiler(), "install g++ or clang++, or name one in CXX"),
        ("pip", needs_pip, pip, "install Python 3 with pip; it downloads the pinned runtimes"),
        ("npm", ships("npm:"), version(&["npm"]), "install Node.js; npm downloads packages to audit"),
        ("cmake", has_builds, version(&["cmake"]), "install CMake for the [[builds]]"),
        ("git", needs_git, version(&["git"]), "install git; it fetches and patches sources"),
        ("ONNX reference", has_graphs, reference, "unset MODELCUT_ONNXRUNTIME"),
        ("cache", true, cache(), "set MODELCUT_CACHE"),
        ("Hugging Face", !hub_models.is_empty(), hub(), "set HF_HOME"),
    ];
    for model in hub_models.into_iter().filter(|_| online) {
        let reached = Hub::from_env().and_then(|hub| hub.reach(model)).map(|()| "the Hub has it".to_owned());
        checks.push((model.id(), true, reached.map_err(Into::into), "check the network"));
    }
    checks.into_iter().map(|(name, needed, result, hint)| Prerequisite::new(name, needed, result, hint)).collect()
}

impl Prerequisite {
    /// An error's own hint is more exact than `hint`.
    fn new(name: &str, needed: bool, result: Result<String>, hint: &str) -> Self {
        let (detail, hint) = match result.map_err(anyhow::Error::downcast) {
            Ok(detail) => (detail, None),
            Err(Ok(Error { cause, hint, .. })) => (cause, Some(hint)),
            Err(Err(other)) => (format!("{other:#}"), Some(hint.to_owned())),
        };
        Self { name: name.to_owned(), needed, found: hint.is_none(), detail, hint }
    }
}

fn platform(manifest: &Manifest) -> Result<String> {
    let host = Platform::host().with_context(|| format!("ExecuTorch has no SDK for {OS} on {ARCH}"))?;
    let found = executorch(manifest, host)?;
    let Some(pin) = manifest.litert() else { return Ok(found) };
    let hint = format!("set `litert_lm.sdk.{host}.sha256`");
    ensure!(pin.sdk.contains_key(&host), Error::of(format!("the manifest pins no LiteRT-LM for {host}"), hint));
    Ok(format!("{found}, and with {pin}"))
}

fn executorch(manifest: &Manifest, host: Platform) -> Result<String> {
    if manifest.runtime_name() != RuntimeKind::Executorch {
        return Ok(format!("{host}, with no need of ExecuTorch"));
    }
    if manifest.smoke_build(RuntimeKind::Executorch).is_some() {
        return Ok(format!("{host}, with ExecuTorch from source"));
    }
    let hint = format!("set `runtime.sdk.{host}.sha256`");
    ensure!(manifest.runtime.sdk.contains_key(&host), Error::of(format!("the manifest pins no SDK for {host}"), hint));
    Ok(format!("{host}, with ExecuTorch {}", manifest.runtime.version))
}

/// A compiler can answer `--version` and still lack its headers or a linker.
fn compiler() -> Result<String> {
    let named = env::var("CXX").unwrap_or_default();
    let words = if named.trim().is_empty() { vec!["c++"] } else { named.split_whitespace().collect() };
    let (banner, folder) = (version(&words)?, Scratch::within(&env::temp_dir())?);
    let (source, program) = (folder.path().join("probe.cpp"), folder.path().join("probe"));
    fs::write(&source, CXX17_PROGRAM)?;
    first_line(command(&words).arg("-std=c++17").arg(source).arg("-o").arg(&program))?;
    ensure!(program.is_file(), "{} made no program", words.join(" "));
    Ok(banner)
}

fn cache() -> Result<String> {
    writable(Cache::from_env()?.root())
}

fn hub() -> Result<String> {
    let hub = Hub::from_env()?;
    let endpoint = if hub.offline { "offline".to_owned() } else { redact(&hub.endpoint) };
    let token = if hub.token.is_some() { "with a token" } else { "without a token" };
    Ok(format!("{endpoint}, {token}; {}", writable(&hub.cache)?))
}

/// Tries the nearest folder that exists, so that nothing is left behind.
fn writable(folder: &Path) -> Result<String> {
    let nearest = folder.ancestors().find(|path| path.exists()).unwrap_or(Path::new("."));
    tempfile::tempfile_in(nearest).with_context(|| format!("{} cannot be written", folder.display()))?;
    disk::require_space(nearest, LEAST_FREE_BYTES)?;
    Ok(folder.display().to_string())
}

fn version(words: &[&str]) -> Result<String> {
    first_line(command(words).arg("--version"))
}

/// Runs outside the user's folder, from which Python would import code.
fn command(words: &[&str]) -> Command {
    let mut command = Command::new(words.first().unwrap_or(&""));
    command.args(words.iter().skip(1)).current_dir("/").stdin(Stdio::null());
    command
}

fn first_line(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command.output().with_context(|| format!("{program} cannot be run"))?;
    let line = |bytes: &[u8]| String::from_utf8_lossy(bytes).lines().next().unwrap_or_default().to_owned();
    ensure!(output.status.success(), "{program} failed ({}) {}", output.status, line(&output.stderr));
    // pip goes on to say where it is installed.
    Ok(line(&output.stdout).split(" from ").next().unwrap_or_default().to_owned())
}

fn text(report: &Report) -> String {
    let mut table = Table::new(["prerequisite", "state", "detail"]);
    let mut hints = String::new();
    for Prerequisite { name, needed, found, detail, hint } in &report.prerequisites {
        let state = match (found, needed) {
            (true, _) => "ok",
            (false, true) => "MISSING",
            (false, false) => "not needed",
        };
        table.row([name.clone(), state.to_owned(), detail.clone()]);
        hints.extend(hint.iter().filter(|_| *needed).map(|hint| format!("\n  {name}: {hint}")));
    }
    match report.status {
        Status::Pass => format!("{table}\nThis machine has what a release of the manifest needs."),
        _ => format!("{table}\nThis machine is not ready for a release of the manifest:{hints}"),
    }
}
