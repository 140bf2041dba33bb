//! A stored tensor as rows of numbers, whichever way it is turned and however its integers are packed.

use std::ops::Range;

use half::f16;
use safetensors::tensor::Dtype;

use crate::error::Result;
use crate::ir::Stored;

pub const MISFIT: &str = "check that config.json belongs to these weights, and that their format is one that exports";

/// Packed integers fill 32-bit words from the lowest bit on, and may go on in the next word.
#[derive(Clone, Copy)]
pub enum Packing {
    None,
    /// Those of a row share words, with so many bits each.
    Across(usize),
    /// Those of a column do.
    Down(usize),
    /// AWQ's: four bits down, with the even rows in the lower half of a word.
    Interleaved,
}

pub struct Table {
    pub tensor: Stored,
    /// Whether a stored row is a column.
    is_transposed: bool,
    packing: Packing,
    pub shape: [usize; 2],
}

/// A list is a column, and a lone number is both.
pub fn sides(tensor: &Stored) -> Result<[usize; 2]> {
    match tensor.shape[..] {
        [] => Ok([1, 1]),
        [rows] if rows > 0 => Ok([rows, 1]),
        [rows, columns] if rows * columns > 0 => Ok([rows, columns]),
        _ => Err(tensor.error(&format!("has shape {:?}, which is no matrix", tensor.shape), MISFIT)),
    }
}

impl Table {
    pub fn plain(tensor: Stored) -> Result<Self> {
        let shape = sides(&tensor)?;
        Self::new(tensor, false, Packing::None, shape)
    }

    pub fn transposed(tensor: Stored) -> Result<Self> {
        let [columns, rows] = sides(&tensor)?;
        Self::new(tensor, true, Packing::None, [rows, columns])
    }

    /// Refuses a tensor that does not hold so many numbers in this way.
    pub fn new(tensor: Stored, is_transposed: bool, packing: Packing, shape: [usize; 2]) -> Result<Self> {
        use Dtype::{F8_E4M3, F8_E5M2, I8, I32, I64, U8, U32};
        let table = Self { tensor, is_transposed, packing, shape };
        let is_readable = match packing {
            Packing::None => {
                table.tensor.is_float() || [F8_E4M3, F8_E5M2, I8, I32, I64, U8].contains(&table.tensor.dtype)
            }
            Packing::Across(bits) | Packing::Down(bits) if !(1..=8).contains(&bits) => false,
            _ => [I32, U32].contains(&table.tensor.dtype),
        };
        let mut stored = sides(&table.tensor)?;
        if is_transposed {
            stored.reverse();
        }
        if is_readable && stored == table.words() {
            return Ok(table);
        }
        let Stored { dtype, shape: found, .. } = &table.tensor;
        Err(table.tensor.error(&format!("is {dtype} of shape {found:?}, which does not unpack to {shape:?}"), MISFIT))
    }

    pub fn all(&self) -> Result<Vec<f32>> {
        self.rows(0..self.shape[0])
    }

    pub fn rows(&self, rows: Range<usize>) -> Result<Vec<f32>> {
        let (bits, words) = match self.packing {
            Packing::None => return self.lines(rows, |elements| self.numbers(elements)),
            Packing::Across(bits) => (bits, rows.clone()),
            Packing::Down(bits) => (bits, rows.start * bits / 32..(rows.end * bits).div_ceil(32)),
            Packing::Interleaved => (4, rows.start / 8..rows.end.div_ceil(8)),
        };
        let (first, width) = (words.start, self.words()[1]);
        let words = self.lines(words, |elements| self.tensor.read_as::<u32>(elements))?;
        // The integer at this bit of the words that begin at `start`, and lie `step` apart.
        let integer = |start: usize, step: usize, bit: usize| {
            let word = |index: usize| u64::from(words.get(start + index * step).copied().unwrap_or(0));
            ((word(bit / 32) | word(bit / 32 + 1) << 32) >> (bit % 32) & ((1 << bits) - 1)) as f32
        };
        let at = |row: usize, column: usize| match self.packing {
            Packing::Down(_) => integer(column, width, row * bits - first * 32),
            Packing::Interleaved => integer(column, width, (row / 8 - first) * 32 + row % 2 * 16 + row % 8 / 2 * 4),
            _ => integer((row - first) * width, 1, column * bits),
        };
        Ok(rows.flat_map(|row| (0..self.shape[1]).map(move |column| at(row, column))).collect())
    }

    /// The rows and columns of its stored elements, once they are turned.
    fn words(&self) -> [usize; 2] {
        let (words, [rows, columns]) = (|count: usize, bits| count.saturating_mul(bits).div_ceil(32), self.shape);
        match self.packing {
            Packing::None => [rows, columns],
            Packing::Across(bits) => [rows, words(columns, bits)],
            Packing::Down(bits) => [words(rows, bits), columns],
            Packing::Interleaved => [words(rows, 4), columns],
        }
    }

    /// Some rows of those.
    fn lines<T: Copy>(&self, rows: Range<usize>, read: impl Fn(Range<usize>) -> Result<Vec<T>>) -> Result<Vec<T>> {
        let [height, width] = self.words();
        if !self.is_transposed {
            return read(rows.start * width..rows.end * width);
        }
        let columns = (0..width).map(|column| read(column * height + rows.start..column * height + rows.end));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        Ok((0..rows.len()).flat_map(|row| columns.iter().map(move |column| column[row])).collect())
    }

    fn numbers(&self, elements: Range<usize>) -> Result<Vec<f32>> {
        fn widened<T: bytemuck::Pod>(tensor: &Stored, elements: Range<usize>, widen: fn(T) -> f32) -> Result<Vec<f32>> {
            Ok(tensor.read_as(elements)?.into_iter().map(widen).collect())
        }
        let tensor = &self.tensor;
        match tensor.dtype {
            Dtype::U8 => widened::<u8>(tensor, elements, f32::from),
            Dtype::I8 => widened::<i8>(tensor, elements, f32::from),
            Dtype::I32 => widened(tensor, elements, |integer: i32| integer as f32),
            Dtype::I64 => widened(tensor, elements, |integer: i64| integer as f32),
            // The upper half of an fp16.
            Dtype::F8_E5M2 => widened(tensor, elements, |byte: u8| f16::from_bits(u16::from(byte) << 8).to_f32()),
            // One bit lower in an fp16, its exponent is read as 8 too small. It has no infinity.
            Dtype::F8_E4M3 => widened(tensor, elements, |byte: u8| match u16::from(byte) {
                0x7f | 0xff => f32::NAN,
                byte => f16::from_bits((byte & 0x80) << 8 | (byte & 0x7f) << 7).to_f32() * 256.0,
            }),
            _ => tensor.read(elements),
        }
    }
}
