//! Gives each matrix its place in the file, once however often it is used, and streams it there.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::ops::Range;
use std::path::Path;

use modelcut_formats::pte::write::{Blob, Program, ProgramFile};
use modelcut_io::AtPath;
use modelcut_io::progress::{Progress, Unit};
use modelcut_manifests::Precision;
use rayon::prelude::*;

use super::vulkan::tiles::{Tile, Tiled};
use crate::error::Result;
use crate::ir::{Weight, WeightId};
use crate::quant::Quantized;
use crate::quant::{self, Encoded};

/// Blocks that are encoded while the previous ones are written: a few megabytes in flight.
const BLOCKS_IN_FLIGHT: usize = 16;

/// A matrix as the file holds it.
#[derive(Clone, Copy)]
pub struct Placed {
    pub rows: usize,
    pub columns: usize,
    pub precision: Precision,
    pub data: Blob,
    /// Empty for floats.
    pub scales: Blob,
}

impl Placed {
    pub fn bytes(&self) -> (u64, u64) {
        quant::encoded_bytes(self.rows, self.columns, self.precision)
    }
}

pub struct Store<'a> {
    pub program: Program,
    quantized: &'a Quantized,
    placed: BTreeMap<WeightId, Placed>,
    /// Matrices whose tiles are not runs of their own bytes.
    tiled: BTreeMap<WeightId, Tiled>,
}

impl<'a> Store<'a> {
    pub fn new(quantized: &'a Quantized) -> Self {
        Self { program: Program::default(), quantized, placed: BTreeMap::new(), tiled: BTreeMap::new() }
    }

    pub fn precision(&self, id: WeightId) -> Precision {
        self.quantized.plan.of(id)
    }

    pub fn place(&mut self, id: WeightId) -> Placed {
        *self.placed.entry(id).or_insert_with(|| {
            let (&Weight { rows, columns, .. }, precision) =
                (&self.quantized.model.weights[id], self.quantized.plan.of(id));
            let (data, scales) = quant::encoded_bytes(rows, columns, precision);
            Placed { rows, columns, precision, data: self.program.reserve(data), scales: self.program.reserve(scales) }
        })
    }

    /// The matrix in bands of rows, each cut into bands of columns, as the Vulkan backend stores them.
    pub fn tiles(&mut self, id: WeightId, with_sums: bool) -> Vec<Vec<Tile>> {
        let (weight, precision) = (&self.quantized.model.weights[id], self.quantized.plan.of(id));
        if Tile::are_runs_of_rows(weight.columns, precision) {
            let whole = self.place(id);
            return Tile::parts_of(whole, &mut self.program);
        }
        self.tiled.entry(id).or_insert_with(|| Tiled::reserve(weight, precision, with_sums, &mut self.program)).tiles()
    }

    pub fn floats(&mut self, values: &[f32]) -> Blob {
        self.program.literal(bytemuck::cast_slice(values))
    }

    pub fn stream(self, file: &File, path: &Path, progress: &dyn Progress) -> Result<()> {
        let Self { program, quantized: Quantized { model, plan, rounded }, placed, mut tiled } = self;
        let task = progress.start("Writing weights", Some(plan.bytes(&model.weights)), Unit::Bytes);
        let ids: BTreeSet<WeightId> = placed.keys().chain(tiled.keys()).copied().collect();
        let mut file = ProgramFile::create(program, file).at(path)?;
        let mut append = |id: WeightId, encoded: &Encoded| {
            task.advance((encoded.data.len() + encoded.scales.len()) as u64);
            if let Some(placed) = placed.get(&id) {
                file.append(placed.data, &encoded.data)?;
                file.append(placed.scales, &encoded.scales)?;
            }
            tiled.get_mut(&id).map_or(Ok(()), |tiled| tiled.append(encoded, &mut file))
        };

        let mut blocks = Vec::new();
        for id in ids {
            match rounded.get(&id) {
                Some(encoded) => append(id, encoded).at(path)?,
                None => blocks.extend(model.weights[id].blocks().into_iter().map(|rows| (id, rows))),
            }
        }
        let mut ready: Vec<(WeightId, Encoded)> = Vec::new();
        for batch in blocks.chunks(BLOCKS_IN_FLIGHT).chain([&[][..]]) {
            let encode =
                |(id, rows): &(_, Range<_>)| quant::encode_rows(&model.weights[*id], plan.of(*id), rows.clone());
            let (written, next) = rayon::join(
                || ready.iter().try_for_each(|(id, encoded)| append(*id, encoded)),
                || batch.par_iter().map(encode).collect::<Vec<_>>(),
            );
            written.at(path)?;
            ready = batch.iter().zip(next).map(|(block, encoded)| Ok((block.0, encoded?))).collect::<Result<_>>()?;
        }
        file.finish().at(path)?;
        Ok(())
    }
}
