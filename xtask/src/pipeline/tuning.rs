//! Tunes one variant, with its kernels timed on a runtime that is at hand.

use std::num::NonZeroUsize;
use std::time::Duration;

use anyhow::{Context, Result};
use modelcut_exporter::{KernelTimes, OutOfReach, Probes, Store, Tuner};
use modelcut_io::disk::Scratch;
use modelcut_io::progress::Progress;
use modelcut_manifests::Target;
use modelcut_manifests::smoke::Limits;
use modelcut_manifests::tuning::Tuning;
use modelcut_runtime::{Executor, Failure, Tensor};

/// The files take turns, and the least of each one's times counts, so that a busy moment decides nothing.
const ROUNDS: usize = 7;

/// Whether this machine's times say anything of a phone's. Those of its GPU, or of a software driver, do not.
pub fn is_timed(backend: Target) -> bool {
    backend.is_in_sdk()
}

/// With an `executor`, the kernels of `backend` are timed on it. Trials are written in `scratch`.
pub fn tune(
    tuner: &Tuner,
    (backend, executor): (Target, Option<&dyn Executor>),
    scratch: &Scratch,
    store: Option<&dyn Store>,
    progress: &dyn Progress,
) -> Result<Result<Tuning, OutOfReach>> {
    let time = |executor| {
        let times = time_kernels(tuner, &tuner.probes(scratch.path())?, backend, executor);
        times.context("the kernels cannot be timed")
    };
    Ok(tuner.run(executor.map(time).transpose()?.as_ref(), scratch.path(), store, progress)?)
}

fn time_kernels(
    tuner: &Tuner,
    probes: &Probes,
    backend: Target,
    executor: &dyn Executor,
) -> Result<KernelTimes, Failure> {
    let limits = Limits { threads: Some(NonZeroUsize::MIN), ..Limits::default() };
    let sessions = probes.files.values().map(|file| executor.open(file, backend, tuner.interface(), &limits));
    let mut sessions = sessions.collect::<Result<Vec<_>, _>>()?;
    let mut least = vec![[Duration::MAX; 2]; sessions.len()];
    for (place, shape) in Probes::SHAPES.into_iter().enumerate() {
        let data = (0..shape.iter().product::<usize>()).map(|at| (at as f32).sin()).collect();
        let input = [Tensor::F32 { shape: shape.into(), data }];
        for _ in 0..ROUNDS {
            for (session, least) in sessions.iter_mut().zip(&mut least) {
                least[place] = least[place].min(session.call("forward", &input)?.elapsed);
            }
        }
    }
    Ok(probes.times(least))
}
