//! From a graph to a file for one backend. Nothing here knows an architecture.

mod chunks;
mod emitter;
mod lowering;
mod metadata;
mod portable;
mod store;
mod vulkan;
mod xnnpack;

use std::fs::File;
use std::path::Path;

use modelcut_io::progress::Progress;
use modelcut_manifests::Backend;
use modelcut_manifests::document::suggest;
use modelcut_manifests::export::ExportOptions;

use crate::error::{Error, Result};
use crate::ir::{Graph, Model};
use crate::quant::Quantized;
use store::Store;

/// Refuses a model that the backend cannot take, or makes its calls shorter so that it can.
pub fn admit(quantized: &mut Quantized, options: &ExportOptions, folder: &Path) -> Result<()> {
    if !options.on_cpu.is_empty() && options.backend != Backend::Vulkan {
        return Err(Error::new(folder, "only a vulkan variant has parts to keep on the CPU", "leave `on_cpu` out"));
    }
    let names = || quantized.model.methods.iter().map(|graph| graph.name);
    if let Some(stray) = options.on_cpu.iter().find(|asked| names().all(|name| name != *asked)) {
        return Err(Error::new(
            folder,
            format!("the model has no method `{stray}` to keep on the CPU"),
            suggest(stray, names()),
        ));
    }
    if !options.on_cpu.is_empty() && !gpu_methods(&quantized.model, options).iter().any(Graph::has_layers) {
        return Err(Error::new(
            folder,
            "`on_cpu` leaves nothing for the GPU",
            "use the xnnpack backend, or keep less on the CPU",
        ));
    }
    match options.backend {
        Backend::Xnnpack | Backend::Gguf => Ok(()),
        Backend::Vulkan => vulkan::fit(quantized, options, folder),
    }
}

fn is_on_gpu(graph: &Graph, options: &ExportOptions) -> bool {
    options.backend == Backend::Vulkan && !options.on_cpu.iter().any(|name| name == graph.name)
}

fn gpu_methods(model: &Model, options: &ExportOptions) -> Vec<Graph> {
    model.methods.iter().filter(|graph| is_on_gpu(graph, options)).cloned().collect()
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
    let model = &quantized.model;
    let on_cpu = model.methods.iter().filter(|graph| !is_on_gpu(graph, options));
    let mut methods: Vec<_> = on_cpu.map(|graph| xnnpack::lower(graph, &mut store)).collect();
    if options.backend == Backend::Vulkan {
        methods.extend(vulkan::lower(quantized, options, &mut store, path)?);
    }
    methods.into_iter().chain(metadata::methods(model)).for_each(|method| store.program.add(method));
    store.stream(file, path, progress)
}
