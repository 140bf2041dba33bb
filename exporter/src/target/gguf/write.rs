//! Lays a file out, then has each thread encode a block of rows and write it to its place.

use std::ops::Range;
use std::os::unix::fs::FileExt;

use modelcut_formats::gguf::{Layout, Metadata, TensorType};
use modelcut_io::AtPath;
use modelcut_io::progress::Task;
use rayon::prelude::*;

use super::contents::{Contents, Order, Tensor};
use crate::error::Result;
use crate::ir::{BLOCK_ELEMENTS, WeightId};
use crate::math::Matrix;
use crate::output::Output;
use crate::quant::{self, Quantized};

pub fn write(
    contents: &Contents,
    vocabulary: &Metadata,
    quantized: &Quantized,
    &Output { ref file, path, .. }: &Output,
    task: &dyn Task,
) -> Result<()> {
    let Quantized { model, plan, rounded } = quantized;
    let tensors = contents.tensors.iter().map(|(name, tensor)| {
        let (dims, dtype) = match tensor {
            Tensor::Floats { dims, .. } => (dims.clone(), None),
            Tensor::Weights(parts, order) => {
                let first = &model.weights[parts[0]];
                let dims = match order {
                    Order::Stacked => vec![first.columns, first.rows, parts.len()],
                    _ => vec![first.columns, parts.iter().map(|&part| model.weights[part].rows).sum()],
                };
                (dims, TensorType::of(plan.of(parts[0])))
            }
        };
        (name.as_str(), dims.into_iter().map(|dim| dim as u64).collect(), dtype.unwrap_or(TensorType::F32))
    });
    let layout = Layout::new(&[&contents.metadata, vocabulary], tensors);
    file.set_len(layout.file_bytes).and_then(|()| file.write_all_at(&layout.header, 0)).at(path)?;

    let row_bytes = |weight| quant::encoded_bytes(1, model.weights[weight].columns, plan.of(weight)).0 as usize;
    // Each is some rows of a weight, and where in the file that weight starts.
    let mut blocks = Vec::new();
    for ((_, tensor), mut start) in contents.tensors.iter().zip(layout.starts) {
        match tensor {
            Tensor::Floats { values, .. } => file.write_all_at(bytemuck::cast_slice(values), start).at(path)?,
            &Tensor::Weights(ref parts, order) => {
                for &weight in parts {
                    let (rows, columns) = (model.weights[weight].rows, model.weights[weight].columns);

                    let step = BLOCK_ELEMENTS.div_ceil(columns).next_multiple_of(order.period());
                    blocks.extend((0..rows).step_by(step).map(|row| (weight, order, row..rows.min(row + step), start)));
                    start += (rows * row_bytes(weight)) as u64;
                }
            }
        }
    }

    let write = |&(weight, order, ref rows, start): &(WeightId, Order, Range<usize>, u64)| -> Result<()> {
        let length = row_bytes(weight);
        let bytes = match rounded.get(&weight) {
            Some(whole) => order.apply(whole.data[rows.start * length..rows.end * length].to_vec(), length),
            None => {
                let (precision, weight) = (plan.of(weight), &model.weights[weight]);
                let mut block = weight.read(rows.clone())?;
                // Before they are rounded, since a head may be shorter than a block.
                if !matches!(order, Order::Kept) {
                    block = Matrix::new(weight.columns, order.apply(block.values().to_vec(), weight.columns));
                }
                quant::encode_block(weight, precision, &block)?.data
            }
        };
        task.advance(bytes.len() as u64);
        file.write_all_at(&bytes, start + (rows.start * length) as u64).at(path)
    };
    // The first failure in the file's order, so that the message does not depend on the threads.
    blocks.par_iter().find_map_first(|block| write(block).err()).map_or(Ok(()), Err)
}
