//! Runs an artifact on the real runtime, and judges it against what the reference computed.
//!
//! [`prepare`] needs the checkpoint and is done once for a model. [`run`] needs only what a bundle holds.

pub mod bench;
mod chat;
mod embedding;
mod file;
mod generation;
mod gguf;
mod gpu;
mod images;
mod interface;
mod label;
pub(crate) mod media;
mod own;
pub(crate) mod prebuilt;
pub(crate) mod prediction;
pub(crate) mod reading;
mod shipped;
mod speech;
mod steps;
mod suites;
mod texts;
mod vectors;
mod vision;
mod words;

use std::path::Path;

use modelcut_io::Error;
use modelcut_io::progress::Progress;
use modelcut_manifests::export::ExportRecord;
use modelcut_manifests::gpu::GpuBudget;
use modelcut_manifests::smoke::{CASES_VERSION, Cases, Floors, Limits, SmokeResult};
use modelcut_manifests::{Backend, Precision};
use modelcut_runtime::{Executor, Failure, Session};
use modelcut_text::read_json;
use serde::Deserialize;

pub use self::file::examine;
pub use self::own::own_case;
pub use self::prebuilt::describe as describe_prebuilt;
pub use self::shipped::host;
use self::steps::{Finding, Halt, Recorder};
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
    if !file.exists() {
        let hint = "a brought model's cases are not published; use the bundle that `release` wrote";
        return Err(Error::new(file.display(), "the bundle has no such cases", hint));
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
pub fn run(subject: &Subject, executor: &dyn Executor, progress: &dyn Progress) -> Result<SmokeResult, Error> {
    let (mut result, is_safe_to_run) = file::check_file(subject);
    if !is_safe_to_run {
        return Ok(result);
    }
    let session = match load(subject, executor, &mut result) {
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
    let recorder = Recorder::new(&mut result, &label, progress);
    if let Err((check, Halt(cause))) = suites::perform(subject, executor, session, repeats, recorder) {
        return Ok(halted(result, check, cause));
    }
    if let (Backend::Gguf, Some(llama)) = (subject.backend, executor.llama()) {
        gguf::compare(subject, llama, &mut result, progress);
    }
    Ok(result)
}

/// Loads the artifact, and notes the GPU that its backend chose.
fn load(subject: &Subject, executor: &dyn Executor, result: &mut SmokeResult) -> Result<Session, Failure> {
    let mut session = executor.open(subject.file, subject.backend, &subject.export.interface, &result.limits)?;
    if let Some(gpu) = &mut result.gpu {
        gpu.device = session.gpu()?;
        if gpu.device.as_ref().is_some_and(|device| device.software) {
            session.allow_for_software_driver(&result.limits);
        }
        result.checks.push(gpu::device(gpu.device.as_ref()).named("gpu"));
    }
    Ok(session)
}

/// Ends a test that cannot reach its first input.
fn halted(mut result: SmokeResult, check: &str, cause: impl ToString) -> SmokeResult {
    result.checks.push(Finding::fail(cause.to_string()).named(check));
    result
}
