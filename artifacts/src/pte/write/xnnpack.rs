//! The blob of an XNNPACK delegate.

use modelcut_manifests::Digest;

use super::{Blob, Delegate, flatbuffer};
use crate::pte::tables::xnnpack as table;

/// The header is 30 bytes; the graph follows it at the next multiple of 16.
const HEADER_BYTES: u16 = 30;
const GRAPH_OFFSET: u32 = 32;

/// A graph whose constants are all named blobs of the program.
#[derive(Default)]
pub struct XnnpackGraph {
    nodes: Vec<table::NodeKind>,
    pub values: Vec<table::ValueKind>,
    pub inputs: Vec<u32>,
    pub outputs: Vec<u32>,
    constants: Vec<(Blob, u64)>,
}

impl XnnpackGraph {
    pub fn new(nodes: Vec<table::NodeKind>) -> Self {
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
        let node = |kind| table::Node { xnode_union: Some(kind), ..Default::default() };
        let graph = table::Graph {
            version: Some("0".to_owned()),
            xnodes: Some(self.nodes.iter().cloned().map(node).collect()),
            xvalues: Some(self.values.iter().cloned().map(|kind| table::Value { xvalue_union: Some(kind) }).collect()),
            num_externs: (self.inputs.len() + self.outputs.len()) as u32,
            input_ids: Some(self.inputs.clone()),
            output_ids: Some(self.outputs.clone()),
            constant_data: Some([Default::default()].into_iter().chain(self.constants.iter().map(named)).collect()),
            ..Default::default()
        };
        let graph = flatbuffer(&graph, b"XN01", &[]);
        let end = (GRAPH_OFFSET + graph.len() as u32).next_multiple_of(16);

        let mut blob = [&[0; 4], b"XH00", &HEADER_BYTES.to_le_bytes()[..]].concat();
        // The graph's offset and length, then the offset of inline data, of which there is none.
        blob.extend([GRAPH_OFFSET, graph.len() as u32, end].map(u32::to_le_bytes).as_flattened());
        blob.resize(GRAPH_OFFSET as usize, 0);
        blob.extend(graph);
        blob.resize(end as usize, 0);
        blob
    }
}
