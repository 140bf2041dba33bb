//! Where a graph comes from. An importer is one folder, and one entry in [`IMPORTERS`].

pub mod hf;
mod importer;
pub mod onnx;

use modelcut_manifests::export::{ExportOptions, OnnxOptions, SourceFiles};

use self::importer::{Importer, Request};
use crate::error::{Result, refusal};
use crate::ir::Model;

const IMPORTERS: &[&dyn Importer] = &[&onnx::Onnx, &hf::HuggingFace];

/// A verified model. Refuses the options that it has no use for.
pub fn import(files: &SourceFiles, options: &ExportOptions) -> Result<Model> {
    let path = &files.path;
    let Some(importer) = IMPORTERS.iter().find(|importer| importer.recognizes(path)) else {
        return Err(refusal(
            path,
            "it is no model that modelcut can read",
            "name a checkpoint's folder or a .onnx file",
        ));
    };
    if !files.has_graphs() && options.onnx != OnnxOptions::default() {
        let hint = "leave out the task, dims, shapes, values and settings: a checkpoint states its own";
        return Err(refusal(path, "it is a checkpoint, and has options that are for ONNX graphs", hint));
    }
    let &ExportOptions { max_tokens, prefill_chunk, encoder, pooling, ref onnx, .. } = options;
    let model = importer.import(path, Request { files, onnx, max_tokens, prefill_chunk, encoder, pooling })?;
    let unused = [
        ("token limit", max_tokens.is_some() && model.interface.max_tokens().is_none()),
        ("prefill chunk", prefill_chunk.is_some() && model.generator().is_none()),
        ("choice of pooling", pooling.is_some() && model.interface.pooling().is_none()),
    ];
    match unused.into_iter().find(|(_, is_unused)| *is_unused) {
        Some((setting, _)) => Err(model.source.error(format!("this model has no {setting}"), "leave that setting out")),
        None => model.verify("import").map(|()| model),
    }
}
