//! Gives each matrix its place in the file, once however often it is used, and streams it there.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;

use modelcut_formats::pte::write::{Blob, Method, Program, ProgramFile};
use modelcut_io::AtPath;
use modelcut_io::progress::Task;
use modelcut_manifests::Precision;

use super::metadata;
use crate::error::Result;
use crate::ir::{Weight, WeightId};
use crate::output::Output;
use crate::quant::{self, Encoded, Quantized};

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

/// A matrix that a delegate wants in a layout of its own.
pub trait Repacked: Send {
    /// Takes its next rows.
    fn append(&mut self, encoded: &Encoded, file: &mut ProgramFile<&File>) -> io::Result<()>;
}

pub struct Store<'a> {
    pub program: Program,
    pub quantized: &'a Quantized,
    placed: BTreeMap<WeightId, Placed>,
    pub repacked: BTreeMap<WeightId, Box<dyn Repacked>>,
}

impl<'a> Store<'a> {
    pub fn new(quantized: &'a Quantized) -> Self {
        Self { program: Program::default(), quantized, placed: BTreeMap::new(), repacked: BTreeMap::new() }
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

    /// Writes the whole file.
    pub fn write(self, methods: Vec<Method>, &Output { ref file, path, .. }: &Output, task: &dyn Task) -> Result<()> {
        let Self { mut program, quantized, placed, mut repacked } = self;
        methods.into_iter().chain(metadata::methods(&quantized.model)).for_each(|method| program.add(method));
        let ids: BTreeSet<WeightId> = placed.keys().chain(repacked.keys()).copied().collect();
        let mut file = ProgramFile::create(program, file).at(path)?;
        let mut append = |id: WeightId, encoded: &Encoded| {
            task.advance((encoded.data.len() + encoded.scales.len()) as u64);
            if let Some(placed) = placed.get(&id) {
                file.append(placed.data, &encoded.data)?;
                file.append(placed.scales, &encoded.scales)?;
            }
            repacked.get_mut(&id).map_or(Ok(()), |repacked| repacked.append(encoded, &mut file))
        };

        quant::stream(quantized, ids, |id, encoded| append(id, encoded).at(path))?;
        file.finish().at(path)?;
        Ok(())
    }
}
