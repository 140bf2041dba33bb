//! What an importer is asked, and what it gives.

use std::path::Path;

use modelcut_manifests::export::{Encoder, OnnxOptions, Pooling, SourceFiles};

use crate::error::Result;
use crate::ir::Model;

/// Reads one kind of source.
pub trait Importer {
    /// By the look of it, without reading it.
    fn recognizes(&self, path: &Path) -> bool;

    /// Refuses whatever would make the model compute something else than its source does.
    fn import(&self, path: &Path, request: Request) -> Result<Model>;
}

/// All that an importer knows of the user's options.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    /// The whole source, of which an importer's `path` is the folder or the first graph.
    pub files: &'a SourceFiles,
    pub onnx: &'a OnnxOptions,
    pub max_tokens: Option<usize>,
    pub prefill_chunk: Option<usize>,
    pub encoder: Option<Encoder>,
    pub pooling: Option<Pooling>,
}
