//! From a graph to a file for one backend. Nothing here knows an architecture.

mod metadata;
mod store;
mod xnnpack;

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;

use modelcut_artifacts::progress::Progress;
use modelcut_manifests::Backend;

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

/// Writes the `.pte` to `file`, which errors call `path`.
pub fn write(quantized: &Quantized, backend: Backend, file: &File, path: &Path, progress: &dyn Progress) -> Result<()> {
    let mut store = Store::new(quantized);
    for graph in &quantized.model.methods {
        let method = match backend {
            Backend::Xnnpack => xnnpack::lower(graph, &mut store),
        };
        store.program.add(method);
    }
    metadata::methods(&quantized.model).into_iter().for_each(|method| store.program.add(method));
    store.stream(file, path, progress)
}
