//! Xet, the Hub's storage for large files. It cuts a file into chunks by their contents, keeps runs of those as
//! *xorbs*, and names everything by a tree of keyed BLAKE3 hashes. A *shard* tells it which xorbs make up a file.

use std::fmt;
use std::io::{self, Read};

use modelcut_manifests::Digest;

const SMALLEST_CHUNK: usize = 8 << 10;
const LARGEST_CHUNK: usize = 128 << 10;
/// A chunk ends where the rolling hash has none of these bits.
const BOUNDARY: u64 = 0xffff << 48;
/// The rolling hash depends on this many bytes.
const WINDOW: usize = 64;
/// So many of the largest chunks, with their headers, stay under the limit of 64 MiB.
const CHUNKS_IN_A_XORB: usize = 500;

const CHUNK_KEY: [u8; 32] = *b"\x66\x97\xf5\x77\x5b\x95\x50\xde\x31\x35\xcb\xac\xa5\x97\x18\x1c\
    \x9d\xe4\x21\x10\x9b\xeb\x2b\x58\xb4\xd0\xb0\x4b\x93\xad\xf2\x29";
const NODE_KEY: [u8; 32] = *b"\x01\x7e\xc5\xc7\xa5\x47\x29\x96\xfd\x94\x66\x66\xb4\x8a\x02\xe6\
    \x5d\xdd\x53\x6f\x37\xc7\x6d\xd2\xf8\x63\x52\xe6\x4a\x53\x71\x3f";
const RANGE_KEY: [u8; 32] = *b"\x7f\x18\x57\xd6\xce\x56\xed\x66\x12\x7f\xf9\x13\xe7\xa5\xc3\xf3\
    \xa4\xcd\x26\xd5\xb5\xdb\x49\xe6\x41\x24\x98\x7f\x28\xfb\x94\xc3";
const SHARD_MAGIC: [u8; 32] =
    *b"HFRepoMetaData\x00\x55\x69\x67\x45\x6a\x7b\x81\x57\x83\xa5\xbd\xd9\x5c\xcd\xd1\x4a\xa9";
const SHARD_VERSION: usize = 2;
const HAS_PROOFS_AND_SHA256: usize = 0b11 << 30;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Hash([u8; 32]);

/// A chunk, or a node of the tree above some.
#[derive(Clone, Copy)]
pub struct Node {
    pub hash: Hash,
    pub bytes: usize,
}

/// Neighbouring chunks of a file, which are stored together.
pub struct Xorb<'a>(&'a [Node]);

pub fn chunks(mut file: impl Read) -> io::Result<Vec<Node>> {
    let (mut chunks, mut ahead) = (Vec::new(), Vec::new());
    loop {
        file.by_ref().take((LARGEST_CHUNK - ahead.len()) as u64).read_to_end(&mut ahead)?;
        if ahead.is_empty() {
            return Ok(chunks);
        }
        let bytes = first_boundary(&ahead).unwrap_or(ahead.len());
        chunks.push(Node::of_chunk(&ahead[..bytes]));
        ahead.drain(..bytes);
    }
}

fn first_boundary(data: &[u8]) -> Option<usize> {
    let (before, rest) = data.split_at_checked(SMALLEST_CHUNK - 1)?;
    let mut rolling = gearhash::Hasher::default();
    rolling.update(&before[before.len() - WINDOW..]);
    Some(before.len() + rolling.next_match(rest, BOUNDARY)?)
}

pub fn file_hash(chunks: &[Node]) -> Hash {
    if chunks.is_empty() { Hash::default() } else { Hash::of(&[0; 32], root(chunks).hash.0) }
}

