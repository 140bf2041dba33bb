//! The methods of a model in the making, which a task builds around its graphs.

use modelcut_manifests::export::{OnnxOptions, SourceFiles};

use super::file::OnnxFile;
use super::fuse;
use crate::error::Result;
use crate::ir::{Builder, Built, Graph, Weights};

pub struct Methods<'a> {
    pub files: &'a SourceFiles,
    pub options: &'a OnnxOptions,
    pub weights: Weights,
    pub graphs: Vec<Graph>,
}

impl Methods<'_> {
    /// Adds the method that `build` makes of a file's graph, fused.
    pub fn add<T>(
        &mut self,
        name: &'static str,
        file: &OnnxFile,
        build: impl FnOnce(&Builder) -> Built<T>,
    ) -> Result<T> {
        let (mut result, weights) = (Err("".into()), &mut self.weights);
        let graph = Graph { name, ..Graph::default() }.rebuilt(weights, |builder| result = build(builder));
        let fused = graph.and_then(|graph| Ok((result?, fuse::run(graph, weights)?)));
        let (result, graph) = fused.map_err(|fault| file.error(fault))?;
        self.graphs.push(graph);
        Ok(result)
    }
}
