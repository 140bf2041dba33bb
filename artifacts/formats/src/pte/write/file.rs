//! The container: header, program, then segments at offsets fixed before any weight is read.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Seek, SeekFrom, Write};
use std::ops::Range;

use modelcut_manifests::{Digest, Hasher};

use super::blob::{Blob, Delegate};
use super::method::Method;
use crate::flatbuffer;
use crate::tables::program as table;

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

const SEGMENT_ALIGNMENT: u64 = 128;
const HEADER_BYTES: u32 = 32;

/// A file that is laid out and waits for the bytes of its reserved blobs, in any order.
pub struct ProgramFile<W> {
    out: W,
    layout: Layout,
    /// Where the segments start in the file.
    base: u64,
    filled: Vec<(u64, Hasher)>,
}

impl<W: Write + Seek> ProgramFile<W> {
    pub fn create(mut program: Program, out: W) -> io::Result<Self> {
        let literals = std::mem::take(&mut program.literals);
        let layout = Layout::of(program);
        // Real keys are as long as these, and equal ones only make the program shorter.
        let base = aligned(layout.header_and_program(&stand_in_key, 0).len() as u64);
        let filled = vec![(0, Hasher::default()); layout.program.lengths.len()];
        let mut file = Self { out, layout, base, filled };
        literals.iter().try_for_each(|(bytes, &blob)| file.append(blob, bytes))?;
        Ok(file)
    }

    pub fn append(&mut self, blob: Blob, bytes: &[u8]) -> io::Result<()> {
        let (written, hasher) = &mut self.filled[blob.0];
        if *written + bytes.len() as u64 > self.layout.program.lengths[blob.0] {
            return Err(io::Error::other("a blob is longer than the space reserved for it"));
        }
        if let Some(offset) = self.layout.offsets.get(&blob) {
            self.out.seek(SeekFrom::Start(self.base + offset + *written))?;
            self.out.write_all(bytes)?;
        }
        if self.layout.hashed.contains(&blob) {
            hasher.update(bytes);
        }
        *written += bytes.len() as u64;
        Ok(())
    }

    /// Writes all that depends on the keys: the delegates and the program itself.
    pub fn finish(self) -> io::Result<W> {
        let Self { mut out, layout, base, filled } = self;
        let Program { lengths, parts, .. } = &layout.program;
        if (0..lengths.len()).any(|blob| filled[blob].0 != lengths[blob] && !parts.contains_key(&Blob(blob))) {
            return Err(io::Error::other("a blob is shorter than the space reserved for it"));
        }
        let keys: Vec<Digest> = filled.into_iter().map(|(_, hasher)| hasher.finish()).collect();
        let key = |blob: Blob| match parts.get(&blob) {
            Some((whole, offset)) => Digest::of(format!("{} {offset} {}", keys[whole.0], lengths[blob.0])),
            None => keys[blob.0],
        };

        // With no delegate the file ends in the constant segment's padding, which nothing else writes.
        out.seek(SeekFrom::Start(base + layout.constant_bytes - 1))?;
        out.write_all(&[0])?;
        for (delegate, segment) in layout.delegates().zip(&layout.delegate_segments) {
            out.seek(SeekFrom::Start(base + segment.offset))?;
            out.write_all(&delegate.serialize(&key))?;
        }
        out.rewind()?;
        out.write_all(&layout.header_and_program(&key, base))?;
        Ok(out)
    }
}

/// Where everything lies, counted from the first segment.
struct Layout {
    program: Program,
    /// Blobs that kernels read, which make up the constant segment.
    constants: Vec<Blob>,
    constant_bytes: u64,
    /// Blobs that delegates find by key. One that kernels read as well is stored once:
    /// its segment lies inside the constant segment.
    named: BTreeSet<Blob>,
    /// The named blobs, with each part replaced by its whole.
    hashed: BTreeSet<Blob>,
    offsets: BTreeMap<Blob, u64>,
    delegate_segments: Vec<table::Segment>,
    bytes: u64,
}

