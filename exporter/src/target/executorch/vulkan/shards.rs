//! Values that are too wide or too tall for one texture.

use modelcut_formats::pte::gpu::TEXTURE_3D;
use modelcut_formats::pte::write::Extent::Fixed;

use super::Emitter;
use crate::target::executorch::emitter::Tensor;
use crate::target::executorch::vulkan::tiles::{SIDE, bands};

/// A value's columns, in the bands of [`bands`]. Most values have one.
pub type Shards = Vec<Tensor>;

/// The most rows in a texture.
pub const HEIGHT: usize = TEXTURE_3D as usize;

impl Emitter<'_, '_> {
    /// A value whose rows are fixed, as textures can hold it.
    pub fn in_shards(&mut self, x: Tensor) -> Shards {
        let width = self.width(x);
        if width <= SIDE {
            return vec![self.folded(x)];
        }
        bands(width).map(|band| self.columns(x, band.start, band.len())).collect()
    }

    /// Stacks equal runs of rows along the first dimension, which float layers and element-wise calls take as a batch.
    fn folded(&mut self, x: Tensor) -> Tensor {
        let rows = self.shape(x).iter().rev().nth(1).map_or(1, |rows| rows.bound());
        match (rows.div_ceil(HEIGHT)..=rows).find(|folds| rows.is_multiple_of(*folds)) {
            Some(folds @ 2..) => self.rearranged(x, &[folds, rows / folds, self.width(x)].map(Fixed)),
            _ => x,
        }
    }
}
