//! The gate on artifacts, which `release` and `smoke` run alike.

use std::path::Path;

use anyhow::Result;
use modelcut_manifests::gpu::GpuBudget;
use modelcut_manifests::release::{ModelRecord, RunRecord, SMOKE_CASES, Standing, VariantRecord};
use modelcut_manifests::smoke::{Floors, Limits, SmokeResult};
use modelcut_runtime::Executor;
use modelcut_smoke::{self as smoke, Subject};

use crate::pipeline::{Executors, Run, machine};
use crate::terminal::Terminal;

/// What the manifest holds one variant to.
#[derive(Clone, Copy, Debug)]
pub struct Terms {
    pub floors: Floors,
    pub limits: Limits,
    pub gpu: GpuBudget,
    /// If not, only its file is examined.
    pub is_run: bool,
}

/// One run of a variant's test, which is yet to be made.
pub struct Pending<'a> {
    pub title: String,
    pub executor: &'a dyn Executor,
    subject: &'a Subject<'a>,
}

/// Tests the variants one at a time, so that none slows another, and refuses unless all pass.
///
/// A pass is reused where this machine has seen the very same test. A GPU's driver can change unseen, so a test
/// that may use one is spared only if the release `is_tagged` already, and so claims nothing new.
pub fn variants(run: &mut Run, executors: &Executors, is_tagged: bool) -> Result<()> {
    let (plan, machine) = (run.plan, machine::identity());
    let mut variants = plan.variants(plan.share);
    for model in &mut run.outcome.models {
        let beside = |name: &&String| name.starts_with(&model.file("")) && !model.has_artifact(name);
        let files: Vec<_> = run.draft.files().iter().filter(|(name, _)| beside(name)).collect();
        let mut tested = Vec::new();
        for (record, (.., variant)) in model.variants.iter().zip(&mut variants) {
            let (limits, gpu) = (plan.manifest.limits, plan.manifest.gpu);
            let terms = Terms { floors: variant.floors, limits, gpu, is_run: variant.untested.is_none() };
            let reuse = !plan.options.retest && (record.backend.is_in_sdk() || is_tagged);
            tested.push(smoke_test(run.draft.root(), model, record, Some(terms), executors, |pending| {
                let test = format!("{:?}", (&machine, pending.executor, &files, record, terms));
                run.steps.smoke_result(&pending.title, &test, reuse, || pending.run(run.terminal))
            })?);
        }
        model.variants = tested;
    }
    run.outcome.admit(objections(&run.outcome.models))
}

/// Each variant that did not pass, and each that is another's file under a second label.
pub fn objections(models: &[ModelRecord]) -> Vec<String> {
    let mut objections = Vec::new();
    for model in models {
        for (index, variant) in model.variants.iter().enumerate() {
            if variant.standing() > Standing::Untested {
                let failed = variant.runs.iter().filter(|run| run.standing() == Standing::Failed);
                let places = Vec::from_iter(failed.map(|run| format!(" on {}", run.runtime))).join(" and");
                objections.push(format!("{} failed its smoke test{places}", model.label(variant)));
            }
            if let Some(twin) = model.variants[..index].iter().find(|twin| twin.sha256 == variant.sha256) {
                objections.push(format!("{} has the same bytes as {}", model.label(variant), model.label(twin)));
            }
        }
    }
    objections
}

/// The variant with new results from each executor, for which it needs nothing but the bundle under `root`.
///
/// Without `terms`, it is held to those of its release.
pub fn smoke_test(
    root: &Path,
    model: &ModelRecord,
    variant: &VariantRecord,
    terms: Option<Terms>,
    executors: &Executors,
    perform: impl Fn(&Pending) -> Result<SmokeResult>,
) -> Result<VariantRecord> {
    let cases = smoke::read_cases(&root.join(model.file(SMOKE_CASES)))?;
    let mut subject = Subject::released(root, model, variant, &cases);
    if let Some(Terms { floors, limits, gpu, .. }) = terms {
        subject = Subject { floors, limits, gpu, ..subject };
    }
    let mut runs = Vec::new();
    for executor in executors.all().filter(|_| terms.is_none_or(|terms| terms.is_run)) {
        let runtime = executor.name(variant.backend);
        let title = format!("Smoke-testing {} on {runtime}", model.label(variant));
        let not_run = executor.lacks(variant.backend).map(|lack| lack.to_string());
        let smoke = not_run.is_none().then(|| perform(&Pending { title, executor, subject: &subject })).transpose()?;
        runs.push(RunRecord { runtime, smoke, not_run });
    }
    // Pictures are large, so only one run keeps its own: the last that failed, or else the last, which is what ships.
    let mut pictured =
        Vec::from_iter(runs.iter_mut().flat_map(|run| &mut run.smoke).filter(|it| !it.pictures.is_empty()));
    pictured.sort_by_key(|result| result.failed());
    pictured.into_iter().rev().skip(1).for_each(|result| result.pictures.clear());
    let first = runs.iter().find_map(|run| run.smoke.clone()).map(|it| SmokeResult { pictures: Vec::new(), ..it });
    Ok(VariantRecord { smoke: Some(first.unwrap_or_else(|| smoke::examine(&subject))), runs, ..variant.clone() })
}

impl Pending<'_> {
    pub fn run(&self, terminal: &Terminal) -> Result<SmokeResult> {
        terminal.note(&self.title);
        Ok(smoke::run(self.subject, self.executor, terminal)?)
    }
}
