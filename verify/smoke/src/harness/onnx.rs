//! A source of ONNX graphs, with the reference that runs them.

use std::path::Path;

use modelcut_fetch::Fetcher;
use modelcut_io::Error;
use modelcut_manifests::export::{OnnxOptions, SourceFiles};
use modelcut_reference::{OnnxGraph, OnnxRuntime};
use modelcut_runtime::onnx_runtime::Library;

pub struct Onnx<'a> {
    pub files: &'a SourceFiles,
    pub options: &'a OnnxOptions,
    /// Gets ONNX Runtime, when a graph is first opened.
    pub fetcher: &'a Fetcher<'a>,
}

impl Onnx<'_> {
    pub fn open(&self, graph: &Path) -> Result<OnnxGraph, Error> {
        OnnxRuntime::load(|| Library::from_env()?.fetch(self.fetcher))?.open(graph, &self.options.values)
    }
}