/// Joins three to nine nodes at a time, up to one whose hash is a multiple of four, until one is left.
fn root(nodes: &[Node]) -> Node {
    if let [root] = nodes {
        return *root;
    }
    let (mut parents, mut rest) = (Vec::new(), nodes);
    while !rest.is_empty() || parents.is_empty() {
        let most = rest.len().min(9);
        let count = (3..most).find(|count| rest[count - 1].hash.0[24].is_multiple_of(4)).unwrap_or(most);
        let (children, later) = rest.split_at(count);
        let listing: String = children.iter().map(|child| format!("{} : {}\n", child.hash, child.bytes)).collect();
        parents.push(Node { hash: Hash::of(&NODE_KEY, listing), bytes: children.iter().map(|it| it.bytes).sum() });
        rest = later;
    }
    root(&parents)
}

pub fn xorbs(chunks: &[Node]) -> impl ExactSizeIterator<Item = Xorb<'_>> {
    chunks.chunks(CHUNKS_IN_A_XORB).map(Xorb)
}

/// Every row is a hash and four numbers. The file's rows come first, and then each xorb's.
pub fn shard(chunks: &[Node], sha256: Digest) -> Vec<u8> {
    let mut shard = Vec::new();
    let mut row = |hash: Hash, numbers: [usize; 4]| {
        shard.extend(hash.0.into_iter().chain(numbers.into_iter().flat_map(|number| (number as u32).to_le_bytes())));
    };
    let end = Hash([0xff; 32]);
    row(Hash(SHARD_MAGIC), [SHARD_VERSION, 0, 0, 0]);
    row(file_hash(chunks), [HAS_PROOFS_AND_SHA256, xorbs(chunks).len(), 0, 0]);
    xorbs(chunks).for_each(|xorb| row(xorb.root().hash, [0, xorb.root().bytes, 0, xorb.0.len()]));
    xorbs(chunks).for_each(|xorb| row(xorb.proof(), [0; 4]));
    row(Hash(swap_words(sha256.bytes())), [0; 4]);
    row(end, [0; 4]);
    for xorb in xorbs(chunks) {
        row(xorb.root().hash, [0, xorb.0.len(), xorb.root().bytes, 0]);
        let mut start = 0;
        for chunk in xorb.0 {
            row(chunk.hash, [start, chunk.bytes, 0, 0]);
            start += chunk.bytes;
        }
    }
    row(end, [0; 4]);
    shard
}

impl Xorb<'_> {
    pub fn root(&self) -> Node {
        root(self.0)
    }

    /// Reads its chunks from where `file` stands, and puts a header before each. `None` if they have changed.
    pub fn serialize(&self, file: &mut impl Read) -> io::Result<Option<Vec<u8>>> {
        let mut xorb = Vec::new();
        for chunk in self.0 {
            let mut data = vec![0; chunk.bytes];
            file.read_exact(&mut data)?;
            if Node::of_chunk(&data).hash != chunk.hash {
                return Ok(None);
            }
            // Version 0 and the stored length; no compression and the true length.
            let half = ((chunk.bytes as u32) << 8).to_le_bytes();
            xorb.extend([&half[..], &half, &data].concat());
        }
        Ok(Some(xorb))
    }

    /// Shows that the sender has the chunks, and not only the xorb's name.
    fn proof(&self) -> Hash {
        Hash::of(&RANGE_KEY, Vec::from_iter(self.0.iter().flat_map(|chunk| chunk.hash.0)))
    }
}

impl Node {
    fn of_chunk(data: &[u8]) -> Self {
        Self { hash: Hash::of(&CHUNK_KEY, data), bytes: data.len() }
    }
}

impl Hash {
    fn of(key: &[u8; 32], data: impl AsRef<[u8]>) -> Self {
        Self(blake3::keyed_hash(key, data.as_ref()).into())
    }
}

impl fmt::Display for Hash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(swap_words(self.0)))
    }
}

/// Xet writes a hash as four little-endian words.
fn swap_words(mut bytes: [u8; 32]) -> [u8; 32] {
    bytes.chunks_mut(8).for_each(<[u8]>::reverse);
    bytes
}
