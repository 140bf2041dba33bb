//! Exports for LiteRT-LM, ready to be smoke-tested on its pinned library.

use std::sync::LazyLock;

use modelcut_fetch::{Cache, Fetcher};
use modelcut_io::progress::Silent;
use modelcut_manifests::export::ExportOptions;
use modelcut_manifests::runtime::LitertPin;
use modelcut_manifests::{Precision, Target};
use modelcut_runtime::litert::LitertLm;

use crate::harness::{self, Artifact, CACHE};
use crate::support::Tiny;

static LITERT: LazyLock<LitertLm> = LazyLock::new(|| {
    let built = LitertLm::build(&LitertPin::default(), &Fetcher::new(&Cache::at(&*CACHE), &Silent));
    built.unwrap_or_else(|error| panic!("{error}"))
});

pub fn options(precision: Precision) -> ExportOptions {
    ExportOptions { backend: Target::Litert, ..harness::options(precision) }
}

pub fn export(tiny: &Tiny, precision: Precision) -> Artifact {
    on_litert(Artifact::with_options(tiny, &options(precision)))
}

/// On the CPU alone, unless a test asks for more.
pub fn on_litert(mut artifact: Artifact) -> Artifact {
    artifact.runtime.litert = Some(LITERT.clone());
    artifact.limits.compare_vulkan = Some(false);
    artifact
}
