//! Parses the header of any version of GGUF, in either byte order. The file is not trusted.

#![deny(clippy::arithmetic_side_effects)]

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufReader, Read, Take};
use std::path::Path;

use modelcut_io::{AtPath, Error};

use super::spec::{ALIGNMENT, MAGIC, kind};
use super::{Entry, Header, Tensor, TensorType};
use crate::identify::damaged;

/// The largest vocabularies take about 20 MB.
const MAX_HEADER_BYTES: u64 = 256 << 20;
/// Of keys, and of tensors. The largest models have a few thousand.
const MAX_ITEMS: u64 = 1 << 18;
const MAX_DIMENSIONS: u32 = 8;
const MAX_NESTING: usize = 8;

impl Header {
    pub fn read(path: &Path) -> Result<Self, Error> {
        Self::from_reader(BufReader::new(File::open(path).at(path)?)).map_err(|error| damaged(path, &error))
    }

    /// For a file that is open at its start.
    pub fn from_reader(file: impl Read) -> io::Result<Self> {
        let mut reader = Reader { file: file.take(MAX_HEADER_BYTES), version: 0, is_big_endian: false };
        match reader.header() {
            Err(_) if reader.file.limit() == 0 => Err(io::Error::other("it is past the limit of 256 MiB")),
            result => result,
        }
    }
}

struct Reader<R> {
    file: Take<R>,
    version: u32,
    is_big_endian: bool,
}

impl<R: Read> Reader<R> {
    fn header(&mut self) -> io::Result<Header> {
        if self.bytes()? != MAGIC {
            return Err(io::Error::other("it does not start with GGUF"));
        }
        // Only the version tells the byte order.
        let version = self.u32()?;
        self.is_big_endian = version & 0xffff == 0;
        self.version = if self.is_big_endian { version.swap_bytes() } else { version };
        if !(1..=3).contains(&self.version) {
            return Err(io::Error::other(format!("GGUF version {} is not 1, 2 or 3", self.version)));
        }
        let (tensors, entries) = (self.length()?, self.length()?);
        if tensors.max(entries) > MAX_ITEMS {
            return Err(io::Error::other(format!("it lists more than {MAX_ITEMS} tensors or keys")));
        }
        let (metadata, types): (Vec<_>, Vec<_>) =
            (0..entries).map(|_| self.keyed_entry()).collect::<io::Result<_>>()?;
        let tensors: Vec<_> = (0..tensors).map(|_| self.tensor()).collect::<io::Result<_>>()?;
        refuse_duplicates(metadata.iter().map(|(key, _)| key))?;
        refuse_duplicates(tensors.iter().map(|tensor| &tensor.name))?;

        let (version, is_big_endian, bytes) =
            (self.version, self.is_big_endian, MAX_HEADER_BYTES.saturating_sub(self.file.limit()));
        let header = Header { version, is_big_endian, metadata, types, tensors, bytes, data_start: 0 };
        let alignment = header.integer("general.alignment").unwrap_or(ALIGNMENT);
        let data_start = bytes.checked_next_multiple_of(alignment);
        Ok(Header { data_start: data_start.ok_or_else(|| io::Error::other("its alignment is 0"))?, ..header })
    }

    fn tensor(&mut self) -> io::Result<Tensor> {
        let (name, rank) = (self.text()?, self.u32()?);
        if rank > MAX_DIMENSIONS {
            return Err(io::Error::other(format!("a tensor has {rank} dimensions")));
        }
        let dims: Vec<u64> = (0..rank).map(|_| self.length()).collect::<io::Result<_>>()?;
        let (dtype, offset) = (TensorType(self.u32()?), self.u64()?);
        match (dims.first().copied().unwrap_or(1), dtype.block()) {
            (row, Some((block, _))) if !row.is_multiple_of(block) => {
                Err(io::Error::other(format!("a tensor's rows of {row} do not make whole blocks of {dtype}")))
            }
            _ => Ok(Tensor { name, dims, dtype, offset }),
        }
    }

