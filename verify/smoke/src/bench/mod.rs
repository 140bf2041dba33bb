//! Times a model's variants against each other on this machine, and checks what they give while it does.
//!
//! All of them stay loaded and take turns, so that heat and other programs slow each of them alike.

mod machine;
mod timer;

use std::num::NonZeroUsize;

use modelcut_manifests::fleet::Engine;
use modelcut_manifests::fleet::bench::Run;
use modelcut_manifests::release::{ModelRecord, SMOKE_CASES, VariantRecord};
use modelcut_manifests::smoke::GpuDevice;

pub use self::machine::this_machine;
pub use self::timer::Candidate;
use self::timer::Timer;
use crate::prelude::*;
use crate::tasks;

pub struct Settings {
    /// In tokens. If there are none, the usual ones are taken.
    pub lengths: Vec<usize>,
    pub warmup: usize,
    pub repeats: usize,
    pub threads: Option<NonZeroUsize>,
}

#[derive(Default)]
pub struct Findings {
    pub runs: Vec<Run>,
    pub skipped: Vec<String>,
    pub gpu: Option<GpuDevice>,
}

/// Whatever an artifact does is a finding. An error means that it could not be tried. `root` is the bundle's.
pub fn time_variants(
    (root, model): (&Path, &ModelRecord),
    candidates: &[Candidate],
    settings: &Settings,
    progress: &dyn Progress,
    findings: &mut Findings,
) -> Result<(), Error> {
    let (cases, mut timers) = (read_cases(&root.join(model.file(SMOKE_CASES)))?, Vec::new());
    for candidate in candidates {
        let subject = Subject::released(root, model, candidate.variant, &cases);
        let workloads = tasks::of(&subject.export.interface).workloads(&subject, &settings.lengths);
        let nothing = || Error::new(&model.name, "its stored cases hold nothing to time", "cut the release again");
        match Timer::load(candidate, &subject, workloads.ok_or_else(nothing)?, settings.threads) {
            Ok(timer) => {
                findings.gpu = findings.gpu.take().or(timer.gpu.clone());
                timers.push(timer);
            }
            Err(Failure::NoDevice) => findings.skipped.push(format!(
                "{}: this machine has no GPU for it",
                name_of(model, candidate.variant, candidate.engine)
            )),
            Err(failure @ (Failure::CannotStart(_) | Failure::BadLibrary { .. })) => {
                return Err(Error::new(
                    &candidate.variant.file,
                    failure,
                    "`modelcut doctor` checks what a runner needs",
                ));
            }
            Err(failure) => {
                findings.runs.push(candidate.run(model, None, "load".to_owned(), Err(format!("at load, {failure}"))))
            }
        }
    }

    let (lengths, rounds) =
        (timers.first().map_or(0, |timer| timer.workloads.len()), settings.warmup + settings.repeats);
    let bar = progress.start(&format!("Timing {}", model.name), Some((lengths * rounds) as u64), Unit::Steps);
    for length in 0..lengths {
        timers.iter_mut().for_each(|timer| timer.begin(length));
        for round in 0..rounds {
            // Each round begins with another, so that none always follows the same one.
            for place in (0..timers.len()).cycle().skip(round).take(timers.len()) {
                timers[place].time(length);
            }
            bar.advance(1);
        }
        findings.runs.extend(timers.iter().map(|timer| timer.sum_up(model, length, settings.warmup)));
        timers.retain(|timer| timer.verdict.is_ok());
    }
    Ok(())
}

pub fn name_of(model: &ModelRecord, variant: &VariantRecord, engine: Engine) -> String {
    format!("{} {engine} {}", model.name, variant.precision)
}
