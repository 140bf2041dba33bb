//! The gate on artifacts, which `release` and `smoke` run alike.

use std::path::Path;

use anyhow::Result;
use modelcut_manifests::gpu::GpuBudget;
use modelcut_manifests::release::{ModelRecord, SMOKE_CASES};
use modelcut_manifests::smoke::{Floors, Limits};
use modelcut_runtime::Runtime;
use modelcut_verify::smoke::{self, Subject};

use crate::terminal::Terminal;

/// What one variant is held to.
#[derive(Clone, Copy)]
pub struct Terms {
    pub floors: Floors,
    pub limits: Limits,
    pub gpu: GpuBudget,
    /// If not, only its file is examined.
    pub is_run: bool,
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