    /// With the name of its type.
    fn keyed_entry(&mut self) -> io::Result<((String, Entry), String)> {
        let (key, kind) = (self.text()?, self.u32()?);
        let name = |kind| kind::NAMES.get(kind as usize).copied().unwrap_or_default();
        if kind == kind::ARRAY {
            let kind = self.u32()?;
            return Ok(((key, self.array(kind, 0)?), format!("[{}]", name(kind))));
        }
        Ok(((key, self.entry(kind, 0)?), name(kind).to_owned()))
    }

    fn array(&mut self, kind: u32, depth: usize) -> io::Result<Entry> {
        let length = self.length()?;
        // Each element takes a byte at least.
        if length > self.file.limit() {
            return Err(io::Error::other(format!("an array has {length} elements")));
        }
        (0..length).try_for_each(|_| self.entry(kind, depth.saturating_add(1)).map(drop))?;
        Ok(Entry::Array { length })
    }

    fn entry(&mut self, kind: u32, depth: usize) -> io::Result<Entry> {
        Ok(match kind {
            kind::U8 => Entry::Unsigned(u8::from_le_bytes(self.number()?).into()),
            kind::U16 => Entry::Unsigned(u16::from_le_bytes(self.number()?).into()),
            kind::U32 => Entry::Unsigned(self.u32()?.into()),
            kind::U64 => Entry::Unsigned(self.u64()?),
            kind::I8 => Entry::Signed(i8::from_le_bytes(self.number()?).into()),
            kind::I16 => Entry::Signed(i16::from_le_bytes(self.number()?).into()),
            kind::I32 => Entry::Signed(i32::from_le_bytes(self.number()?).into()),
            kind::I64 => Entry::Signed(i64::from_le_bytes(self.number()?)),
            kind::F32 => Entry::Float(f32::from_le_bytes(self.number()?).into()),
            kind::F64 => Entry::Float(f64::from_le_bytes(self.number()?)),
            kind::BOOL => Entry::Bool(self.bytes()? != [0]),
            kind::STRING => Entry::Text(self.text()?),
            kind::ARRAY if depth < MAX_NESTING => self.u32().and_then(|kind| self.array(kind, depth))?,
            kind::ARRAY => return Err(io::Error::other(format!("arrays are nested more than {MAX_NESTING} deep"))),
            _ => return Err(io::Error::other(format!("a value has the unknown type {kind}"))),
        })
    }

    /// Grows with what is really there, whatever length is claimed.
    fn text(&mut self) -> io::Result<String> {
        let (length, mut bytes) = (self.length()?, Vec::new());
        if self.file.by_ref().take(length).read_to_end(&mut bytes)? as u64 != length {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// Version 1 counted in 32 bits.
    fn length(&mut self) -> io::Result<u64> {
        if self.version == 1 { self.u32().map(u64::from) } else { self.u64() }
    }

    fn u32(&mut self) -> io::Result<u32> {
        self.number().map(u32::from_le_bytes)
    }

    fn u64(&mut self) -> io::Result<u64> {
        self.number().map(u64::from_le_bytes)
    }

    /// The lowest byte first.
    fn number<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let mut bytes = self.bytes()?;
        if self.is_big_endian {
            bytes.reverse();
        }
        Ok(bytes)
    }

    fn bytes<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.file.read_exact(&mut bytes).map(|()| bytes)
    }
}

/// llama.cpp refuses them too, and two readers could each believe a different one.
fn refuse_duplicates<'a>(mut names: impl Iterator<Item = &'a String>) -> io::Result<()> {
    let mut seen = HashSet::new();
    match names.find(|name| !seen.insert(*name)) {
        Some(name) => Err(io::Error::other(format!("{:?} is listed twice", name.chars().take(80).collect::<String>()))),
        None => Ok(()),
    }
}
