//! Runs of bytes in the file, and the delegates' graphs that refer to them.

use modelcut_manifests::Digest;

/// A run of bytes in the file, known by its length before its contents exist.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Blob(pub(super) usize);

/// A graph that a backend runs. It finds its weights by key, and a key is the digest of the bytes,
/// because backends cache packed weights by key across every model in a process.
pub trait Delegate: Send {
    fn backend(&self) -> &'static str;

    /// Settings for the backend, by name.
    fn compile_specs(&self) -> &'static [(&'static str, &'static [u8])] {
        &[]
    }

    fn blobs(&self) -> Vec<Blob>;

    /// The length of the result must not depend on the keys.
    fn serialize(&self, key: &dyn Fn(Blob) -> Digest) -> Vec<u8>;
}

/// A delegate's blob: the header that both backends use, with `magic`, then the finished `graph`.
pub(super) fn delegate_blob(magic: &[u8; 4], graph: &[u8]) -> Vec<u8> {
    const HEADER_BYTES: u16 = 30;
    const GRAPH_OFFSET: u32 = 32;
    let end = (GRAPH_OFFSET + graph.len() as u32).next_multiple_of(16);

    let mut blob = [&[0; 4], magic, &HEADER_BYTES.to_le_bytes()[..]].concat();
    // The graph's offset and length, then the offset of inline data, of which there is none.
    blob.extend([GRAPH_OFFSET, graph.len() as u32, end].map(u32::to_le_bytes).as_flattened());
    blob.resize(GRAPH_OFFSET as usize, 0);
    blob.extend(graph);
    blob.resize(end as usize, 0);
    blob
}
