//! Weights that are stored as levels, with a scale and perhaps a zero for each block. Most formats come to this.

use std::ops::Range;

use super::table::{MISFIT, Table};
use crate::error::Result;
use crate::ir::{Derived, Stored};

pub struct Scaled {
    pub levels: Table,
    pub scales: Table,
    pub zero: Zero,
    /// What every scale is multiplied by.
    pub factor: f32,
    /// The group of each column, where columns were rounded in another order than their own.
    pub order: Option<Table>,
}

/// Each table has the shape of the scales.
pub enum Zero {
    Level(f32),
    Levels(Table),
    /// GPTQ's first format stores one less, and wraps round at so many levels.
    LessOne(Table, f32),
    /// What is added after scaling.
    Offsets(Table),
}

/// With the rows and columns that share a scale.
struct Blocks(Scaled, [usize; 2]);

impl Scaled {
    pub fn new(levels: Table, scales: Table, zero: Zero) -> Self {
        Self { levels, scales, zero, factor: 1.0, order: None }
    }

    /// The scales' shape tells the size of a block, unless the last block is cut short. Then it is among those `stated`.
    pub fn into_matrix(self, name: String, stated: &[usize]) -> Result<Stored> {
        let (shape, blocks) = (self.levels.shape, self.scales.shape);
        let size = |side: usize| {
            let even = shape[side].is_multiple_of(blocks[side]).then(|| shape[side] / blocks[side]);
            stated.iter().copied().chain(even).find(|&size| size > 0 && shape[side].div_ceil(size) == blocks[side])
        };
        let has_zeros = self.zero.table().is_none_or(|zeros| zeros.shape == blocks);
        let has_order = self.order.as_ref().is_none_or(|order| order.shape == [shape[1], 1]);
        match (size(0), size(1)) {
            (Some(height), Some(width)) if has_zeros && has_order && self.scales.tensor.is_float() => {
                Ok(self.levels.tensor.clone().derive(name, shape, Blocks(self, [height, width])))
            }
            _ => Err(self
                .scales
                .tensor
                .error(&format!("and those beside it do not scale a matrix of {shape:?}"), MISFIT)),
        }
    }
}

impl Zero {
    fn table(&self) -> Option<&Table> {
        match self {
            Self::Level(_) => None,
            Self::Levels(table) | Self::LessOne(table, _) | Self::Offsets(table) => Some(table),
        }
    }
}

impl Derived for Blocks {
    fn rows(&self, rows: Range<usize>) -> Result<Vec<f32>> {
        let &Self(Scaled { ref levels, ref scales, ref zero, factor, ref order }, [height, width]) = self;
        let (columns, across) = (levels.shape[1], scales.shape[1]);
        let groups: Vec<usize> = match order {
            None => (0..columns).map(|column| column / width).collect(),
            Some(order) => {
                let group = |group: f32| (0.0..across as f32).contains(&group).then_some(group as usize);
                let groups: Option<_> = order.all()?.into_iter().map(group).collect();
                groups.ok_or_else(|| order.tensor.error("names a group that has no scale", MISFIT))?
            }
        };
        let blocks = rows.start / height..rows.end.div_ceil(height);
        let zeros = zero.table().map_or(Ok(Vec::new()), |table| table.rows(blocks.clone()))?;
        let (mut values, scales) = (levels.rows(rows.clone())?, scales.rows(blocks.clone())?);
        for (row, values) in rows.zip(values.chunks_mut(columns)) {
            for (value, group) in values.iter_mut().zip(&groups) {
                let block = (row / height - blocks.start) * across + group;
                let scale = scales[block] * factor;
                *value = match *zero {
                    Zero::Level(zero) => (*value - zero) * scale,
                    Zero::Levels(_) => (*value - zeros[block]) * scale,
                    Zero::LessOne(_, count) if zeros[block] + 1.0 == count => *value * scale,
                    Zero::LessOne(..) => (*value - zeros[block] - 1.0) * scale,
                    Zero::Offsets(_) => *value * scale + zeros[block],
                };
            }
        }
        Ok(values)
    }
}
