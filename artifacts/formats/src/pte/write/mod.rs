//! Writes a `.pte`: describe the [`Program`], lay the file out, then stream the weights into it.

mod file;
mod memory;
mod method;
mod vulkan;
mod xnnpack;

use std::collections::BTreeMap;
use std::ops::Range;

use modelcut_manifests::Digest;

pub use file::ProgramFile;
pub use method::{Element, Extent, Method, Slot};
pub use vulkan::VulkanGraph;
pub use xnnpack::XnnpackGraph;

/// A run of bytes in the file, known by its length before its contents exist.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Blob(usize);

/// Methods, and the blobs that they share.
#[derive(Default)]
pub struct Program {
    methods: Vec<Method>,
    lengths: Vec<u64>,
    literals: BTreeMap<Vec<u8>, Blob>,
    /// For each blob that lies inside another, that one and the offset in it.
    parts: BTreeMap<Blob, (Blob, u64)>,
}

impl Program {
    /// Reserves a blob whose bytes will be streamed with [`ProgramFile::append`].
    pub fn reserve(&mut self, length: u64) -> Blob {
        self.lengths.push(length);
        Blob(self.lengths.len() - 1)
    }

    /// A small blob whose bytes are at hand. Equal bytes are stored once.
    pub fn literal(&mut self, bytes: &[u8]) -> Blob {
        if let Some(&blob) = self.literals.get(bytes) {
            return blob;
        }
        let blob = self.reserve(bytes.len() as u64);
        self.literals.insert(bytes.to_vec(), blob);
        blob
    }

    /// Some of the bytes of a reserved blob, for a delegate that cannot take it whole. They are stored once.
    pub fn part(&mut self, whole: Blob, bytes: Range<u64>) -> Blob {
        if bytes == (0..self.lengths[whole.0]) {
            return whole;
        }
        let part = self.reserve(bytes.end - bytes.start);
        self.parts.insert(part, (whole, bytes.start));
        part
    }

    pub fn add(&mut self, method: Method) {
        self.methods.push(method);
    }
}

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

/// Finishes a FlatBuffer with `identifier` after the root offset, and `header` after that.
///
/// The header's length must be a multiple of 8, or the tables would lose their alignment.
fn flatbuffer<T>(root: impl planus::WriteAsOffset<T>, identifier: &[u8; 4], header: &[u8]) -> Vec<u8> {
    // planus can write an identifier, but puts it before the root offset, where no reader looks.
    let mut builder = planus::Builder::new();
    let (offset, tables) = builder.finish(root, None).split_at(4);
    let inserted = [identifier, header, &[0; 4]].concat();
    let offset = u32::from_le_bytes([offset[0], offset[1], offset[2], offset[3]]) + inserted.len() as u32;
    [&offset.to_le_bytes(), &inserted[..], tables].concat()
}

/// A delegate's blob: the header that both backends use, with `magic`, then the finished `graph`.
fn delegate_blob(magic: &[u8; 4], graph: &[u8]) -> Vec<u8> {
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
