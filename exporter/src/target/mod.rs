//! What file is written. A target is one folder with a [`Writer`], and one line in [`writer`].

mod executorch;
mod gguf;
mod litert;
mod writer;

use modelcut_manifests::Target;
use modelcut_manifests::export::ExportOptions;

pub use self::writer::Writer;
use crate::error::Result;
use crate::ir::Model;

fn writer(target: Target) -> Box<dyn Writer> {
    match target {
        Target::Xnnpack => Box::new(executorch::xnnpack::XnnpackWriter),
        Target::Vulkan => Box::new(executorch::vulkan::VulkanWriter),
        Target::Gguf => Box::<gguf::GgufWriter>::default(),
        Target::Litert => Box::<litert::LitertWriter>::default(),
    }
}

/// The one that `options` name. If it does not take this kind of model, the error names those that do.
pub fn choose(model: &Model, &ExportOptions { backend, ref on_cpu, .. }: &ExportOptions) -> Result<Box<dyn Writer>> {
    if !writer(backend).takes(model) {
        let others = Target::ALL.iter().filter(|&&other| writer(other).takes(model)).map(|other| other.name());
        let hint = format!("choose the {} backend", Vec::from_iter(others).join(" or "));
        let lack = writer(backend).lacks(model).map(|it| format!(": it needs the operator `{it}`")).unwrap_or_default();
        let cause = format!("`{}` is not exported for {backend}{lack}", model.source.architecture);
        return Err(model.source.error_in("config.json", cause, hint));
    }
    if !on_cpu.is_empty() && !backend.needs_gpu() {
        return Err(model.source.error("only a vulkan variant has parts to keep on the CPU", "leave `on_cpu` out"));
    }
    Ok(writer(backend))
}
