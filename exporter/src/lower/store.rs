//! Gives each matrix its place in the file, once however often it is used, and streams it there.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::path::Path;

use modelcut_artifacts::AtPath;
use modelcut_artifacts::progress::{Progress, Unit};
use modelcut_artifacts::pte::write::{Blob, Program, ProgramFile};
use modelcut_manifests::Precision;
use rayon::prelude::*;

use super::Quantized;
use crate::error::Result;
use crate::graph::{Weight, WeightId};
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
}

impl<'a> Store<'a> {
    pub fn new(quantized: &'a Quantized) -> Self {
        Self { program: Program::default(), quantized, placed: BTreeMap::new() }
    }

    pub fn place(&mut self, id: WeightId) -> Placed {
        *self.placed.entry(id).or_insert_with(|| {
            let (&Weight { rows, columns, .. }, precision) =
                (&self.quantized.model.weights[id], self.quantized.plan.of(id));
            let (data, scales) = quant::encoded_bytes(rows, columns, precision);
            Placed { rows, columns, precision, data: self.program.reserve(data), scales: self.program.reserve(scales) }
        })
    }

    pub fn floats(&mut self, values: &[f32]) -> Blob {
        self.program.literal(bytemuck::cast_slice(values))
    }

    pub fn stream(self, file: &File, path: &Path, progress: &dyn Progress) -> Result<()> {
        let Quantized { model, plan, rounded } = self.quantized;
        let task = progress.start("Writing weights", Some(plan.bytes(&model.weights)), Unit::Bytes);
        let mut file = ProgramFile::create(self.program, file).at(path)?;
        let mut append = |placed: &Placed, encoded: &Encoded| {
            task.advance((encoded.data.len() + encoded.scales.len()) as u64);
            file.append(placed.data, &encoded.data).and_then(|()| file.append(placed.scales, &encoded.scales))
        };

        let mut blocks = Vec::new();
        for (&id, placed) in &self.placed {
            match rounded.get(&id) {
                Some(encoded) => append(placed, encoded).at(path)?,
                None => blocks.extend(model.weights[id].blocks().into_iter().map(|rows| (id, placed, rows))),
            }
        }
        let mut ready: Vec<(&Placed, Encoded)> = Vec::new();
        for batch in blocks.chunks(BLOCKS_IN_FLIGHT).chain([&[][..]]) {
            let encode =
                |(id, placed, rows): &(_, &Placed, Range<_>)| encode(&model.weights[*id], placed, rows.clone());
            let (written, next) = rayon::join(
                || ready.iter().try_for_each(|(placed, encoded)| append(placed, encoded)),
                || batch.par_iter().map(encode).collect::<Vec<_>>(),
            );
            written.at(path)?;
            ready = batch.iter().zip(next).map(|(block, encoded)| Ok((block.1, encoded?))).collect::<Result<_>>()?;
        }
        file.finish().at(path)?;
        Ok(())
    }
}

fn encode(weight: &Weight, placed: &Placed, rows: Range<usize>) -> Result<Encoded> {
    quant::encode(&weight.read(rows)?, placed.precision).map_err(|magnitude| {
        weight.error(
            &format!("holds a weight of {magnitude}, which would overflow in {}", placed.precision),
            &format!("set the precision of `{}` to fp32 under `layers`", weight.name),
        )
    })
}
