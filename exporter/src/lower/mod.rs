//! From a graph to a file for one backend. Nothing here knows an architecture.

mod emitter;
mod kernels;
mod lowering;
mod metadata;
mod store;
mod tiles;
mod vulkan;
mod xnnpack;

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;

use modelcut_artifacts::progress::Progress;
use modelcut_manifests::Backend;
use modelcut_manifests::export::ExportOptions;

use crate::error::Result;
use crate::graph::{Model, WeightId};
use crate::quant::{Encoded, Plan};
use store::Store;

/// A model with every decision made.
pub struct Quantized {
    pub model: Model,
    pub plan: Plan,
    /// The matrices that calibration has rounded. The others are rounded as they are written.
    pub rounded: BTreeMap<WeightId, Encoded>,
}

/// Refuses a model that the backend cannot take, or makes its calls shorter so that it can.
pub fn fit(quantized: &mut Quantized, options: &ExportOptions, folder: &Path) -> Result<()> {
    match options.backend {
        Backend::Xnnpack | Backend::Gguf => Ok(()),
        Backend::Vulkan => vulkan::fit(quantized, options, folder),
    }
}

/// Writes the `.pte` to `file`, which errors call `path`.
pub fn write(
    quantized: &Quantized,
    options: &ExportOptions,
    file: &File,
    path: &Path,
    progress: &dyn Progress,
) -> Result<()> {
    let mut store = Store::new(quantized);
    let graphs = &quantized.model.methods;
    let methods: Vec<_> = match options.backend {
        Backend::Gguf => unreachable!("GGUF has no graph to lower"),
        Backend::Xnnpack => graphs.iter().map(|graph| xnnpack::lower(graph, &mut store)).collect(),
        Backend::Vulkan => {
            let lowered = vulkan::lower(graphs, &options.gpu, &mut store);
            // Calibration may have added a little since the model was fitted.
            lowered.within_budget(&quantized.model, options, path)?.methods
        }
    };
    methods.into_iter().chain(metadata::methods(&quantized.model)).for_each(|method| store.program.add(method));
    store.stream(file, path, progress)
}
