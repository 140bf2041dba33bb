//! The file as ranges of bytes, and the header that says where its program and segments are.

use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;

use super::Fault;

/// The most that one FlatBuffer can hold.
const MAX_TABLE_BYTES: u64 = 1 << 31;

pub trait Input: Read + Seek {}
impl<T: Read + Seek> Input for T {}

pub struct Source<'a> {
    input: &'a mut dyn Input,
    pub len: u64,
    /// Ranges may overlap, so reading is capped: the program, and the graphs inside or after it.
    allowance: u64,
}

/// Where the parts of the container are.
pub struct Header {
    pub program_bytes: u64,
    pub segment_base: u64,
    /// Zero where the header is too old to say.
    pub segment_bytes: u64,
}

impl<'a> Source<'a> {
    pub fn new(input: &'a mut dyn Input) -> Result<Self, Fault> {
        let len = input.seek(SeekFrom::End(0))?;
        Ok(Self { input, len, allowance: len.saturating_mul(3) })
    }

    pub fn read(&mut self, range: Range<u64>) -> Result<Vec<u8>, Fault> {
        if range.end > self.len {
            return Err(Fault::Truncated { expected: range.end, actual: self.len });
        }
        let len = range.end.saturating_sub(range.start);
        if len > MAX_TABLE_BYTES {
            return Err(Fault::TooLarge("2 GiB"));
        }
        self.allowance = self.allowance.checked_sub(len).ok_or_else(|| Fault::damaged("its graphs overlap"))?;
        self.input.seek(SeekFrom::Start(range.start))?;
        let mut bytes = vec![0; len as usize];
        self.input.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    pub fn header(&mut self) -> Result<Header, Fault> {
        let head = self.read(0..self.len.min(40))?;
        if head.get(4..8) != Some(b"ET12") {
            return Err(Fault::NotAProgram);
        }
        if head.get(8..12) != Some(b"eh00") {
            // Without segments there is no extended header, and the program is the whole file.
            return Ok(Header { program_bytes: self.len, segment_base: 0, segment_bytes: 0 });
        }
        let field = |range| integer(&head, range).ok_or(Fault::Truncated { expected: 40, actual: self.len });
        Ok(Header {
            program_bytes: field(16..24)?,
            segment_base: field(24..32)?,
            segment_bytes: if field(12..16)? >= 32 { field(32..40)? } else { 0 },
        })
    }
}

/// The little-endian integer in `range` of `bytes`.
pub fn integer(bytes: &[u8], range: Range<usize>) -> Option<u64> {
    Some(bytes.get(range)?.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)))
}
