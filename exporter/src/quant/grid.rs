//! Finds weights that were trained on a grid, or already rounded to one, that their precision can hold as it is.
//!
//! The values alone show it, so it makes no difference whether a checkpoint packs them or writes them out as floats.

use modelcut_manifests::Precision;

use super::GROUP;
use super::encoded::Encoded;
use super::grouped::Grouped;
use super::int4::Int4;
use super::{ggml, int8};
use crate::error::Result;
use crate::ir::Weight;
use crate::math::{self, Matrix};

/// By chance, not even one group of a trained matrix lies on a grid.
const SAMPLED_ROWS: usize = 4;

/// The levels that a precision has, and how many weights share a step.
struct Grid {
    /// The most levels below zero. There is one fewer above.
    reach: u8,
    group: usize,
    /// Whether a step may be negative, which swaps the two sides.
    is_signed: bool,
    /// How far a weight may be from its level, as a share of itself.
    tolerance: f32,
}

impl Grid {
    fn of(precision: Precision, columns: usize) -> Option<Self> {
        // Four bits still show once they have been written as bf16, and eight do not.
        let (four, eight) = (
            Self { reach: 8, group: GROUP, is_signed: false, tolerance: 1.0 / 120.0 },
            Self { reach: 128, group: GROUP, is_signed: false, tolerance: 1e-5 },
        );
        if let Some(Int4 { group, .. }) = Int4::of(precision, columns) {
            return Some(Self { group, ..four });
        }
        match precision {
            Precision::Q4_0 => Some(Self { is_signed: true, ..four }),
            Precision::Int8 if columns >= GROUP => Some(Self { group: columns, ..eight }),
            Precision::Q8_0 => Some(eight),
            _ => None,
        }
    }

    /// The largest step of which each weight is a multiple that has a level.
    fn step(&self, group: &[f32]) -> Option<f32> {
        let (largest, reach) = (math::max(group, f32::abs), f32::from(self.reach));
        let fits = |step: &f32| {
            group.iter().all(|weight| {
                let level = math::round(weight / step);
                level < reach && (weight - level * step).abs() <= weight.abs() * self.tolerance
            })
        };
        let steps = (1..=self.reach).map(|level| largest / f32::from(level));
        let step = steps.chain(self.is_signed.then_some(-largest / reach)).find(fits)?;
        // The largest weight may have been rounded as a float, and all of them together tell the step better.
        let levels = Vec::from_iter(group.iter().map(|weight| math::round(weight / step)));
        Some(math::dot(&levels, group) / math::dot(&levels, &levels))
    }
}

pub fn holds(weight: &Weight, precision: Precision) -> Result<bool> {
    let Some(grid) = Grid::of(precision, weight.columns) else { return Ok(false) };
    let sample = weight.read(0..weight.rows.min(SAMPLED_ROWS))?;
    let mut groups = sample
        .iter_rows()
        .flat_map(|row| row.chunks(grid.group))
        .filter(|group| group.iter().any(|&it| it != 0.0))
        .peekable();
    Ok(groups.peek().is_some() && groups.all(|group| grid.step(group).is_some()))
}

/// Keeps each weight's level. A group that has none is rounded as any other is.
pub fn encode(block: &Matrix, precision: Precision) -> Option<Encoded> {
    let grid = Grid::of(precision, block.columns())?;
    let step = |group: &[f32]| grid.step(group);
    if let Some(form) = Int4::of(precision, block.columns()) {
        return Some(form.encode_with(block, &|group| step(group).map(|step| form.storable(step))));
    }
    Some(match precision {
        Precision::Q4_0 => ggml::Q4_0.encode_with(block, &|it| step(it).map(ggml::signed)),
        Precision::Q8_0 => ggml::Q8_0.encode_with(block, &|it| step(it).map(ggml::storable)),
        _ => int8::encode_with(block, |_, row| step(row)),
    })
}

#[cfg(test)]
mod tests {
    use half::bf16;

    use super::*;

    /// Two groups with steps of their own, neither of which reaches the ends of four bits.
    fn weights(lowest: i32, levels: i32, narrow: fn(f32) -> f32) -> Matrix {
        let weight = |at: i32| narrow((lowest + at * 5 % levels) as f32 * if at < 32 { 0.0123 } else { 0.777 });
        Matrix::new(64, (0..64).map(weight).collect())
    }

    #[test]
    fn levels_are_kept_though_the_weights_were_written_as_bf16() {
        let block = weights(-5, 11, |weight| bf16::from_f32(weight).to_f32());
        assert!(holds(&Weight::auxiliary("layer", block.clone()), Precision::Int4).unwrap());
        let decoded = Int4::of(Precision::Int4, 64).unwrap().decode(&encode(&block, Precision::Int4).unwrap());
        assert!(decoded.iter().zip(block.values()).all(|(ours, given)| (ours - given).abs() <= given.abs() / 100.0));
    }

    #[test]
    fn a_grid_is_kept_only_by_a_precision_that_has_its_levels_and_its_groups() {
        let kept_by = |block: Matrix| {
            let (weight, all) = (Weight::auxiliary("layer", block), Precision::ALL.iter());
            Vec::from_iter(all.filter(|&&it| holds(&weight, it).unwrap()).map(|it| it.name())).join(" ")
        };
        assert_eq!(kept_by(weights(-8, 16, |weight| weight)), "q8_0 8da4w q4_0");
        assert_eq!(kept_by(weights(-7, 16, |weight| weight)), "q8_0 q4_0");
        assert_eq!(kept_by(weights(-3, 16, |weight| weight)), "q8_0");
        assert_eq!(kept_by(Matrix::from_fn(2, 64, |_, column| (column as f32 * 3.0 - 128.0) * 0.01)), "int8 q8_0");
        assert_eq!(kept_by(weights(-8, 16, f32::sin)), "");
        assert_eq!(kept_by(Matrix::zeros(2, 64)), "");
    }
}
