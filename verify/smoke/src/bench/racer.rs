//! One entrant while it is loaded: its proof, its timed runs, and what they come to.

use std::num::{NonZeroU32, NonZeroUsize};
use std::path::Path;
use std::time::Duration;

use modelcut_manifests::Backend;
use modelcut_manifests::fleet::bench::{Timed, median_and_spread};
use modelcut_manifests::smoke::{Cases, Exchange, Floors, GpuDevice, Limits, Outcome};
use modelcut_runtime::llama::{Device, Usage};
use modelcut_runtime::{Failure, Session};

use super::Entrant;
use super::job::Driver;
use super::workload::Workload;
use crate::Subject;

pub struct Racer<'a> {
    pub entrant: &'a Entrant<'a>,
    pub gpu: Option<GpuDevice>,
    driver: Driver<'a>,
    /// Those of its release.
    floors: Floors,
}

/// One racer's runs at one length.
#[derive(Default)]
pub struct Lap {
    check: String,
    first: Option<Vec<Vec<f32>>>,
    times: Vec<Duration>,
}

impl<'a> Racer<'a> {
    pub fn load(
        entrant: &'a Entrant,
        (root, model): (&Path, &str),
        cases: &'a Cases,
        threads: Option<NonZeroUsize>,
    ) -> Result<Self, Failure> {
        let (variant, smoke) = (entrant.variant, entrant.variant.smoke.as_ref());
        let recorded = smoke.map(|smoke| smoke.limits).unwrap_or_default();
        let subject = Subject {
            file: &root.join(&variant.file),
            tokenizer: &root.join(model),
            backend: variant.backend,
            precision: variant.precision,
            export: &variant.export,
            cases,
            floors: smoke.map_or_else(|| Floors::standard(variant.precision, &variant.export), |smoke| smoke.floors),
            // A racer waits for the others, so only each call has a deadline.
            limits: Limits { deadline_seconds: Some(NonZeroU32::MAX), threads, ..recorded },
            gpu: Default::default(),
        };
        let mut session = match entrant.executor.llama().filter(|_| variant.backend == Backend::Gguf) {
            Some(llama) => {
                let device = if entrant.engine.is_gpu { Device::Vulkan } else { Device::Cpu };
                llama.load(subject.file, &Usage::of(&variant.export.interface), device, &subject.limits)?
            }
            None => entrant.executor.open(subject.file, variant.backend, &variant.export.interface, &subject.limits)?,
        };
        let gpu = if entrant.engine.is_gpu { session.gpu()? } else { None };
        Ok(Self { entrant, gpu, driver: Driver::new(session, &subject, cases)?, floors: subject.floors })
    }

    /// Begins a lap, if it meets its floors on the stored case that is nearest to the workload.
    pub fn prove(&mut self, workload: &Workload) -> Result<Lap, String> {
        let check = match (&mut self.driver, &workload.proof) {
            (Driver::Prebuilt(test, _), _) => match test.outputs().map_err(|halt| halt.0)?.named("outputs") {
                check if check.outcome == Outcome::Pass => check.detail,
                check => return Err(format!("its output is wrong: {}", check.detail)),
            },
            (driver, Some(proof)) => {
                proof.judge(&driver.run(&proof.job).map_err(|failure| failure.to_string())?.values, self.floors)?
            }
            (_, None) => return Err("no stored case can check its output".to_owned()),
        };
        Ok(Lap { check, ..Lap::default() })
    }

    pub fn time(&mut self, workload: &Workload, lap: &mut Lap) -> Result<(), String> {
        let output = self.driver.run(&workload.timed).map_err(|failure| failure.to_string())?;
        lap.times.push(output.elapsed);
        let may_vary = matches!(self.driver, Driver::Prebuilt(_, cases) if cases.stateful);
        if !output.values.iter().flatten().all(|value| value.is_finite()) {
            return Err(format!("run {} gives a NaN or an infinity", lap.times.len()));
        }
        match *lap.first.get_or_insert_with(|| output.values.clone()) == output.values || may_vary {
            true => Ok(()),
            false => Err(format!("run {} on one input gives another output than the first", lap.times.len())),
        }
    }

    /// A prebuilt decoder chooses its own tokens, and so how much it does.
    pub fn work(&self, workload: &Workload, lap: &Lap) -> String {
        let Driver::Prebuilt(_, cases) = self.driver else { return workload.work.clone() };
        let answers = cases.cases.iter().zip(lap.first.iter().flatten());
        let replies = answers.filter(|(case, _)| matches!(case.exchange, Exchange::Reply { .. }));
        match replies.map(|(_, tokens)| tokens.len()).sum::<usize>() {
            0 => workload.work.clone(),
            tokens => format!("{}, and decode {tokens} tokens", workload.work),
        }
    }

    pub fn sum_up(&self, lap: Lap, warmup: usize) -> Timed {
        let milliseconds = |time: &Duration| time.as_nanos() as f64 / 1e6;
        let samples_ms = Vec::from_iter(lap.times.iter().skip(warmup).map(milliseconds));
        let (median_ms, iqr_ms) = median_and_spread(samples_ms.iter().copied()).unwrap_or_default();
        let session = self.driver.session();
        Timed {
            median_ms,
            iqr_ms,
            samples_ms,
            load_ms: session.map_or(0.0, |session| milliseconds(&session.load_time)),
            peak_mb: (session.map_or(0, Session::peak_memory) + self.gpu_bytes()) as f64 / 1e6,
            threads: session.map_or(0, |session| session.threads),
            check: lap.check,
        }
    }

    /// What a real GPU holds is not resident in the runner, and so is estimated from the file.
    fn gpu_bytes(&self) -> u64 {
        let Entrant { variant, engine, .. } = self.entrant;
        let estimate =
            variant.smoke.as_ref().and_then(|smoke| smoke.gpu.as_ref()).map_or(variant.bytes, |gpu| gpu.memory_bytes);
        if engine.is_gpu && self.gpu.as_ref().is_none_or(|device| !device.software) { estimate } else { 0 }
    }
}
