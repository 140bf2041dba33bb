//! Gives each variant whose precision is `auto` the choice that the lock holds, or makes one.

use anyhow::{Context, Result};
use modelcut_exporter::Tuner;
use modelcut_manifests::export::ExportOptions;
use modelcut_manifests::lock::{Lock, Move, Tuned};
use modelcut_manifests::manifest::{Manifest, Model, Variant};
use modelcut_runtime::Executor;

use super::lock;
use crate::pipeline::input::Input;
use crate::pipeline::{Executors, Run, Steps, Work, tuning};
use crate::terminal::Terminal;

/// The variants that are to be tuned and have no choice in `lock`, each with the index of its model.
pub fn open<'a>(manifest: &'a Manifest, lock: &Lock) -> Vec<(usize, &'a Model, &'a Variant)> {
    let all = manifest.models.iter().enumerate();
    let all = all.flat_map(|(index, model)| model.variants.iter().map(move |variant| (index, model, variant)));
    all.filter(|(_, model, variant)| variant.goal.is_some() && !lock.tuned.contains_key(&model.label(variant)))
        .collect()
}

/// With the lock's choice, if the variant is a tuned one.
pub fn options(lock: &Lock, model: &Model, variant: &Variant) -> ExportOptions {
    let tuned = lock.tuned.get(&model.label(variant)).map(|tuned| tuned.tuning.forms.clone());
    ExportOptions { tuned: tuned.unwrap_or_default(), ..variant.options.clone() }
}

/// A release that must keep to its lock cannot choose. Nor can shares, each of which would choose in its own way.
pub fn require_choices(run: &mut Run) -> Result<()> {
    let objection = |(_, model, variant): (_, &Model, _)| {
        format!("the lock holds no tuning of {}; run `modelcut update`, and commit the lock", model.label(variant))
    };
    run.outcome.admit(open(&run.plan.manifest, &run.outcome.lock).into_iter().map(objection).collect())
}

/// Completes the lock, or refuses a goal that is out of reach.
pub fn variants(run: &mut Run, inputs: &[Option<Input>], executors: &Executors) -> Result<()> {
    let (plan, mut objections) = (run.plan, Vec::new());
    for (index, model, variant) in open(&plan.manifest, &run.outcome.lock) {
        let (label, input) = (model.label(variant), inputs[index].as_ref().context("a model was not fetched")?);
        let executor = executors.first_for(variant.options.backend);
        match choose((model, variant, input), &run.outcome.lock, executor, run.steps, run.terminal)? {
            Ok(tuned) => {
                let old = plan.lock.as_ref().and_then(|lock| lock.tuned.get(&label));
                let moved = Move::of_tuning(&label, old, Some(&tuned));
                run.outcome.moved.retain(|other| other.input != moved.input);
                run.outcome.moved.extend(plan.lock.is_some().then_some(moved));
                run.outcome.lock.tuned.insert(label, tuned);
            }
            Err(objection) => objections.push(objection),
        }
    }
    run.outcome.admit(objections)
}

/// The lock's entry for a variant, or why there can be none.
pub fn choose(
    (model, variant, input): (&Model, &Variant, &Input),
    lock: &Lock,
    executor: Option<&dyn Executor>,
    steps: &Steps,
    terminal: &Terminal,
) -> Result<Result<Tuned, String>> {
    let (label, backend) = (model.label(variant), variant.options.backend);
    terminal.note(format!("Tuning {label}"));
    let goal = variant.goal.context("only the precision auto is tuned")?;
    let tuner = Tuner::prepare(input.checkpoint.source_files(), &variant.options, goal)?;
    Work::Tuning.require_memory(&label, tuner.memory()?)?;
    let (store, scratch) = (steps.calibrations(&label, input), steps.scratch()?);
    let timed = (backend, executor.filter(|_| tuning::is_timed(backend)));
    let found = tuning::tune(&tuner, timed, &scratch, Some(&store), &terminal.named(&label))?;
    input.ensure_unchanged()?;
    let request = lock::request(lock, model, variant)?;
    Ok(found.map(|tuning| Tuned { request, tuning }).map_err(|cause| format!("{label}: {cause}")))
}
