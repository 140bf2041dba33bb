//! Matrices cut into tiles that any GPU can hold, and the order in which the Vulkan backend wants their scales.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::ops::Range;

use modelcut_formats::pte::write::{Blob, Program, ProgramFile};
use modelcut_manifests::Precision;

use crate::ir::{Weight, WeightId};
use crate::quant::{Encoded, Int4, encoded_bytes};
use crate::target::executorch::store::Repacked;
use crate::target::executorch::{Placed, Store};

/// The most rows or columns in a tile: the side of 2-D texture that Vulkan guarantees.
///
/// The backend puts a larger matrix in a buffer, where a shader for fp32 activations would misread fp16 weights.
pub const SIDE: usize = 4096;
/// A multiple of the group of every 4-bit form, but for the one that has a group a row.
const WHOLE_GROUPS: usize = 256;

/// Cuts a dimension into nearly equal runs of whole groups. Equal lengths are always cut alike,
/// so the shards that one layer writes are the shards that the next one reads.
pub fn bands(length: usize) -> impl Iterator<Item = Range<usize>> {
    let step = length.div_ceil(length.div_ceil(SIDE)).next_multiple_of(WHOLE_GROUPS);
    (0..length).step_by(step).map(move |start| start..length.min(start + step))
}

pub type Tiles = Vec<Vec<Tile>>;

#[derive(Clone)]
pub struct Tile {
    pub rows: Range<usize>,
    pub columns: Range<usize>,
    pub precision: Precision,
    pub data: Blob,
    /// Floats: one a row for 8 bits, [`Tile::group_shape`] for 4.
    pub scales: Option<Blob>,
    /// For 4 bits, each group's sum of levels, which cancels the zero point of activations that are rounded.
    pub sums: Option<Blob>,
}

impl Tile {
    /// The matrix in bands of rows, each cut into bands of columns. `known` has those that are already repacked.
    pub fn place(id: WeightId, with_sums: bool, store: &mut Store, known: &mut BTreeMap<WeightId, Tiles>) -> Tiles {
        let (weight, precision) = (&store.quantized.model.weights[id], store.quantized.plan.of(id));
        // Runs of whole rows need no bytes of their own, so a tied word table is still stored once.
        let whole = (weight.columns <= SIDE).then(|| store.place(id));
        if let Some(whole) = whole.filter(|_| !precision.is_int4()) {
            return bands(weight.rows).map(|rows| vec![Self::part_of(whole, rows, &mut store.program)]).collect();
        }
        let repack = || {
            let tiled = Tiled::reserve(weight, precision, whole, with_sums, &mut store.program);
            let tiles = tiled.bands.iter().map(|band| band.iter().map(|it| it.tile.clone()).collect()).collect();
            store.repacked.insert(id, Box::new(tiled));
            tiles
        };
        known.entry(id).or_insert_with(repack).clone()
    }

    fn part_of(whole: Placed, rows: Range<usize>, program: &mut Program) -> Self {
        let Placed { columns, precision, .. } = whole;
        let [start, end] = [rows.start, rows.end].map(|rows| encoded_bytes(rows, columns, precision));
        let data = program.part(whole.data, start.0..end.0);
        let scales = (precision == Precision::Int8).then(|| program.part(whole.scales, start.1..end.1));
        Self { rows, columns: 0..columns, precision, data, scales, sums: None }
    }

    /// Where a matrix has a scale for each row, each tile of the row repeats it.
    pub fn form(&self) -> Option<Int4> {
        Int4::of(self.precision, self.columns.len())
    }

    /// Groups by rows, with the rows padded to whole texels.
    pub fn group_shape(&self, form: Int4) -> [usize; 2] {
        [form.groups, self.rows.len().next_multiple_of(4)]
    }
}

/// A matrix whose rows are dealt out to its tiles as they are encoded.
struct Tiled {
    /// Of one row's data and scales.
    row_bytes: (u64, u64),
    /// Otherwise the tiles have only their scales and sums to themselves.
    owns_data: bool,
    bands: Vec<Vec<TileBuffer>>,
    rows_done: usize,
}

