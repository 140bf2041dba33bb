//! Builds what the smoke tests run on, from native code that has passed its audit.

use anyhow::Result;
use modelcut_manifests::recipe::Role;
use modelcut_runtime::Runtime;
use modelcut_runtime::llama::Llama;

use super::{Natives, Run};

pub fn build(run: &Run, natives: &Natives) -> Result<Runtime> {
    let mut runtime = match natives.builds.host(Role::Executorch) {
        Some(made) => Runtime::from_source(&made.built, run.fetcher)?,
        None => Runtime::build(&run.plan.manifest.runtime, run.fetcher)?,
    };
    natives.libraries.iter().for_each(|library| library.add_to(&mut runtime));
    let llama = natives.builds.host(Role::LlamaCpp).map(|made| Llama::build(&made.built.folder, run.fetcher));
    Ok(Runtime { llama: llama.transpose()?, ..runtime })
}
