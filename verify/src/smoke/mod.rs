//! Runs an artifact on the real runtime, and judges it against what the reference computed.
//!
//! [`prepare`] needs the checkpoint and is done once for a model. [`run`] needs only what a bundle holds.

pub(crate) mod brought;
mod embedding;
mod generation;
mod gguf;
mod gpu;
mod images;
mod interface;
mod label;
pub(crate) mod media;
mod own;
pub(crate) mod prediction;
pub(crate) mod reading;
mod speech;
mod steps;
mod suites;
mod texts;
mod vectors;
mod vision;
mod words;

use std::path::Path;

use modelcut_artifacts::Error;
use modelcut_artifacts::progress::Progress;
use modelcut_artifacts::pte::overflow::infinite_factor;
use modelcut_artifacts::pte::read::{Summary, Weight};
use modelcut_artifacts::text::read_json;
use modelcut_manifests::export::ExportRecord;
use modelcut_manifests::gpu::GpuBudget;
use modelcut_manifests::smoke::{CASES_VERSION, Cases, Floors, Limits, Outcome, SmokeResult, Suite};
use modelcut_manifests::{Backend, Precision};
use modelcut_runtime::{Failure, Runtime, Session};
use serde::Deserialize;

use self::brought::Contents;
pub use self::brought::describe as describe_brought;
pub(crate) use self::gguf::whole_header;
pub use self::own::own_case;
use self::steps::{Finding, Halt, Performance};
pub use self::suites::prepare;

/// An artifact, what is claimed about it, and what is asked of it.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub file: &'a Path,
    /// The folder with the tokenizer files and settings that ship beside it.
    pub tokenizer: &'a Path,
    pub backend: Backend,
    pub precision: Precision,
    pub export: &'a ExportRecord,
    pub cases: &'a Cases,
    /// Those that are unset take their built-in values.
    pub floors: Floors,
    pub limits: Limits,
    pub gpu: GpuBudget,
}

pub fn read_cases(file: &Path) -> Result<Cases, Error> {
    #[derive(Deserialize)]
    struct Header {
        version: u32,
    }
    match read_json::<Header>(file)?.version {
        CASES_VERSION => read_json(file),
        version => Err(Error::new(
            file.display(),
            format!("the cases are of version {version}, and this modelcut reads version {CASES_VERSION}"),
            "use the modelcut that made the bundle, which release.json names",
        )),
    }
}

/// Whatever the artifact does, be it a crash or a hang, is a result. An error means that it could not be tried.
pub fn run(subject: &Subject, runtime: &Runtime, progress: &dyn Progress) -> Result<SmokeResult, Error> {
    let (mut result, is_safe_to_run) = check_file(subject);
    if !is_safe_to_run {
        return Ok(result);
    }
    let session = match load(subject, runtime, &mut result) {
        Ok(session) => session,
        Err(failure @ Failure::CannotStart(_)) => {
            let hint = "delete the runner's folder from the cache, and it will be built again";
            return Err(Error::new(subject.file.display(), failure, hint));
        }
        Err(failure @ Failure::BadLibrary { .. }) => {
            let hint = "install the libraries that it needs, and build it against the pinned SDK";
            return Err(Error::new(subject.file.file_name().unwrap_or_default().display(), failure, hint));
        }
        Err(failure) => return Ok(halted(result, "load", failure)),
    };
    let label = format!("Running {}", subject.file.file_name().unwrap_or_default().display());
    let repeats = result.limits.repeats.map_or_else(|| gpu::repeats(result.gpu.as_ref()), usize::from);
    let performance = Performance::new(&mut result, &label, progress);
    if let Err((check, Halt(cause))) = suites::perform(subject, session, repeats, performance) {
        return Ok(halted(result, check, cause));
    }
    if let (Backend::Gguf, Some(llama)) = (subject.backend, &runtime.llama) {
        gguf::compare(subject, llama, &mut result, progress);
    }
    Ok(result)
}

/// The checks that need no runtime. They can fail an artifact, but never pass it.
pub fn examine(subject: &Subject) -> SmokeResult {
    check_file(subject).0
}

/// Also says whether the file may be run: one that is over its GPU budget could freeze this machine too.
fn check_file(subject: &Subject) -> (SmokeResult, bool) {
    let mut floors = Floors::standard(subject.precision, subject.export);
    floors.max_kl = floors.max_kl.map(|ceiling| suites::fitting_ceiling(&subject.cases.suite, ceiling));
    let mut result = SmokeResult {
        reference: subject.cases.reference.clone(),
        floors: subject.floors.or(floors),
        limits: subject.limits,
        checks: Vec::new(),
        quality: None,
        cost: None,
        gpu: None,
        reused: false,
    };
    let brought = if let Suite::Brought(cases) = &subject.cases.suite { Some(cases) } else { None };
    if subject.backend == Backend::Gguf {
        let judge = |header| match brought {
            Some(cases) => brought::examine(&Contents::Gguf(header), subject, cases),
            None => gguf::file_checks(&header, subject),
        };
        return match gguf::header(subject).map(judge) {
            Ok(checks) => (SmokeResult { checks: checks.into(), ..result }, true),
            Err(cause) => (halted(result, "file", cause), false),
        };
    }
    let summary = match Summary::read(subject.file) {
        Ok(summary) => summary,
        Err(error) => return (halted(result, "file", error), false),
    };
    let (needs, overflow) = (summary.gpu(), overflow(subject.file, &summary));
    result.checks.extend(match brought {
        Some(cases) => brought::examine(&Contents::Program(summary), subject, cases),
        None => [
            interface::check(&summary, &subject.export.interface).named("interface"),
            label::check(&summary.weights, subject.precision, subject.export).named("label"),
        ],
    });
    result.checks.extend(overflow.map(|cause| Finding::fail(cause).named("constants")));

    if needs.is_some() != (subject.backend == Backend::Vulkan) {
        let cause = format!("the file's delegates are not those of a {} variant", subject.backend);
        return (halted(result, "backend", cause), false);
    }
    let Some(needs) = needs else { return (result, true) };
    let (finding, gpu) = gpu::budget(&needs, subject.gpu);
    let budget = finding.named("gpu-budget");
    let fits = budget.outcome == Outcome::Pass;
    result.checks.push(budget);
    result.gpu = Some(gpu);
    result.limits.first_token_seconds = subject.limits.first_token_seconds.or(gpu::FIRST_TOKEN_SECONDS);
    (result, fits)
}

/// Such a constant may meet its zero only on an input that no case has, and an untested variant meets none.
fn overflow(file: &Path, summary: &Summary) -> Option<String> {
    let cause = |weight: &Weight| {
        format!(
            "the file multiplies by a constant fp16{:?} that is not finite, and 0 times that is NaN; \
             clamp it to 65504 either way before narrowing it",
            weight.dims
        )
    };
    infinite_factor(file, summary).map_or_else(|error| Some(error.to_string()), |weight| weight.map(cause))
}

/// Loads the artifact, and notes the GPU that its backend chose.
fn load(subject: &Subject, runtime: &Runtime, result: &mut SmokeResult) -> Result<Session, Failure> {
    let mut session = runtime.open(subject.file, subject.backend, &subject.export.interface, &result.limits)?;
    if let Some(gpu) = &mut result.gpu {
        gpu.device = session.gpu()?;
        result.checks.push(gpu::device(gpu.device.as_ref()).named("gpu"));
    }
    Ok(session)
}

/// Ends a test that cannot reach its first input.
fn halted(mut result: SmokeResult, check: &str, cause: impl ToString) -> SmokeResult {
    result.checks.push(Finding::fail(cause.to_string()).named(check));
    result
}
