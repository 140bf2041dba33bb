//! FlatBuffers that are read a page at a time, within a budget.
//!
//! A TFLite model may have 2 GB of weights between its tables, so it cannot be handed to `planus` as one slice. Fields go
//! by their places in `schemas/`. Offsets can be shared, so a small file can describe an enormous tree: all work is paid for.

use std::cell::{Cell, RefCell};
use std::collections::btree_map::{BTreeMap, Entry};
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;

use crate::fault::{Fault, part};

const PAGE_BYTES: u64 = 4096;
/// Tables share their layouts and name each other, so a byte is read several times.
const READS_OF_A_BYTE: u64 = 32;
/// Ten times what the tables of the largest models take.
const MAX_WORK: u64 = 256 << 20;
/// For the record that is made of a table, so that memory is bounded as well as time.
const TABLE_PRICE: u64 = 64;

pub trait Input: Read + Seek {}
impl<T: Read + Seek> Input for T {}

pub struct Pages<'a> {
    input: RefCell<&'a mut dyn Input>,
    pub len: u64,
    held: RefCell<BTreeMap<u64, Vec<u8>>>,
    allowance: Cell<u64>,
}

impl<'a> Pages<'a> {
    pub fn new(input: &'a mut dyn Input) -> Result<Self, Fault> {
        let len = input.seek(SeekFrom::End(0))?;
        let allowance = len.saturating_add(PAGE_BYTES).saturating_mul(READS_OF_A_BYTE).min(MAX_WORK).into();
        Ok(Self { input: input.into(), len, held: RefCell::default(), allowance })
    }

    fn spend(&self, bytes: u64) -> Result<(), Fault> {
        let left = self.allowance.get().checked_sub(bytes);
        self.allowance.set(left.unwrap_or(0));
        left.map(drop).ok_or(Fault::TooLarge("what a file of its size can hold"))
    }

    pub fn read(&self, range: Range<u64>) -> Result<Vec<u8>, Fault> {
        if range.end > self.len {
            return Err(Fault::Truncated { expected: range.end, actual: self.len });
        }
        self.spend(range.end.saturating_sub(range.start))?;
        let (mut bytes, mut at, mut held) = (Vec::new(), range.start, self.held.borrow_mut());
        while at < range.end {
            let start = at.saturating_sub(at % PAGE_BYTES);
            let page = match held.entry(start) {
                Entry::Occupied(page) => page.into_mut(),
                Entry::Vacant(slot) => slot.insert(self.load(start)?),
            };
            let end = range.end.min(start.saturating_add(PAGE_BYTES));
            bytes.extend_from_slice(&page[(at % PAGE_BYTES) as usize..end.saturating_sub(start) as usize]);
            at = end;
        }
        Ok(bytes)
    }

    fn load(&self, start: u64) -> Result<Vec<u8>, Fault> {
        self.spend(PAGE_BYTES)?;
        let (mut input, mut page) =
            (self.input.borrow_mut(), vec![0; self.len.saturating_sub(start).min(PAGE_BYTES) as usize]);
        input.seek(SeekFrom::Start(start))?;
        input.read_exact(&mut page)?;
        Ok(page)
    }
}

/// One FlatBuffer, and whatever follows it in its section.
pub struct Buffer<'a, 'b> {
    pub pages: &'a Pages<'b>,
    pub extent: Range<u64>,
}

impl<'b> Buffer<'_, 'b> {
    pub fn root(&self) -> Result<Table<'_, 'b>, Fault> {
        Table::at(self, self.follow(0)?)
    }

    /// Where `size` bytes at `offset` lie in the file.
    pub fn place(&self, offset: u64, size: u64) -> Result<Range<u64>, Fault> {
        part(&self.extent, offset, size, "an offset")
    }

    pub fn read(&self, offset: u64, size: u64) -> Result<Vec<u8>, Fault> {
        self.pages.read(self.place(offset, size)?)
    }

    fn unsigned(&self, offset: u64, size: u64) -> Result<u64, Fault> {
        Ok(self.read(offset, size)?.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)))
    }

    fn follow(&self, offset: u64) -> Result<u64, Fault> {
        Ok(offset.saturating_add(self.unsigned(offset, 4)?))
    }
}

