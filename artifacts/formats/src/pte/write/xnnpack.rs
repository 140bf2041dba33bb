//! The blob of an XNNPACK delegate.

use modelcut_manifests::Digest;

use super::blob::{Blob, Delegate, delegate_blob};
use crate::flatbuffer;
use crate::tables::xnnpack as table;

/// A graph whose constants are all named blobs of the program.
#[derive(Default)]
pub struct XnnpackGraph {
    nodes: Vec<table::Node>,
    pub values: Vec<table::ValueKind>,
    pub inputs: Vec<u32>,
    pub outputs: Vec<u32>,
    constants: Vec<(Blob, u64)>,
}

impl XnnpackGraph {
    pub fn new(nodes: Vec<table::Node>) -> Self {
        Self { nodes, ..Self::default() }
    }

    /// The index by which values refer to `blob`. It is never 0, which means "not a constant".
    pub fn constant(&mut self, blob: Blob, length: u64) -> u32 {
        self.constants.push((blob, length));
        self.constants.len() as u32
    }
}

impl Delegate for XnnpackGraph {
    fn backend(&self) -> &'static str {
        "XnnpackBackend"
    }

    fn blobs(&self) -> Vec<Blob> {
        self.constants.iter().map(|(blob, _)| *blob).collect()
    }

    fn serialize(&self, key: &dyn Fn(Blob) -> Digest) -> Vec<u8> {
        let named = |&(blob, size)| table::Constant { offset: u64::MAX, size, named_key: Some(key(blob).to_string()) };
        let graph = table::Graph {
            version: Some("0".to_owned()),
            xnodes: Some(self.nodes.clone()),
            xvalues: Some(self.values.iter().cloned().map(|kind| table::Value { xvalue_union: Some(kind) }).collect()),
            num_externs: (self.inputs.len() + self.outputs.len()) as u32,
            input_ids: Some(self.inputs.clone()),
            output_ids: Some(self.outputs.clone()),
            constant_data: Some([Default::default()].into_iter().chain(self.constants.iter().map(named)).collect()),
            ..Default::default()
        };
        delegate_blob(b"XH00", &flatbuffer::finish(planus::Builder::new(), &graph, b"XN01", &[]))
    }
}
