//! The gate on artifacts, which `release` and `smoke` run alike.

use std::path::Path;

use anyhow::Result;
use modelcut_manifests::Backend;
use modelcut_manifests::gpu::GpuBudget;
use modelcut_manifests::release::{ModelRecord, SMOKE_CASES, Standing, VariantRecord};
use modelcut_manifests::smoke::{Floors, Limits, SmokeResult};
use modelcut_runtime::Runtime;
use modelcut_verify::smoke::{self, Subject};

use crate::pipeline::{Run, machine};
use crate::terminal::Terminal;

/// What one variant is held to.
#[derive(Clone, Copy, Debug)]
pub struct Terms {
    pub floors: Floors,
    pub limits: Limits,
    pub gpu: GpuBudget,
    /// If not, only its file is examined.
    pub is_run: bool,
}

/// Tests the variants one at a time, so that none slows another, and refuses unless all pass.
///
/// A pass is reused where this machine has seen the very same test. A GPU's driver can change unseen, so a test
/// that may use one is spared only if the release `is_tagged` already, and so claims nothing new.
pub fn variants(run: &mut Run, runtime: &Runtime, is_tagged: bool) -> Result<()> {
    let (plan, machine) = (run.plan, machine::identity());
    let mut variants = plan.variants(plan.share);
    for model in &mut run.outcome.models {
        let beside = |name: &&String| name.starts_with(&model.file("")) && !model.has_artifact(name);
        let files: Vec<_> = run.draft.files().iter().filter(|(name, _)| beside(name)).collect();
        let mut results = Vec::new();
        for (record, (.., variant)) in model.variants.iter().zip(&mut variants) {
            let (limits, gpu) = (plan.manifest.limits, plan.manifest.gpu);
            let terms = Terms { floors: variant.floors, limits, gpu, is_run: variant.untested.is_none() };
            let test = format!("{:?}", (&machine, runtime, &files, record, terms));
            let reuse = !plan.options.retest && (record.backend == Backend::Xnnpack || is_tagged);
            let perform = || smoke_test(run.draft.root(), model, record, terms, runtime, run.terminal);
            results.push(run.steps.smoke_result(&title(model, record), &test, reuse, perform)?);
        }
        model.variants.iter_mut().zip(results).for_each(|(record, result)| record.smoke = Some(result));
    }
    run.outcome.admit(objections(&run.outcome.models))
}

/// Each variant that did not pass, and each that is another's file under a second label.
pub fn objections(models: &[ModelRecord]) -> Vec<String> {
    let mut objections = Vec::new();
    for model in models {
        for (index, variant) in model.variants.iter().enumerate() {
            if variant.standing() > Standing::Untested {
                objections.push(format!("{} failed its smoke test", model.label(variant)));
            }
            if let Some(twin) = model.variants[..index].iter().find(|twin| twin.sha256 == variant.sha256) {
                objections.push(format!("{} has the same bytes as {}", model.label(variant), model.label(twin)));
            }
        }
    }
    objections
}

/// Tests one variant of `model` with nothing but the bundle under `root`.
pub fn smoke_test(
    root: &Path,
    model: &ModelRecord,
    variant: &VariantRecord,
    Terms { floors, limits, gpu, is_run }: Terms,
    runtime: &Runtime,
    terminal: &Terminal,
) -> Result<SmokeResult> {
    let subject = Subject {
        file: &root.join(&variant.file),
        tokenizer: &root.join(&model.name),
        backend: variant.backend,
        precision: variant.precision,
        export: &variant.export,
        cases: &smoke::read_cases(&root.join(model.file(SMOKE_CASES)))?,
        floors,
        limits,
        gpu,
    };
    if !is_run {
        return Ok(smoke::examine(&subject));
    }
    terminal.note(title(model, variant));
    Ok(smoke::run(&subject, runtime, terminal)?)
}

fn title(model: &ModelRecord, variant: &VariantRecord) -> String {
    format!("Smoke-testing {}", model.label(variant))
}
