//! An output as a bundle stores it, and how far another is from it.
//!
//! A large output is kept as a sample of its values, and as sums in which every value takes part.

use modelcut_manifests::export::TensorDtype;

use super::recipe::{Packed, noise};
use crate::harness::arrays::narrow;
use crate::prelude::*;

const BLOCKS: usize = 256;

/// Beyond this a value stands for "never", as a masked logit does, and only its sign counts.
const HUGE: f64 = 1e30;

/// Fewer values have no direction to speak of, and can all be near zero by chance.
pub const FEWEST_VALUES: usize = 32;

#[derive(Serialize, Deserialize)]
pub struct Sketch {
    shape: Vec<usize>,
    /// What errors are a share of.
    scale: f64,
    sample: Packed,
    /// Empty where the sample is all of it.
    sums: Vec<f32>,
}

pub struct Distance {
    /// As the floor `max_error` has it.
    pub error: f64,
    /// Only of floats that have a direction.
    pub cosine: Option<f64>,
    /// The sample of what was found and that of the reference, as shares of the scale.
    pub pair: [Vec<f64>; 2],
}

impl Sketch {
    pub fn of(output: &Array, dtype: TensorDtype, scale: f64, most: usize) -> Result<Self, Halt> {
        let Array { shape, values } = output;
        let sums = if values.len() > most && dtype == TensorDtype::F32 { sums(values, scale) } else { Vec::new() };
        Ok(Self { shape: shape.clone(), scale, sample: Packed::of(&sample(values, most), dtype)?, sums })
    }

    /// An error follows the output's name.
    pub fn distance(&self, found: &Array, dtype: TensorDtype) -> Result<Distance, Halt> {
        if found.shape != self.shape {
            return Err(Halt(format!("has the shape {:?}, and the reference's has {:?}", found.shape, self.shape)));
        } else if found.values.iter().any(|value| value.is_nan()) {
            return Err(Halt("holds a NaN, and the reference's holds none".to_owned()));
        }
        let expected = self.sample.values(dtype)?;
        let taken = sample(&found.values, expected.len());
        let pair = [&taken, &expected].map(|values| Vec::from_iter(values.iter().map(|&it| relative(it, self.scale))));
        let largest = pair[0].iter().zip(&pair[1]).map(|(a, b)| (a - b).abs()).fold(0.0, f64::max);
        if dtype != TensorDtype::F32 {
            let share = taken.iter().zip(&expected).filter(|(a, b)| a != b).count() as f64 / taken.len().max(1) as f64;
            // Bytes that span their range are shades, which rounding moves by one.
            let is_shade = dtype == TensorDtype::U8 && self.scale >= 128.0;
            return Ok(Distance { error: if is_shade { share.min(largest) } else { share }, cosine: None, pair });
        }
        let blocks = if self.sums.is_empty() { Vec::new() } else { sums(&found.values, self.scale) };
        let error = blocks.iter().zip(&self.sums).map(|(a, b)| f64::from(a - b).abs()).fold(largest, f64::max);
        let [ours, theirs] = pair.each_ref().map(|values| narrow(values));
        // Where a few peaks set the scale, the sample may hold nothing but what lies between them.
        let has_direction = theirs.len() >= FEWEST_VALUES && length(&theirs) >= 0.01 * (theirs.len() as f64).sqrt();
        Ok(Distance { error, cosine: has_direction.then(|| cosine(&ours, &theirs)), pair })
    }
}

/// The largest size of a value.
pub fn peak(output: &Array) -> f64 {
    output.values.iter().map(|value| value.abs()).filter(|&size| size < HUGE).fold(0.0, f64::max)
}

fn relative(value: f64, scale: f64) -> f64 {
    (value / scale).clamp(-4.0, 4.0)
}

/// One value from each of `count` equal stretches, at no fixed stride, which could keep to one channel.
fn sample(values: &[f64], count: usize) -> Vec<f64> {
    if values.len() <= count {
        return values.to_vec();
    }
    let stretch = values.len() as f64 / count as f64;
    let place = |index: usize| ((index as f64 + noise(0, [index, 0, 0])) * stretch) as usize;
    (0..count).map(|index| values[place(index).min(values.len() - 1)]).collect()
}

/// Of each block, with random signs so that errors do not cancel, and scaled so that rounding weighs as in one value.
fn sums(values: &[f64], scale: f64) -> Vec<f32> {
    let sum = |block: &[f64]| {
        let signed =
            block.iter().enumerate().map(|(at, &it)| relative(it, scale) * (noise(1, [at, 0, 0]) - 0.5).signum());
        (signed.sum::<f64>() / (block.len() as f64).sqrt()) as f32
    };
    values.chunks(values.len().div_ceil(BLOCKS).max(1)).map(sum).collect()
}
