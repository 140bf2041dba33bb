//! Lays the file out, then has each thread encode a block of rows and write it to its place.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use modelcut_artifacts::AtPath;
use modelcut_artifacts::gguf::{Layout, Metadata, TensorType};
use modelcut_artifacts::progress::{Progress, Unit};
use rayon::prelude::*;

use super::contents::{Contents, RowOrder, Tensor};
use crate::error::Result;
use crate::graph::WeightId;
use crate::lower::Quantized;
use crate::quant;

/// Elements in a block: enough to keep a core busy, few enough to stay in its cache.
const BLOCK_ELEMENTS: usize = 1 << 16;

/// Some rows of the weight that starts at `start` in the file.
struct Block {
    weight: WeightId,
    order: RowOrder,
    rows: Range<usize>,
    start: u64,
}

/// Writes to `file`, which errors call `path`.
pub fn write(
    contents: &Contents,
    vocabulary: &Metadata,
    quantized: &Quantized,
    file: &File,
    path: &Path,
    progress: &dyn Progress,
) -> Result<()> {
    let Quantized { model, plan, .. } = quantized;
    let tensors = contents.tensors.iter().map(|(name, tensor)| {
        let (dims, dtype) = match tensor {
            &Tensor::Weight(id, _) => {
                (vec![model.weights[id].columns, model.weights[id].rows], TensorType::of(plan.of(id)))
            }
            Tensor::Vector(values) => (vec![values.len()], None),
            Tensor::Table(values) => (vec![values.columns(), values.rows()], None),
        };
        (name.as_str(), dims.into_iter().map(|dim| dim as u64).collect(), dtype.unwrap_or(TensorType::F32))
    });
    let layout = Layout::new(&[&contents.metadata, vocabulary], tensors);
    file.set_len(layout.file_bytes).and_then(|()| file.write_all_at(&layout.header, 0)).at(path)?;

    let mut blocks = Vec::new();
    for ((_, tensor), &start) in contents.tensors.iter().zip(&layout.starts) {
        match tensor {
            Tensor::Vector(values) => file.write_all_at(bytemuck::cast_slice(values), start).at(path)?,
            Tensor::Table(table) => file.write_all_at(bytemuck::cast_slice(table.values()), start).at(path)?,
            &Tensor::Weight(weight, order) => {
                let (rows, columns) = (model.weights[weight].rows, model.weights[weight].columns);
                let step = BLOCK_ELEMENTS.div_ceil(columns).next_multiple_of(order.period());
                let block = |first: usize| Block { weight, order, rows: first..rows.min(first + step), start };
                blocks.extend((0..rows).step_by(step).map(block));
            }
        }
    }

    let task = progress.start("Writing weights", Some(plan.bytes(&model.weights)), Unit::Bytes);
    let write = |block: &Block| -> Result<()> {
        let (offset, bytes) = block.encode(quantized)?;
        task.advance(bytes.len() as u64);
        Ok(file.write_all_at(&bytes, offset).at(path)?)
    };
    // The first failure in the file's order, so that the message does not depend on the threads.
    blocks.par_iter().find_map_first(|block| write(block).err()).map_or(Ok(()), Err)
}

impl Block {
    /// Its place in the file, and its bytes.
    fn encode(&self, Quantized { model, plan, rounded }: &Quantized) -> Result<(u64, Vec<u8>)> {
        let (weight, precision) = (&model.weights[self.weight], plan.of(self.weight));
        let row_bytes = quant::encoded_bytes(1, weight.columns, precision).0 as usize;
        let span = self.rows.start * row_bytes..self.rows.end * row_bytes;
        let bytes = match rounded.get(&self.weight) {
            Some(whole) => self.order.apply(&whole.data[span.clone()], row_bytes),
            None => self.order.apply(&quant::encode_rows(weight, precision, self.rows.clone())?.data, row_bytes),
        };
        Ok((self.start + span.start as u64, bytes))
    }
}