impl Layout {
    fn of(program: Program) -> Self {
        let delegates = || program.methods.iter().flat_map(Method::delegates);
        let constants: BTreeSet<Blob> = program.methods.iter().flat_map(Method::constants).collect();
        let named: BTreeSet<Blob> = delegates().flat_map(Delegate::blobs).collect();
        let hashed: BTreeSet<Blob> =
            named.iter().map(|blob| program.parts.get(blob).map_or(*blob, |part| part.0)).collect();

        let mut bytes = 0;
        let mut place = |size: u64| {
            let offset = aligned(bytes);
            bytes = offset + size;
            offset
        };
        let mut offsets: BTreeMap<_, _> =
            constants.iter().map(|&blob| (blob, place(program.lengths[blob.0]))).collect();
        // Vector kernels may read a little past the last constant.
        let constant_bytes = place(SEGMENT_ALIGNMENT) + SEGMENT_ALIGNMENT;
        offsets.extend(hashed.difference(&constants).map(|&blob| (blob, place(program.lengths[blob.0]))));
        for (&part, (whole, offset)) in program.parts.iter().filter(|(part, _)| named.contains(part)) {
            offsets.insert(part, offsets[whole] + offset);
        }
        let sizes = delegates().map(|delegate| delegate.serialize(&stand_in_key).len() as u64);
        let delegate_segments = sizes.map(|size| table::Segment { offset: place(size), size }).collect();

        let constants = constants.into_iter().collect();
        Self { program, constants, constant_bytes, named, hashed, offsets, delegate_segments, bytes }
    }

    fn delegates(&self) -> impl Iterator<Item = &dyn Delegate> {
        self.program.methods.iter().flat_map(Method::delegates)
    }

    fn header_and_program(&self, key: &dyn Fn(Blob) -> Digest, base: u64) -> Vec<u8> {
        let mut segments = vec![table::Segment { offset: 0, size: self.constant_bytes }];

        // Constant 0 means "none", so the numbering starts at 1.
        let constant_index = |blob| self.constants.partition_point(|&earlier| earlier <= blob) as u32;
        let constant_offsets = [0].into_iter().chain(self.constants.iter().map(|blob| self.offsets[blob])).collect();

        let mut first_segment = segments.len();
        let mut plans = Vec::new();
        for method in &self.program.methods {
            plans.push(method.table(&constant_index, first_segment));
            first_segment += method.delegates().count();
        }
        segments.extend(self.delegate_segments.iter().cloned());

        let by_key: BTreeMap<Digest, Blob> = self.named.iter().map(|&blob| (key(blob), blob)).collect();
        let mut in_file_order: Vec<_> = by_key.into_iter().collect();
        in_file_order.sort_by_key(|(_, blob)| self.offsets[blob]);
        let mut named_data = Vec::new();
        for (key, blob) in in_file_order {
            named_data.push(table::NamedSegment { key: Some(key.to_string()), segment_index: segments.len() as u32 });
            segments.push(table::Segment { offset: self.offsets[&blob], size: self.program.lengths[blob.0] });
        }

        let program = table::Program {
            version: 0,
            execution_plan: Some(plans),
            constant_buffer: Some(Vec::new()),
            backend_delegate_data: Some(Vec::new()),
            segments: Some(segments),
            constant_segment: Some(Box::new(table::SegmentParts { segment_index: 0, offsets: Some(constant_offsets) })),
            mutable_data_segments: Some(Vec::new()),
            named_data: Some(named_data),
        };
        let mut bytes = flatbuffer::finish(planus::Builder::new(), &program, b"ET12", &[0; HEADER_BYTES as usize]);
        let sizes = [bytes.len() as u64, base, self.bytes].map(u64::to_le_bytes);
        let header = [b"eh00", &HEADER_BYTES.to_le_bytes(), sizes.as_flattened()].concat();
        bytes[8..][..header.len()].copy_from_slice(&header);
        bytes
    }
}

fn stand_in_key(blob: Blob) -> Digest {
    Digest::of(blob.0.to_le_bytes())
}

fn aligned(offset: u64) -> u64 {
    offset.next_multiple_of(SEGMENT_ALIGNMENT)
}
