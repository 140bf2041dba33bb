//! What an artifact shows without being run: that it is whole, bears out its record, and fits a GPU.

use modelcut_formats::pte::overflow::infinite_factor;
use modelcut_formats::pte::read::{Summary, Weight};
use modelcut_manifests::smoke::{Outcome, SmokeResult};

use crate::checks::gpu;
use crate::prelude::*;
use crate::tasks;

/// The checks that need no runtime. They can fail an artifact, but never pass it.
pub fn examine(subject: &Subject) -> SmokeResult {
    check_file(subject).0
}

/// The subject's floors, and the built-in ones where those are unset.
pub fn floors_for(subject: &Subject) -> Floors {
    let task = tasks::of(&subject.export.interface);
    let mut standard = subject.export.floors(subject.precision).only(task.spec().metrics);
    // A model can be so undecided that any weights would stay under the ceiling. It must then beat guessing twice over.
    standard.max_kl = standard.max_kl.map(|usual| task.kl_of_guessing(subject).map_or(usual, |kl| usual.min(kl / 2.0)));
    subject.floors.or(standard)
}

/// Also says whether the file may be run: one that is over its GPU budget could freeze this machine too.
pub fn check_file(subject: &Subject) -> (SmokeResult, bool) {
    let (reference, task) = (subject.cases.reference.clone(), tasks::of(&subject.export.interface));
    let mut result =
        SmokeResult { reference, floors: floors_for(subject), limits: subject.limits, ..Default::default() };
    let contents = match Contents::read(&subject.file, subject.backend) {
        Ok(Contents::Gguf(header)) if subject.export.interface.image().is_some() => {
            gguf::require_projector(&subject.file, &header).map(|()| Contents::Gguf(header))
        }
        contents => contents,
    };
    let mut overflows = Vec::new();
    let with_parts = |mut contents| -> Result<Contents, Error> {
        if let Contents::Program(summary) = &mut contents {
            overflows.extend(overflow(&subject.file, summary));
            for (name, path) in subject.export.interface.parts(subject.backend.format(), &subject.file) {
                let part = Summary::read(&path)?;
                overflows.extend(overflow(&path, &part));
                summary.join(name, part);
            }
        }
        Ok(contents)
    };
    let contents = match contents.and_then(with_parts) {
        Ok(contents) => contents,
        Err(error) => return (halted(result, check::FILE, error), false),
    };
    let verdicts = [
        (check::INTERFACE, task.check_interface(&contents, subject)),
        (check::LABEL, task.check_label(&contents, subject)),
    ];
    result.checks.extend(verdicts.map(|(name, verdict)| Finding::from(verdict).named(name)));
    // It is run whatever this finds, so that the scores show what a defect does.
    if let Contents::Litert(file) = &contents {
        result.checks.push(Finding::from(litert::check_contract(file)).named(CheckName::new("contract")));
    }
    let Contents::Program(summary) = contents else { return (result, true) };
    let (needs, overflow) = (summary.gpu(), overflows.into_iter().next());
    result.checks.extend(overflow.map(|cause| Finding::fail(cause).named(CheckName::new("constants"))));

    if needs.is_some() != subject.backend.needs_gpu() {
        let cause = format!("the file's delegates are not those of a {} variant", subject.backend);
        return (halted(result, CheckName::new("backend"), cause), false);
    }
    let Some(needs) = needs else { return (result, true) };
    let (finding, gpu) = gpu::budget(&needs, subject.gpu);
    let budget = finding.named(check::GPU_BUDGET);
    let fits = budget.outcome == Outcome::Pass;
    result.checks.push(budget);
    result.gpu = Some(gpu);
    result.limits.first_token_seconds = subject.limits.first_token_seconds.or(gpu::FIRST_TOKEN_SECONDS);
    (result, fits)
}

/// Ends a test that cannot reach its first input.
pub fn halted(mut result: SmokeResult, check: CheckName, cause: impl ToString) -> SmokeResult {
    result.checks.push(Finding::fail(cause.to_string()).named(check));
    result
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
