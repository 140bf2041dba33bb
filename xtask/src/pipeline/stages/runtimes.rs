//! Builds what the smoke tests run on, from native code that has passed its audit.

use anyhow::Result;
use modelcut_manifests::recipe::Role;
use modelcut_runtime::Runtime;

use super::natives::Natives;
use crate::pipeline::Run;

pub fn build(run: &Run, natives: &Natives) -> Result<Runtime> {
    let built = |role| natives.builds.host(role).map(|made| &made.built);
    let mut runtime = match (built(Role::Executorch), run.plan.manifest.sdk()) {
        (Some(built), _) => Runtime::from_source(built, run.fetcher)?,
        (None, Some(pin)) => Runtime::build(pin, run.fetcher)?,
        (None, None) => return Ok(Runtime::of_llama(built(Role::LlamaCpp), run.fetcher)?),
    };
    natives.libraries.iter().for_each(|library| library.add_to(&mut runtime));
    Ok(runtime.with_llama(built(Role::LlamaCpp), run.fetcher)?)
}
