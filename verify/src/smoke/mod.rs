//! Runs an artifact on the real runtime, and judges it against what the reference computed.
//!
//! [`prepare`] needs the checkpoint and is done once for a model. [`run`] needs only what a bundle holds.

mod embedding;
mod generation;
mod interface;
mod label;
mod steps;
mod texts;

use std::path::Path;

use modelcut_artifacts::Error;
use modelcut_artifacts::progress::Progress;
use modelcut_artifacts::pte::read::Summary;
use modelcut_manifests::Precision;
use modelcut_manifests::export::{ExportRecord, Interface};
use modelcut_manifests::smoke::{CASES_VERSION, Cases, Floors, Limits, SmokeResult, Suite};
use modelcut_runtime::text::{Tokenizer, read_json};
use modelcut_runtime::{Decoder, Embedder, Failure, Runtime};
use serde::Deserialize;

use self::steps::{Finding, perform};
use crate::reference;

/// An artifact, what is claimed about it, and what is asked of it.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub file: &'a Path,
    /// The folder with the tokenizer files that ship beside it.
    pub tokenizer: &'a Path,
    pub precision: Precision,
    pub export: &'a ExportRecord,
    pub cases: &'a Cases,
    /// Those that are unset take their built-in values.
    pub floors: Floors,
    pub limits: Limits,
}

/// Chooses the inputs for a model, and has the reference compute what each should give.
pub fn prepare(checkpoint: &Path, interface: &Interface, progress: &dyn Progress) -> Result<Cases, Error> {
    let suite = match *interface {
        Interface::TextEmbedding { max_tokens, .. } => {
            Suite::TextEmbedding(embedding::prepare(checkpoint, max_tokens, progress)?)
        }
        Interface::TextGeneration { context, prefill_chunk, .. } => {
            Suite::TextGeneration(Box::new(generation::prepare(checkpoint, context, prefill_chunk, progress)?))
        }
    };
    Ok(Cases { version: CASES_VERSION, reference: reference::NAME.to_owned(), suite })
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
    let mut floors = Floors::standard(subject.precision, subject.export);
    if let Suite::TextGeneration(cases) = &subject.cases.suite {
        floors.max_kl = floors.max_kl.map(|ceiling| generation::fitting_ceiling(cases, ceiling));
    }
    let floors = subject.floors.or(floors);
    let reference = subject.cases.reference.clone();
    let mut result =
        SmokeResult { reference, floors, limits: subject.limits, checks: vec![], quality: None, cost: None };

    let summary = match Summary::read(subject.file) {
        Ok(summary) => summary,
        Err(error) => return Ok(halted(result, "file", error)),
    };
    result.checks.push(interface::check(&summary, &subject.export.interface).named("interface"));
    result.checks.push(label::check(&summary.weights, subject.precision, subject.export).named("label"));

    let mut tokenizer = match Tokenizer::open(subject.tokenizer) {
        Ok(tokenizer) => tokenizer,
        Err(error) => return Ok(halted(result, "tokenizer", error)),
    };
    let name = subject.file.file_name().unwrap_or_default().display();
    let label = format!("Running {name}");
    let session = match runtime.load(subject.file, &subject.limits) {
        Ok(session) => session,
        Err(failure @ Failure::CannotStart(_)) => {
            let hint = "delete the runner's folder from the cache, and it will be built again";
            return Err(Error::new(subject.file.display(), failure, hint));
        }
        Err(failure) => return Ok(halted(result, "load", failure)),
    };
    match &subject.cases.suite {
        Suite::TextEmbedding(cases) => {
            tokenizer.truncate_to(Some(cases.max_tokens))?;
            let test = embedding::Test::new(Embedder::new(session), &tokenizer, cases, floors);
            perform(test, &mut result, &label, progress);
        }
        Suite::TextGeneration(cases) => match Decoder::new(session) {
            Ok(decoder) => {
                perform(generation::Test::new(decoder, &tokenizer, cases, floors), &mut result, &label, progress)
            }
            Err(failure) => return Ok(halted(result, "load", failure)),
        },
    }
    Ok(result)
}

/// Ends a test that cannot reach its first input.
fn halted(mut result: SmokeResult, check: &str, cause: impl ToString) -> SmokeResult {
    result.checks.push(Finding::fail(cause.to_string()).named(check));
    result
}