/// A tile, with what it has been dealt and has not yet written.
struct TileBuffer {
    tile: Tile,
    data: Vec<u8>,
    scales: Vec<[u8; 4]>,
    sums: Vec<[u8; 4]>,
}

impl Tiled {
    fn reserve(
        weight: &Weight,
        precision: Precision,
        whole: Option<Placed>,
        with_sums: bool,
        program: &mut Program,
    ) -> Self {
        let mut buffer = |rows: Range<usize>, columns: Range<usize>| {
            let data = match whole {
                Some(whole) => Tile::part_of(whole, rows.clone(), program).data,
                None => program.reserve(encoded_bytes(rows.len(), columns.len(), precision).0),
            };
            let mut tile = Tile { rows, columns, precision, data, scales: None, sums: None };
            let scales = tile.form().map_or(tile.rows.len(), |form| tile.group_shape(form).iter().product());
            tile.scales = (precision >= Precision::Int8).then(|| program.reserve(4 * scales as u64));
            tile.sums = with_sums.then(|| program.reserve(4 * scales as u64));
            TileBuffer { tile, data: Vec::new(), scales: Vec::new(), sums: Vec::new() }
        };
        let band = |rows: Range<usize>| bands(weight.columns).map(|columns| buffer(rows.clone(), columns)).collect();
        let bands = bands(weight.rows).map(band).collect();
        Self { row_bytes: encoded_bytes(1, weight.columns, precision), owns_data: whole.is_none(), bands, rows_done: 0 }
    }
}

impl Repacked for Tiled {
    fn append(&mut self, encoded: &Encoded, file: &mut ProgramFile<&File>) -> io::Result<()> {
        let (data_bytes, scale_bytes) = (self.row_bytes.0 as usize, self.row_bytes.1 as usize);
        let block = self.rows_done..self.rows_done + encoded.data.len() / data_bytes;
        self.rows_done = block.end;
        for buffer in self.bands.iter_mut().flatten() {
            let rows = buffer.tile.rows.start.max(block.start)..buffer.tile.rows.end.min(block.end);
            if rows.is_empty() {
                continue;
            }
            for row in rows.clone() {
                let (data, scales) = ((row - block.start) * data_bytes, (row - block.start) * scale_bytes);
                buffer.take(row, &encoded.data[data..][..data_bytes], &encoded.scales[scales..][..scale_bytes]);
            }
            let TileBuffer { tile, data, scales, sums } = buffer;
            let data = std::mem::take(data);
            if self.owns_data {
                file.append(tile.data, &data)?;
            }
            if rows.end == tile.rows.end {
                for (blob, words) in [(tile.scales, std::mem::take(scales)), (tile.sums, std::mem::take(sums))] {
                    blob.map_or(Ok(()), |blob| file.append(blob, words.as_flattened()))?;
                }
            }
        }
        Ok(())
    }
}

impl TileBuffer {
    fn take(&mut self, row: usize, data: &[u8], scales: &[u8]) {
        let Tile { ref rows, ref columns, precision, .. } = self.tile;
        let [start, end] = [columns.start, columns.end].map(|columns| encoded_bytes(1, columns, precision));
        let data = &data[start.0 as usize..end.0 as usize];
        self.data.extend(data);
        let Some(form) = self.tile.form() else { return self.scales.extend(scales.as_chunks().0) };
        let [groups, stride] = self.tile.group_shape(form);
        self.scales.resize(groups * stride, [0; 4]);
        self.sums.resize(groups * stride, [0; 4]);
        let scales = form.scales(&scales[if form.is_by_row { 0 } else { start.1 as usize }..]);
        for (group, (levels, scale)) in data.chunks(form.group / 2).zip(scales).enumerate() {
            let place = group * stride + row - rows.start;
            let sum: i32 = levels.iter().map(|byte| i32::from((byte & 15) + (byte >> 4)) - 16).sum();
            (self.scales[place], self.sums[place]) = (scale.to_le_bytes(), sum.to_le_bytes());
        }
    }
}
