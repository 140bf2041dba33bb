//! Fills the draft with each model's artifacts, the files beside them, and the smoke test's cases.

use anyhow::{Context, Result};
use modelcut_audit::Package;
use modelcut_exporter::{Export, STREAMING_BYTES};
use modelcut_manifests::export::{ExportOptions, ExportRecord, Interface, part_path};
use modelcut_manifests::lock::Lock;
use modelcut_manifests::manifest::{Model, Variant, is_calibrated};
use modelcut_manifests::release::{self, ModelRecord, VariantRecord};
use modelcut_manifests::smoke::Cases;
use modelcut_smoke::{Onnx, read_cases, reference_memory, tasks};
use modelcut_text::bundled::Reader;

use super::tune;
use crate::pipeline::input::Input;
use crate::pipeline::memory::Work;
use crate::pipeline::steps::{Output, Steps};
use crate::pipeline::{Plan, Run, parallel, preflight};

/// A step that needs no other's result.
enum Job<'a> {
    Export(&'a Model, &'a Input, Box<ExportOptions>),
    Reference(&'a Model, &'a Input),
}

/// Only an export has a record.
type Made = Output<Option<ExportRecord>>;

/// Refuses a calibration or a reference that the machine cannot hold, even with nothing beside it.
pub fn require_memory(run: &Run, inputs: &[Option<Input>]) -> Result<()> {
    jobs(run.plan, &run.outcome.lock, inputs).iter().try_for_each(|job| {
        let (work, subject) = match job {
            Job::Export(model, _, it) => (Work::Calibration, format!("{} {} {}", model.name, it.backend, it.precision)),
            Job::Reference(model, _) => (Work::Reference, model.name.clone()),
        };
        job.memory(run.steps)?.map_or(Ok(()), |need| work.require_memory(&subject, need))
    })
}

/// The models that are made from a checkpoint, each with this run's variants.
fn models<'a>(plan: &'a Plan, inputs: &'a [Option<Input>]) -> Vec<(&'a Model, &'a Input, Vec<&'a Variant>)> {
    let with_input = |(index, model, variants): (usize, _, _)| Some((model, inputs.get(index)?.as_ref()?, variants));
    plan.models().filter_map(with_input).collect()
}

/// A variant that is yet to be tuned counts as its smallest form.
fn jobs<'a>(plan: &'a Plan, lock: &Lock, inputs: &'a [Option<Input>]) -> Vec<Job<'a>> {
    let mut jobs = Vec::new();
    for (model, input, variants) in models(plan, inputs) {
        jobs.extend(
            variants.iter().map(|variant| Job::Export(model, input, Box::new(tune::options(lock, model, variant)))),
        );
        jobs.extend((!plan.options.payload_only).then_some(Job::Reference(model, input)));
    }
    jobs
}

/// Does the costly steps side by side, and then copies their results in the manifest's order.
pub fn variants(run: &mut Run, inputs: &[Option<Input>], reader: Reader) -> Result<()> {
    let (plan, steps) = (run.plan, run.steps);
    // A job that cannot tell will fail with the reason.
    let memory = |job: &Job| job.memory(steps).ok().flatten().unwrap_or(STREAMING_BYTES);
    let mut outputs =
        parallel::map(&jobs(plan, &run.outcome.lock, inputs), plan.options.budget, memory, |job| job.perform(steps))?
            .into_iter();

    for (model, input, variants) in models(plan, inputs) {
        let mut next = || outputs.next().context("a step gave no result");
        let made = variants.iter().map(|&variant| Ok((variant, next()?))).collect::<Result<_>>()?;
        let variants = exported(run, model, made)?;
        let license = license(run, model, input);
        let files = &input.checkpoint.source_files();
        let (checkpoint, interface) = (files.folder(), input.interfaces.first().context("there is no variant")?);
        let (source, embedding_space) =
            (input.source.clone(), modelcut_exporter::embedding_space(checkpoint, interface)?);
        let record = ModelRecord { name: model.name.clone(), source, license, embedding_space, variants };
        let is_for_app = model.variants.iter().any(|variant| !variant.options.backend.format().holds_tokenizer());
        let reader = if is_for_app { reader } else { Reader::Transformers };
        if let Some(options) = model.onnx() {
            for (name, contents) in tasks::of(interface).companions(&Onnx { files, options, fetcher: run.fetcher })? {
                run.draft.write(&record.file(&name), contents)?;
            }
        } else {
            run.draft.add_companions(&model.name, checkpoint, interface, reader)?;
        }
        let user = preflight::user_cases(&plan.manifest, model, files, interface)?;
        input.ensure_unchanged()?;
        if !plan.options.payload_only {
            let cases = Cases { user, ..read_cases(&next()?.file)? };
            run.draft.write(&record.file(release::SMOKE_CASES), serde_json::to_vec(&cases)?)?;
        }
        run.outcome.models.push(record);
    }
    Ok(())
}

