//! The gate on artifacts, which `release` and `smoke` run alike.

use std::path::Path;

use anyhow::Result;
use modelcut_manifests::Backend;
use modelcut_manifests::gpu::GpuBudget;
use modelcut_manifests::release::{ModelRecord, SMOKE_CASES, Standing, VariantRecord};
use modelcut_manifests::smoke::{Floors, Limits};
use modelcut_runtime::Runtime;
use modelcut_verify::smoke::{self, Subject};

use super::{Run, machine};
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
        let alone = ModelRecord { variants: Vec::new(), ..model.clone() };
        for (record, (_, _, variant)) in model.variants.iter_mut().zip(&mut variants) {
            let (limits, gpu) = (plan.manifest.limits, plan.manifest.gpu);
            let terms = Terms { floors: variant.floors, limits, gpu, is_run: variant.untested.is_none() };
            let title = format!("Smoke-testing {} {} {}", alone.name, record.backend, record.precision);
            let test = format!("{:?}", (&machine, runtime, &files, &record, terms));
            let reuse = !plan.options.retest && (record.backend == Backend::Xnnpack || is_tagged);
            record.smoke = run.steps.smoke_result(&title, &test, reuse, || {
                let mut model = ModelRecord { variants: vec![record.clone()], ..alone.clone() };
                smoke_test(run.draft.root(), &mut model, &[terms], runtime, run.terminal)?;
                Ok(model.variants.pop().and_then(|variant| variant.smoke))
            })?;
        }
    }
    run.outcome.admit(objections(&run.outcome.models))
}

/// Each variant that did not pass, and each that is another's file under a second label.
pub fn objections(models: &[ModelRecord]) -> Vec<String> {
    let mut objections = Vec::new();
    for model in models {
        let label = |variant: &VariantRecord| format!("{} {} {}", model.name, variant.backend, variant.precision);
        for (index, variant) in model.variants.iter().enumerate() {
            if variant.standing() > Standing::Untested {
                objections.push(format!("{} failed its smoke test", label(variant)));
            }
            if let Some(twin) = model.variants[..index].iter().find(|twin| twin.sha256 == variant.sha256) {
                objections.push(format!("{} has the same bytes as {}", label(variant), label(twin)));
            }
        }
    }
    objections
}

/// Tests every variant of `model` with nothing but the bundle under `root`, and puts the results in its record.
///
/// `terms` are for each variant in turn.
pub fn smoke_test(
    root: &Path,
    model: &mut ModelRecord,
    terms: &[Terms],
    runtime: &Runtime,
    terminal: &Terminal,
) -> Result<()> {
    let cases = smoke::read_cases(&root.join(model.file(SMOKE_CASES)))?;
    for (variant, &Terms { floors, limits, gpu, is_run }) in model.variants.iter_mut().zip(terms) {
        let subject = Subject {
            file: &root.join(&variant.file),
            tokenizer: &root.join(&model.name),
            backend: variant.backend,
            precision: variant.precision,
            export: &variant.export,
            cases: &cases,
            floors,
            limits,
            gpu,
        };
        variant.smoke = Some(if is_run {
            terminal.note(format!("Smoke-testing {} {} {}", model.name, variant.backend, variant.precision));
            smoke::run(&subject, runtime, terminal)?
        } else {
            smoke::examine(&subject)
        });
    }
    Ok(())
}
