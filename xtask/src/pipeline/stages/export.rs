//! Fills the draft with each model's artifacts, the files beside them, and the smoke test's cases.

use anyhow::{Context, Result};
use modelcut_audit::Package;
use modelcut_manifests::export::{ExportOptions, ExportRecord, part_path};
use modelcut_manifests::manifest::{Model, Variant, is_calibrated};
use modelcut_manifests::release::{self, ModelRecord, VariantRecord};
use modelcut_manifests::smoke::Cases;
use modelcut_smoke::{Onnx, read_cases, tasks};
use modelcut_text::bundled::Reader;

use crate::pipeline::input::Input;
use crate::pipeline::machine::MB;
use crate::pipeline::steps::{Output, Steps};
use crate::pipeline::{Run, parallel, preflight};

/// A step that needs no other's result.
#[derive(Clone, Copy)]
enum Job<'a> {
    Export(&'a Model, &'a Input, &'a ExportOptions),
    Reference(&'a Model, &'a Input),
}

/// Does the costly steps side by side, and then copies their results in the manifest's order.
pub fn variants(run: &mut Run, inputs: &[Option<Input>], reader: Reader) -> Result<()> {
    let (plan, steps) = (run.plan, run.steps);
    let with_input = |(index, model, variants): (usize, _, _)| Some((model, inputs.get(index)?.as_ref()?, variants));
    let models: Vec<(&Model, &Input, Vec<&Variant>)> = plan.models().filter_map(with_input).collect();
    let mut jobs = Vec::new();
    for (model, input, variants) in &models {
        jobs.extend(variants.iter().map(|variant| Job::Export(model, input, &variant.options)));
        jobs.extend((!plan.options.payload_only).then_some(Job::Reference(model, input)));
    }
    let mut outputs = parallel::map(&jobs, plan.options.budget, Job::memory, |job| job.perform(steps))?.into_iter();

    for (model, input, variants) in models {
        let mut next = || outputs.next().context("a step gave no result");
        let variants = variants.iter().map(|variant| exported(run, model, variant, next()?)).collect::<Result<_>>()?;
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

fn exported(
    run: &mut Run,
    model: &Model,
    variant: &Variant,
    output: Output<Option<ExportRecord>>,
) -> Result<VariantRecord> {
    let file = model.artifact_path(variant);
    let contents = run.draft.copy(&file, &output.file)?;
    let export = output.record.context("an export gave no record")?;
    let record = variant.record(file, contents, export);
    for (name, path) in record.parts() {
        run.draft.copy(&path, &part_path(&output.file, name))?;
    }
    Ok(record)
}

impl Job<'_> {
    /// Above what was measured: a plain export streams its weights, and the reference holds them all in fp32.
    fn memory(&self) -> u64 {
        match self {
            Self::Export(_, input, options) if is_calibrated(options) => 500 * MB + input.bytes(),
            Self::Export(..) => 150 * MB,
            Self::Reference(_, input) => 500 * MB + 3 * input.bytes(),
        }
    }

    fn perform(self, steps: &Steps) -> Result<Output<Option<ExportRecord>>> {
        match self {
            Self::Export(model, input, options) => Ok(steps.export(&model.name, input, options)?.map(Some)),
            Self::Reference(model, input) => Ok(steps.smoke_cases(model, input)?.map(|()| None)),
        }
    }
}