/// The tokenizer files are written for the least able of the packages that will ship.
pub fn reader<'a>(mut shipped: impl Iterator<Item = &'a Package>) -> Reader {
    if shipped.any(|package| package.lacks_tokenizer_step("PrecompiledNormalizer")) {
        Reader::OlderApp
    } else {
        Reader::App
    }
}

/// A card that cannot be had stops no release: the bundle then states no licence.
fn license(run: &mut Run, model: &Model, input: &Input) -> Option<String> {
    model.license.clone().or_else(|| {
        input.checkpoint.license().unwrap_or_else(|error| {
            let cause = error.to_string().lines().next().unwrap_or_default().to_owned();
            let advice = "`license` in the manifest states it";
            run.outcome.warnings.push(format!("the licence of {} is unknown ({cause}); {advice}", model.name));
            None
        })
    })
}

fn exported(run: &mut Run, model: &Model, made: Vec<(&Variant, Made)>) -> Result<Vec<VariantRecord>> {
    run.draft.copy_all(&Vec::from_iter(made.iter().map(|(it, made)| (model.artifact_path(it), made.file.clone()))))?;
    let record = |(variant, made): (&Variant, Made)| {
        let (file, export) = (model.artifact_path(variant), made.record.context("an export gave no record")?);
        let tuning = run.outcome.lock.tuned.get(&model.label(variant)).map(|tuned| tuned.tuning.clone());
        let record = variant.record(file.clone(), run.draft.files()[&file], ExportRecord { tuning, ..export });
        // A choice that the lock holds may have been made for other settings.
        let exceeded = variant.goal.and_then(|it| it.max_mb).filter(|most| record.bytes as f64 > most * 1e6);
        let advice = "delete its tuning from the lock, and run `modelcut update`";
        run.outcome.admit(Vec::from_iter(
            exceeded.map(|most| format!("{} is over its {most} MB; {advice}", model.label(variant))),
        ))?;
        run.draft.copy_all(&Vec::from_iter(record.parts().map(|(name, path)| (path, part_path(&made.file, name)))))?;
        Ok(record)
    };
    made.into_iter().map(record).collect()
}

impl Job<'_> {
    /// From the model's shapes. `None` for one that only streams: a plain export, or one whose result is in the cache.
    fn memory(&self, steps: &Steps) -> Result<Option<u64>> {
        Ok(Some(match *self {
            Self::Export(_, input, ref options) if is_calibrated(options) && !steps.has_export(input, options)? => {
                Export::prepare(input.checkpoint.source_files(), options)?.memory()
            }
            Self::Reference(model, input) if !steps.has_smoke_cases(model, input)? => match model.onnx() {
                // ONNX Runtime holds the weights, and a packed copy of each.
                Some(_) => STREAMING_BYTES + 2 * input.source.files.values().map(|file| file.bytes).sum::<u64>(),
                None => reference_memory(&input.checkpoint.dir, input.interfaces.iter().filter_map(context).max())?,
            },
            _ => return Ok(None),
        }))
    }

    fn perform(&self, steps: &Steps) -> Result<Made> {
        match self {
            Self::Export(model, input, options) => Ok(steps.export(&model.name, input, options)?.map(Some)),
            Self::Reference(model, input) => Ok(steps.smoke_cases(model, input)?.map(|()| None)),
        }
    }
}

/// Of a decoder that writes replies.
fn context(interface: &Interface) -> Option<usize> {
    interface.stop_tokens().and(interface.max_tokens())
}
