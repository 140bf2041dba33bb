//! Gives a writer the bytes of its matrices in order, and never holds more than a few blocks of them.

use std::ops::Range;

use rayon::prelude::*;

use super::encode::encode_rows;
use super::encoded::Encoded;
use super::plan::Quantized;
use crate::error::Result;
use crate::ir::WeightId;

/// Blocks that are encoded while the previous ones are written: a few megabytes in flight.
const BLOCKS_IN_FLIGHT: usize = 16;

/// `append` gets the next rows of a matrix.
pub fn stream(
    Quantized { model, plan, rounded }: &Quantized,
    ids: impl IntoIterator<Item = WeightId>,
    mut append: impl FnMut(WeightId, &Encoded) -> Result<()> + Send,
) -> Result<()> {
    let mut blocks = Vec::new();
    for id in ids {
        match rounded.get(&id) {
            Some(encoded) => append(id, encoded)?,
            None => blocks.extend(model.weights[id].blocks().into_iter().map(|rows| (id, rows))),
        }
    }
    let mut ready: Vec<(WeightId, Encoded)> = Vec::new();
    for batch in blocks.chunks(BLOCKS_IN_FLIGHT).chain([&[][..]]) {
        let encode = |(id, rows): &(_, Range<_>)| encode_rows(&model.weights[*id], plan.of(*id), rows.clone());
        let (written, next) = rayon::join(
            || ready.iter().try_for_each(|(id, encoded)| append(*id, encoded)),
            || batch.par_iter().map(encode).collect::<Vec<_>>(),
        );
        written?;
        ready = batch.iter().zip(next).map(|(block, encoded)| Ok((block.0, encoded?))).collect::<Result<_>>()?;
    }
    Ok(())
}
