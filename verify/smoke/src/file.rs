//! What an artifact shows without being run: that it is whole, bears out its record, and fits a GPU.

use std::path::Path;

use modelcut_formats::pte::overflow::infinite_factor;
use modelcut_formats::pte::read::{Summary, Weight};
use modelcut_manifests::Backend;
use modelcut_manifests::smoke::{Floors, Outcome, SmokeResult, Suite};

use super::prebuilt::{self, Contents};
use super::steps::Finding;
use super::{Subject, gguf, gpu, halted, interface, label, suites};

/// The checks that need no runtime. They can fail an artifact, but never pass it.
pub fn examine(subject: &Subject) -> SmokeResult {
    check_file(subject).0
}

/// Also says whether the file may be run: one that is over its GPU budget could freeze this machine too.
pub(super) fn check_file(subject: &Subject) -> (SmokeResult, bool) {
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
    let prebuilt = if let Suite::Prebuilt(cases) = &subject.cases.suite { Some(cases) } else { None };
    if subject.backend == Backend::Gguf {
        let judge = |header| match prebuilt {
            Some(cases) => prebuilt::examine(&Contents::Gguf(header), subject, cases),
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
    result.checks.extend(match prebuilt {
        Some(cases) => prebuilt::examine(&Contents::Program(summary), subject, cases),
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
