//! One variant while it is loaded: its proof at each length, its timed runs, and what they come to.

use std::num::{NonZeroU32, NonZeroUsize};

use modelcut_manifests::Accelerator;
use modelcut_manifests::export::OutputKind;
use modelcut_manifests::fleet::Engine;
use modelcut_manifests::fleet::bench::{Outcome, Run, Timed, median_and_spread};
use modelcut_manifests::release::{ModelRecord, VariantRecord};
use modelcut_manifests::smoke::{GpuDevice, Limits};
use modelcut_runtime::{Device, Executor, Usage};

use crate::examine::floors_for;
use crate::prelude::*;

/// One file on one processor.
pub struct Candidate<'a> {
    pub variant: &'a VariantRecord,
    pub engine: Engine,
    pub architecture: Option<String>,
    pub executor: &'a dyn Executor,
    /// What results call that, with its version.
    pub runtime: String,
}

impl Candidate<'_> {
    pub(super) fn run(
        &self,
        model: &ModelRecord,
        length: Option<usize>,
        work: String,
        timed: Result<Timed, String>,
    ) -> Run {
        let interface = &self.variant.export.interface;
        Run {
            model: model.name.clone(),
            task: (interface.contract().output != OutputKind::Unknown).then(|| interface.task()),
            architecture: self.architecture.clone(),
            backend: self.engine,
            precision: self.variant.precision.to_string(),
            sha256: self.variant.sha256,
            bytes: self.variant.bytes,
            runtime: self.runtime.clone(),
            length: length.map(|length| length as u64),
            work,
            outcome: timed.map_or_else(|error| Outcome::Error { error }, Outcome::Ok),
        }
    }
}

pub struct Timer<'a> {
    candidate: &'a Candidate<'a>,
    session: Session,
    /// Those of its release.
    floors: Floors,
    pub gpu: Option<GpuDevice>,
    pub workloads: Vec<Workload>,
    /// At the present length: what its proof found or what has gone wrong since, its first outputs, and its times.
    pub verdict: Verdict,
    first: Vec<Vec<f32>>,
    times: Vec<Duration>,
}

impl<'a> Timer<'a> {
    pub fn load(
        candidate: &'a Candidate,
        subject: &Subject,
        workloads: Vec<Workload>,
        threads: Option<NonZeroUsize>,
    ) -> Result<Self, Failure> {
        let (Candidate { executor, engine, .. }, interface) = (candidate, &subject.export.interface);
        // It waits for the others, so only each call has a deadline.
        let limits = Limits { deadline_seconds: Some(NonZeroU32::MAX), threads, ..subject.limits };
        let mut session = match subject.backend.accelerator() {
            Accelerator::Any => {
                let device = if engine.is_gpu { Device::Vulkan } else { Device::Cpu };
                executor.open_as(&subject.file, subject.backend, &Usage { device, ..Usage::of(interface) }, &limits)?
            }
            _ => executor.load_variant(&subject.file, subject.backend, interface, &limits)?,
        };
        let (gpu, floors) = (if engine.is_gpu { session.gpu()? } else { None }, floors_for(subject));
        Ok(Self {
            candidate,
            session,
            floors,
            gpu,
            workloads,
            verdict: Ok(String::new()),
            first: Vec::new(),
            times: Vec::new(),
        })
    }

    /// It is timed only if it meets its floors on the stored case that is nearest to the workload.
    pub fn begin(&mut self, workload: usize) {
        let verdict = (self.workloads[workload].proof)(&mut self.session, self.floors).map_err(|Halt(cause)| cause);
        self.verdict = verdict.and_then(|verdict| verdict.map_err(|found| format!("its output is wrong: {found}")));
        self.times.clear();
    }

    pub fn time(&mut self, workload: usize) {
        if self.verdict.is_ok()
            && let Err(Halt(fault)) = self.time_once(workload)
        {
            self.verdict = Err(fault);
        }
    }

    fn time_once(&mut self, workload: usize) -> Result<(), Halt> {
        let (Workload { timed, is_stateful, .. }, run) = (&self.workloads[workload], self.times.len() + 1);
        let Output { values, elapsed } = timed(&mut self.session)?;
        self.times.push(elapsed);
        if !values.iter().flatten().all(|value| value.is_finite()) {
            return Err(Halt(format!("run {run} gives a NaN or an infinity")));
        } else if run == 1 {
            self.first = values;
        } else if self.first != values && !is_stateful {
            return Err(Halt(format!("run {run} on one input gives another output than the first")));
        }
        Ok(())
    }

    pub fn sum_up(&self, model: &ModelRecord, workload: usize, warmup: usize) -> Run {
        let Workload { length, work, replies, .. } = &self.workloads[workload];
        let work = match replies.iter().filter_map(|&reply| self.first.get(reply)).map(Vec::len).sum() {
            tokens @ 1usize.. if self.verdict.is_ok() => format!("{work}, and decode {tokens} tokens"),
            _ => work.clone(),
        };
        let milliseconds = |time: &Duration| time.as_nanos() as f64 / 1e6;
        let samples_ms = Vec::from_iter(self.times.iter().skip(warmup).map(milliseconds));
        let (median_ms, iqr_ms) = median_and_spread(samples_ms.iter().copied()).unwrap_or_default();
        let (load_ms, threads) = (milliseconds(&self.session.load_time), self.session.threads);
        let peak_mb = (self.session.peak_memory() + self.gpu_bytes()) as f64 / 1e6;
        let timed = |check| Timed { median_ms, iqr_ms, samples_ms, load_ms, peak_mb, threads, check };
        self.candidate.run(model, *length, work, self.verdict.clone().map(timed))
    }

    /// What a real GPU holds is not resident in the runner, and so is estimated from the file.
    fn gpu_bytes(&self) -> u64 {
        let Candidate { variant, engine, .. } = self.candidate;
        let estimate =
            variant.smoke.as_ref().and_then(|smoke| smoke.gpu.as_ref()).map_or(variant.bytes, |gpu| gpu.memory_bytes);
        if engine.is_gpu && self.gpu.as_ref().is_none_or(|device| !device.software) { estimate } else { 0 }
    }
}
