//! Plausible inputs for a graph of which only the signature is known.

use modelcut_manifests::export::{DimRange, Dimension, TensorDtype, TensorSpec};

use super::recipe::{Fill, Recipe};
use crate::prelude::*;

/// What whole numbers stay below, in the order of trying. The reference refuses one that is beyond the graph's table.
pub const TABLE_SIZES: [i64; 6] = [30_000, 1000, 100, 10, 2, 1];

/// The variation that pads its text and has a second segment, without which a file could ignore those inputs.
const PADDED: usize = 3;

const SAMPLE_RATE: i64 = 16_000;

/// An input with no more values than this is a setting, such as a speed or a speaker.
const MOST_IN_A_SETTING: usize = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Size {
    Smallest,
    Usual,
    Largest,
}

pub struct Guesser<'a> {
    pub inputs: &'a [TensorSpec],
    /// Of some prose, if there is a tokenizer.
    pub tokens: Vec<u32>,
    /// For each input, the least and the greatest value in the user's samples.
    pub ranges: Vec<Option<(f64, f64)>>,
}

impl Guesser<'_> {
    /// Usual sizes differ from each other, so that two axes cannot be swapped unseen.
    pub fn shapes(&self, size: Size) -> Vec<Vec<usize>> {
        let mut usual = BTreeMap::new();
        let mut choose = |dimension: &Dimension| match (dimension, size) {
            (&Dimension::Dynamic { ref name, range: DimRange { min, max, step } }, Size::Usual) => {
                let steps = ((max - min) / step.max(1)).div_ceil(3);
                let sizes = (steps..).map(|steps| min + steps * step.max(1)).take_while(|&size| size < max);
                let free = sizes.clone().find(|size| !usual.values().any(|taken| taken == size));
                *usual.entry(name.clone()).or_insert(free.unwrap_or(min + steps * step))
            }
            (_, Size::Smallest) => dimension.range().min,
            _ => dimension.range().max,
        };
        self.inputs.iter().map(|input| input.shape.iter().map(&mut choose).collect()).collect()
    }

    /// Each `variation` gives other values. With more `caution`, an index of [`TABLE_SIZES`], more graphs take them.
    pub fn recipes(&self, size: Size, variation: usize, caution: usize) -> Vec<Recipe> {
        let shapes = self.shapes(size);
        let recipe = |(index, shape): (usize, &Vec<usize>)| {
            let seed = (variation * self.inputs.len() + index) as u64;
            let fill = self.by_name(index, &shapes, variation, caution);
            Recipe { shape: shape.clone(), fill: fill.unwrap_or_else(|| self.by_type(index, seed, variation, caution)) }
        };
        shapes.iter().enumerate().map(recipe).collect()
    }

    fn by_name(&self, index: usize, shapes: &[Vec<usize>], variation: usize, caution: usize) -> Option<Fill> {
        let (input, length) = (&self.inputs[index], shapes[index].last().copied().unwrap_or(1));
        let has = |words: &[&str]| is_called(input, words);
        let two_parts = |first, second| match caution < 4 && variation == PADDED {
            true => (0..length).map(|at| if at < length - length / 4 { first } else { second }).collect(),
            false => vec![first],
        };
        Some(Fill::Cycle(match input.dtype {
            _ if has(&["mask", "masks"]) => two_parts(1, 0),
            _ if has(&["sr", "rate"]) && has(&["sr", "sample", "sampling"]) && length == 1 => vec![SAMPLE_RATE],
            TensorDtype::F32 | TensorDtype::U8 | TensorDtype::Bool => return None,
            _ if has(&["type", "types", "segment"]) => two_parts(0, 1),
            _ if has(&["position", "positions"]) => (0..length as i64).collect(),
            _ if has(&["length", "lengths", "len", "lens"]) => vec![self.sequence_length(shapes)? as i64],
            _ if has(&["ids", "tokens", "text"]) && !self.tokens.is_empty() && caution == 0 => {
                let tokens = self.tokens.iter().cycle().skip(variation * self.tokens.len() / 5);
                tokens.take(self.tokens.len().min(shapes[index].iter().product())).map(|&token| token.into()).collect()
            }
            _ => return None,
        }))
    }

    fn by_type(&self, index: usize, seed: u64, variation: usize, caution: usize) -> Fill {
        let is_small = |input: &TensorSpec| input.largest().iter().product::<usize>() <= MOST_IN_A_SETTING;
        let (input, range) = (&self.inputs[index], self.ranges[index]);
        let is_setting = is_small(input) && !self.inputs.iter().all(is_small);
        let (low, high) = match input.dtype {
            TensorDtype::Bool => return Fill::Random { low: 0, high: 1, seed },
            TensorDtype::I64 | TensorDtype::I32 => {
                // A graph may take any number for a byte, and make the same of all that are none.
                let usual = if is_called(input, &["byte", "bytes", "image", "pixels"]) { 256 } else { i64::MAX };
                let below = TABLE_SIZES[caution].min(if is_setting { 10 } else { usual });
                let (low, high) = range.map_or((0, below - 1), |(low, high)| (low as i64, high as i64));
                return Fill::Random { low, high, seed };
            }
            _ if let Some(range) = range => range,
            TensorDtype::U8 => (0.0, 255.0),
            _ if is_setting => (0.5, 1.5),
            // A logarithm or a root wants no less.
            _ if caution > 0 => (0.05, 0.95),
            _ if variation.is_multiple_of(2) => (-1.0, 1.0),
            _ => (0.0, 1.0),
        };
        Fill::Picture { low, high, seed }
    }

    /// The last dimension that varies, or else the second, of the first input that has a batch and more.
    fn sequence_length(&self, shapes: &[Vec<usize>]) -> Option<usize> {
        let (input, shape) = self.inputs.iter().zip(shapes).find(|(_, shape)| shape.len() > 1)?;
        let axis = input.shape.iter().rposition(|dimension| matches!(dimension, Dimension::Dynamic { .. }));
        shape.get(axis.unwrap_or(1).max(1)).copied()
    }
}

fn is_called(input: &TensorSpec, words: &[&str]) -> bool {
    input.name.to_lowercase().split(|c: char| !c.is_alphabetic()).any(|word| words.contains(&word))
}
