//! Builds and hosts what the smoke tests run on, from native code that has passed its audit.

use anyhow::Result;
use modelcut_manifests::recipe::Role;
use modelcut_manifests::runtime::RuntimeRecord;
use modelcut_runtime::Runtime;

use super::natives::Natives;
use crate::pipeline::{Executors, Run};

const RELEASE_UNTESTED: &str =
    r#"or release them without running them, by giving each a reason: untested = "CI has no GPU""#;

/// Also gives the record of the release's own runtime. Refuses if a variant that is to be tested can run nowhere.
pub fn build(run: &mut Run, natives: &Natives) -> Result<(Executors, RuntimeRecord)> {
    let own = own(run, natives)?;
    let record = own.record.clone();
    let mut executors = Executors { own: Some(own), ..Executors::default() };
    for (package, ship) in natives.shipped() {
        executors.host(package, &ship.abis, run.fetcher)?;
    }
    run.outcome.shipped.clone_from(&executors.shipped);

    for (.., variant) in run.plan.variants(run.plan.share).filter(|(.., variant)| variant.untested.is_none()) {
        executors.require_driver(variant.options.backend, RELEASE_UNTESTED)?;
    }
    run.outcome.admit(run.plan.unrunnable(run.plan.share, |backend| executors.first_for(backend).is_some()))?;
    Ok((executors, record))
}

fn own(run: &Run, natives: &Natives) -> Result<Runtime> {
    let built = |role| natives.builds.host(role).map(|made| &made.built);
    let mut runtime = match (built(Role::Executorch), run.plan.manifest.sdk()) {
        (Some(built), _) => Runtime::from_source(built, run.fetcher)?,
        (None, Some(pin)) => Runtime::build(pin, run.fetcher)?,
        (None, None) => return Ok(Runtime::of_llama(built(Role::LlamaCpp), run.fetcher)?),
    };
    runtime.has_vulkan = natives.has_vulkan;
    natives.libraries.iter().for_each(|library| library.add_to(&mut runtime));
    Ok(runtime.with_llama(built(Role::LlamaCpp), run.fetcher)?)
}
