//! ONNX graphs as they are, against ONNX Runtime.

mod conformance;
mod fusing;
mod fuzz;
mod layouts;
mod operators;
mod partitions;
mod precisions;
mod real;
mod refusals;
mod sizes;
mod table;

use modelcut_exporter::Export;
use modelcut_manifests::Precision;
use modelcut_manifests::export::{DimRange, ExportOptions};

use crate::harness::{self, Artifact, assert_passed};
use crate::support::onnx::Graph;

/// In fp32, with bounds such as `n=1..9 x=1x3x4..8`: a dimension's, or an input's whole shape.
pub fn bounded(bounds: &str) -> ExportOptions {
    let mut options = harness::options(Precision::Fp32);
    for (name, range) in bounds.split_whitespace().map(|bound| bound.split_once('=').unwrap()) {
        match range.contains('x') {
            true => _ = options.onnx.shapes.insert(name.to_owned(), DimRange::shape(range).unwrap()),
            false => _ = options.onnx.dims.insert(name.to_owned(), range.parse().unwrap()),
        }
    }
    options
}

/// Its file, which agrees with ONNX Runtime at the smallest, a usual and the largest size.
#[track_caller]
fn passing(graph: &Graph, bounds: &str) -> Artifact {
    let artifact = Artifact::of_graph(graph, &bounded(bounds));
    assert_passed(bounds, &artifact.smoke());
    artifact
}

/// The operations that reach the target, or why none do.
fn operations(graph: &Graph, bounds: &str) -> Result<Vec<String>, String> {
    let (folder, options) = (tempfile::tempdir().unwrap(), bounded(bounds));
    let export =
        Export::prepare(graph.write(folder.path().join("model.onnx")), &options).map_err(|it| it.to_string())?;
    let operation = |line: &str| Some(line.split_once(" = ")?.1.split([' ', '%']).next()?.to_owned());
    let names = export.print_graph().lines().filter_map(operation).collect::<Vec<_>>();
    let names = names.iter().map(|it| it.strip_prefix("Activation(").unwrap_or(it).split(['(', ')']).next().unwrap());
    Ok(names.filter(|name| !["Input", "Output", "Constant"].contains(name)).map(str::to_owned).collect())
}
