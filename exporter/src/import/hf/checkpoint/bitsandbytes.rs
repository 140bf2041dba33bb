//! The four bits of bitsandbytes: a place in a list of 16 values, times the largest weight of its block.
//!
//! Blocks run on from one row to the next, and their scales may be rounded in the same way, to eight bits.

use std::ops::Range;

use serde::Deserialize;

use super::table::{MISFIT, Table};
use crate::error::Result;
use crate::ir::{Derived, Stored};

/// What a tensor of bytes holds as JSON.
#[derive(Deserialize)]
struct State {
    shape: [u32; 2],
    blocksize: usize,
    #[serde(default)]
    nested_blocksize: usize,
    #[serde(default)]
    nested_offset: f32,
}

struct FourBits {
    places: Stored,
    values: Vec<f32>,
    scales: Table,
    /// What the scales are places in, and the scales of that.
    nested: Option<(Vec<f32>, Table)>,
    state: State,
}

/// `part` gives the tensor whose name is that of the `places` and this ending.
pub fn matrix(places: Stored, state: &Stored, mut part: impl FnMut(&str) -> Result<Table>) -> Result<Stored> {
    let bytes = |tensor: &Stored| tensor.shape.iter().product::<usize>() * tensor.dtype.bitsize() / 8;
    let state: State = serde_json::from_slice(&state.read_as(0..bytes(state))?)
        .map_err(|error| state.error(&format!("cannot be read: {error}"), MISFIT))?;
    let (values, scales) = (part("quant_map")?.all()?, part("absmax")?);
    let nested = match state.nested_blocksize {
        0 => None,
        _ => Some((part("nested_quant_map")?.all()?, part("nested_absmax")?)),
    };
    let shape = state.shape.map(|side| side as usize);
    let covers = |scales: &Table, count: usize, block: usize| block > 0 && scales.shape == [count.div_ceil(block), 1];
    let is_whole = bytes(&places) == (shape[0] * shape[1]).div_ceil(2)
        && values.len() == 16
        && covers(&scales, shape[0] * shape[1], state.blocksize)
        && nested.as_ref().map_or(scales.tensor.is_float(), |(values, outer)| {
            values.len() == 256 && covers(outer, scales.shape[0], state.nested_blocksize)
        });
    if !is_whole {
        return Err(places.error(&format!("and those beside it do not unpack to {shape:?}"), MISFIT));
    }
    Ok(places.clone().derive(places.name.clone(), shape, FourBits { places, values, scales, nested, state }))
}

impl Derived for FourBits {
    fn rows(&self, rows: Range<usize>) -> Result<Vec<f32>> {
        let State { shape: [_, columns], blocksize, nested_blocksize, nested_offset } = self.state;
        let within = |items: &Range<usize>, size: usize| items.start / size..items.end.div_ceil(size);
        let weights = rows.start * columns as usize..rows.end * columns as usize;
        let (blocks, bytes) = (within(&weights, blocksize), within(&weights, 2));
        let mut scales = self.scales.rows(blocks.clone())?;
        if let Some((values, outer)) = &self.nested {
            let outer_blocks = within(&blocks, nested_blocksize);
            let outer = outer.rows(outer_blocks.clone())?;
            for (block, scale) in blocks.clone().zip(&mut scales) {
                let value = values[usize::from(*scale as u8)];
                *scale = value * outer[block / nested_blocksize - outer_blocks.start] + nested_offset;
            }
        }
        let places = self.places.read_as::<u8>(bytes.clone())?;
        // The earlier of two is in the upper half of their byte.
        let place = |at: usize| usize::from(places[at / 2 - bytes.start] >> (4 - at % 2 * 4) & 15);
        Ok(weights.map(|at| self.values[place(at)] * scales[at / blocksize - blocks.start]).collect())
    }
}