pub struct Table<'a, 'b> {
    buffer: &'a Buffer<'a, 'b>,
    offset: u64,
    /// How far into the table each field is, in two bytes.
    layout: Vec<u8>,
}

impl<'a, 'b> Table<'a, 'b> {
    /// More than any of our tables declares.
    const MAX_FIELDS: u64 = 16;

    fn at(buffer: &'a Buffer<'a, 'b>, offset: u64) -> Result<Self, Fault> {
        buffer.pages.spend(TABLE_PRICE)?;
        let back = i64::from(buffer.unsigned(offset, 4)? as i32);
        let start = offset.checked_sub_signed(back).ok_or_else(|| Fault::damaged("an offset is out of bounds"))?;
        let size = buffer.unsigned(start, 2)?.checked_sub(4).ok_or_else(|| Fault::damaged("a table has no layout"))?;
        Ok(Self { buffer, offset, layout: buffer.read(start.saturating_add(4), size.min(Self::MAX_FIELDS * 2))? })
    }

    fn field(&self, place: usize) -> Option<u64> {
        let distance = u16::from_le_bytes(*self.layout.as_chunks().0.get(place)?);
        (distance != 0).then(|| self.offset.saturating_add(distance.into()))
    }

    /// The bits of a scalar of `size` bytes. `None` where it has its default.
    pub fn bits(&self, place: usize, size: u64) -> Result<Option<u64>, Fault> {
        self.field(place).map(|at| self.buffer.unsigned(at, size)).transpose()
    }

    /// One whose default is 0.
    pub fn number(&self, place: usize, size: u64) -> Result<u64, Fault> {
        Ok(self.bits(place, size)?.unwrap_or(0))
    }

    pub fn table(&self, place: usize) -> Result<Option<Self>, Fault> {
        self.field(place).map(|at| Self::at(self.buffer, self.buffer.follow(at)?)).transpose()
    }

    /// Its entries are not read. An absent one is empty.
    pub fn list(&self, place: usize) -> Result<List<'a, 'b>, Fault> {
        let buffer = self.buffer;
        let Some(at) = self.field(place) else { return Ok(List { buffer, offset: 0, len: 0 }) };
        let start = buffer.follow(at)?;
        Ok(List { buffer, offset: start.saturating_add(4), len: buffer.unsigned(start, 4)? })
    }

    pub fn text(&self, place: usize) -> Result<String, Fault> {
        let List { offset, len, .. } = self.list(place)?;
        Ok(String::from_utf8_lossy(&self.buffer.read(offset, len)?).into_owned())
    }

    pub fn integers(&self, place: usize) -> Result<Vec<i32>, Fault> {
        let List { offset, len, .. } = self.list(place)?;
        let bytes = self.buffer.read(offset, len.saturating_mul(4))?;
        Ok(bytes.as_chunks().0.iter().copied().map(i32::from_le_bytes).collect())
    }
}

#[derive(Clone, Copy)]
pub struct List<'a, 'b> {
    buffer: &'a Buffer<'a, 'b>,
    pub offset: u64,
    pub len: u64,
}

impl<'a, 'b> List<'a, 'b> {
    /// The table that an index from the file names.
    pub fn entry(self, index: u64, what: &str) -> Result<Table<'a, 'b>, Fault> {
        if index >= self.len {
            return Err(Fault::absent(what));
        }
        Table::at(self.buffer, self.buffer.follow(self.offset.saturating_add(index.saturating_mul(4)))?)
    }

    pub fn map<T>(self, mut read: impl FnMut(Table<'a, 'b>) -> Result<T, Fault>) -> Result<Vec<T>, Fault> {
        (0..self.len).map(|index| read(self.entry(index, "table")?)).collect()
    }
}
