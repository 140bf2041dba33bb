//! Where a graph comes from. An importer is one folder, and one entry in [`IMPORTERS`].

pub mod hf;
mod importer;

use std::path::Path;

use modelcut_manifests::export::ExportOptions;

use self::importer::{Importer, Request};
use crate::error::{Result, refusal};
use crate::ir::Model;

const IMPORTERS: &[&dyn Importer] = &[&hf::HuggingFace];

/// A verified model. Refuses the options that it has no use for.
pub fn import(path: &Path, options: &ExportOptions) -> Result<Model> {
    let Some(importer) = IMPORTERS.iter().find(|importer| importer.recognizes(path)) else {
        return Err(refusal(path, "it is no model that modelcut can read", "name a checkpoint's folder"));
    };
    let &ExportOptions { max_tokens, prefill_chunk, encoder, pooling, .. } = options;
    let model = importer.import(path, Request { max_tokens, prefill_chunk, encoder, pooling })?;
    let unused = [
        ("token limit", max_tokens.is_some() && model.interface.max_tokens().is_none()),
        ("prefill chunk", prefill_chunk.is_some() && model.decoder.is_none()),
        ("choice of pooling", pooling.is_some() && model.interface.pooling().is_none()),
    ];
    match unused.into_iter().find(|(_, is_unused)| *is_unused) {
        Some((setting, _)) => Err(model.source.error(format!("this model has no {setting}"), "leave that setting out")),
        None => model.verify("import").map(|()| model),
    }
}
