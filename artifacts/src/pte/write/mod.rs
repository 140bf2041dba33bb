//! Writes a `.pte`: describe the [`Program`], lay the file out, then stream the weights into it.

mod file;
mod memory;
mod method;
mod xnnpack;

use std::collections::BTreeMap;

use modelcut_manifests::Digest;

pub use file::ProgramFile;
pub use method::{Element, Extent, Method, Slot};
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

    pub fn add(&mut self, method: Method) {
        self.methods.push(method);
    }
}

/// A graph that a backend runs. It finds its weights by key, and a key is the digest of the bytes,
/// because backends cache packed weights by key across every model in a process.
pub trait Delegate: Send {
    fn backend(&self) -> &'static str;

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
