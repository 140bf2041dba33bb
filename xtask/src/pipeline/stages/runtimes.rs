//! Builds and hosts what the smoke tests run on, from native code that has passed its audit.

use anyhow::Result;
use modelcut_audit::ShippedRuntime;
use modelcut_manifests::runtime::RuntimeRecord;
use modelcut_manifests::{RuntimeKind, Target};
use modelcut_runtime::android::Hosted;
use modelcut_runtime::{Executor, Runtime};

use super::native_code::NativeCode;
use crate::pipeline::{Executors, Run};
use crate::summary;

const RELEASE_UNTESTED: &str =
    r#"or release them without running them, by giving each a reason: untested = "CI has no GPU""#;

/// Also gives the record of the release's own runtime. Refuses if a variant that is to be tested can run nowhere.
pub fn build(run: &mut Run, native: &NativeCode) -> Result<(Executors, RuntimeRecord)> {
    let own = own(run, native)?;
    let record = own.record.clone();
    let mut executors = Executors { own: Some(own), ..Executors::default() };
    for (package, ship) in native.shipped() {
        // Phones have arm64. The same package's library for this machine stands in for theirs, and can reach a GPU.
        let is_shipped = |runtime: &ShippedRuntime| ship.abis.iter().any(|abi| runtime.is_for(abi));
        let ships_android = package.runtimes().iter().any(|it| is_shipped(it) && it.abi().starts_with("android"));
        executors.host(package, if ships_android { &[] } else { &ship.abis }, run.fetcher)?;
    }
    run.outcome.shipped.clone_from(&executors.shipped);

    for (.., variant) in run.plan.variants(run.plan.share).filter(|(.., variant)| variant.untested.is_none()) {
        executors.require_driver(variant.options.backend, RELEASE_UNTESTED)?;
    }
    let mut objections = run.plan.unrunnable(run.plan.share, |backend| executors.first_for(backend).is_some());
    if !objections.is_empty() {
        for &backend in Target::ALL.iter().filter(|backend| backend.is_add_on()) {
            let lack = |it: &Hosted| Some(format!("Not run on {}: {}", it.name(backend), it.lacks(backend)?));
            objections.extend(executors.hosted.iter().filter_map(lack));
        }
        objections.extend(summary::not_hosted(&executors.shipped).lines().map(str::to_owned));
    }
    run.outcome.admit(objections)?;
    Ok((executors, record))
}

fn own(run: &Run, native: &NativeCode) -> Result<Runtime> {
    let built = |kind| native.builds.host(kind).map(|build| &build.built);
    let mut runtime = match (built(RuntimeKind::Executorch), run.plan.manifest.sdk()) {
        (Some(built), _) => Runtime::from_source(built, run.fetcher)?,
        (None, Some(pin)) => Runtime::build(pin, run.fetcher)?,
        (None, None) => Runtime::empty()?,
    };
    runtime = runtime.with_add_ons(native.built_add_ons.iter().copied());
    native.libraries.iter().for_each(|library| library.add_to(&mut runtime));
    Ok(runtime
        .with_llama(built(RuntimeKind::LlamaCpp), run.fetcher)?
        .with_litert(run.plan.manifest.litert(), run.fetcher)?)
}
