//! Bounds on activations that hold for every input, and so prove that fp16 cannot overflow.

use half::f16;

use crate::error::Result;
use crate::ir::{Norm, Weight};
use crate::math;

/// Half of what fp16 holds, which leaves room for the rounding of weights and sums.
pub const LARGEST: f32 = f16::MAX.to_f32_const() / 2.0;

/// The most that a row of the norm's result can measure: before gain and bias, its squares add up to its `width`.
pub fn length(norm: &Norm, width: usize) -> f32 {
    (width as f32).sqrt() * (largest(&norm.gain) + norm.bias.as_deref().map_or(0.0, largest))
}

pub fn longest_row(weight: &Weight) -> Result<f32> {
    let mut squares = Vec::new();
    weight.for_each_row(|row| squares.push(math::dot(row, row)))?;
    Ok(largest(&squares).sqrt())
}

pub fn largest(values: &[f32]) -> f32 {
    values.iter().fold(0.0, |largest, value| value.abs().max(largest))
}
