//! The gate on artifacts, which `release` and `smoke` run alike.

use std::path::Path;

use anyhow::Result;
use modelcut_manifests::release::{ModelRecord, SMOKE_CASES};
use modelcut_manifests::smoke::{Floors, Limits};
use modelcut_runtime::Runtime;
use modelcut_verify::smoke::{self, Subject};

use crate::terminal::Terminal;

/// Tests every variant of `model` with nothing but the bundle under `root`, and puts the results in its record.
///
/// `bounds` gives the floors and limits for the variant at an index.
pub fn smoke_test(
    root: &Path,
    model: &mut ModelRecord,
    bounds: impl Fn(usize) -> (Floors, Limits),
    runtime: &Runtime,
    terminal: &Terminal,
) -> Result<()> {
    let cases = smoke::read_cases(&root.join(model.file(SMOKE_CASES)))?;
    for (index, variant) in model.variants.iter_mut().enumerate() {
        terminal.note(format!("Smoke-testing {} {} {}", model.name, variant.backend, variant.precision));
        let (floors, limits) = bounds(index);
        let subject = Subject {
            file: &root.join(&variant.file),
            tokenizer: &root.join(&model.name),
            precision: variant.precision,
            export: &variant.export,
            cases: &cases,
            floors,
            limits,
        };
        variant.smoke = Some(smoke::run(&subject, runtime, terminal)?);
    }
    Ok(())
}
