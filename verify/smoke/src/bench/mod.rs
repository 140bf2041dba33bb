//! Times a model's variants against each other on this machine, and checks what they give while it does.
//!
//! All of them stay loaded and take turns, so that heat and other programs slow each of them alike.

mod job;
mod machine;
mod racer;
mod workload;

use std::num::NonZeroUsize;
use std::path::Path;

use modelcut_io::Error;
use modelcut_io::progress::{Progress, Unit};
use modelcut_manifests::fleet::Engine;
use modelcut_manifests::fleet::bench::{Outcome, Run};
use modelcut_manifests::fleet::task::Task;
use modelcut_manifests::release::{ModelRecord, SMOKE_CASES, VariantRecord};
use modelcut_manifests::smoke::GpuDevice;
use modelcut_runtime::{Executor, Failure};

pub use self::machine::this_machine;
use self::racer::Racer;
use crate::read_cases;

pub struct Settings {
    /// In tokens. If there are none, the usual ones are taken.
    pub lengths: Vec<usize>,
    pub warmup: usize,
    pub repeats: usize,
    pub threads: Option<NonZeroUsize>,
}

/// One file on one processor.
pub struct Entrant<'a> {
    pub variant: &'a VariantRecord,
    pub engine: Engine,
    pub architecture: Option<String>,
    pub executor: &'a dyn Executor,
    /// What results call that, with its version.
    pub runtime: String,
}

#[derive(Default)]
pub struct Findings {
    pub runs: Vec<Run>,
    pub skipped: Vec<String>,
    pub gpu: Option<GpuDevice>,
}

/// Whatever an artifact does is a finding. An error means that it could not be tried. `root` is the bundle's.
pub fn race(
    (root, model): (&Path, &ModelRecord),
    entrants: &[Entrant],
    settings: &Settings,
    progress: &dyn Progress,
    findings: &mut Findings,
) -> Result<(), Error> {
    let cases = read_cases(&root.join(model.file(SMOKE_CASES)))?;
    let workloads = workload::of(&cases.suite, &settings.lengths, &model.name)?;
    let mut racers = Vec::new();
    for entrant in entrants {
        match Racer::load(entrant, (root, &model.name), &cases, settings.threads) {
            Ok(racer) => {
                findings.gpu = findings.gpu.take().or(racer.gpu.clone());
                racers.push(racer);
            }
            Err(Failure::NoDevice) => {
                findings.skipped.push(format!("{}: this machine has no GPU for it", entrant.name(model)))
            }
            Err(failure @ (Failure::CannotStart(_) | Failure::BadLibrary { .. })) => {
                return Err(Error::new(&entrant.variant.file, failure, "`modelcut doctor` checks what a runner needs"));
            }
            Err(failure) => {
                let outcome = Outcome::Error { error: format!("at load, {failure}") };
                findings.runs.push(entrant.run(model, None, "load".to_owned(), outcome));
            }
        }
    }

    let rounds = settings.warmup + settings.repeats;
    let task = progress.start(&format!("Timing {}", model.name), Some((workloads.len() * rounds) as u64), Unit::Steps);
    for workload in &workloads {
        let mut laps: Vec<_> = racers.into_iter().map(|mut racer| (racer.prove(workload), racer)).collect();
        for round in 0..rounds {
            // Each round begins with another, so that none always follows the same one.
            for place in (0..laps.len()).cycle().skip(round).take(laps.len()) {
                let (result, racer) = &mut laps[place];
                if let Some(error) = result.as_mut().ok().and_then(|lap| racer.time(workload, lap).err()) {
                    *result = Err(error);
                }
            }
            task.advance(1);
        }
        racers = Vec::new();
        for (lap, racer) in laps {
            let goes_on = lap.is_ok();
            let (work, outcome) = match lap {
                Ok(lap) => (racer.work(workload, &lap), Outcome::Ok(racer.sum_up(lap, settings.warmup))),
                Err(error) => (workload.work.clone(), Outcome::Error { error }),
            };
            findings.runs.push(racer.entrant.run(model, workload.length, work, outcome));
            racers.extend(goes_on.then_some(racer));
        }
    }
    Ok(())
}

impl Entrant<'_> {
    pub fn name(&self, model: &ModelRecord) -> String {
        format!("{} {} {}", model.name, self.engine, self.variant.precision)
    }

    fn run(&self, model: &ModelRecord, length: Option<usize>, work: String, outcome: Outcome) -> Run {
        Run {
            model: model.name.clone(),
            task: Task::of(&self.variant.export.interface).map(|task| task.name.to_owned()),
            architecture: self.architecture.clone(),
            backend: self.engine,
            precision: self.variant.precision.to_string(),
            sha256: self.variant.sha256,
            bytes: self.variant.bytes,
            runtime: self.runtime.clone(),
            length: length.map(|length| length as u64),
            work,
            outcome,
        }
    }
}
