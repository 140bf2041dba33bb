//! What each vision tower provides, and how they cut an image up.

use candle_core::{Result, Tensor};

/// From `[1, 3, side, side]` to `[tokens, width]`.
pub type VisionTower = Box<dyn Fn(&Tensor) -> Result<Tensor>>;

/// Cuts a square grid, `[cells, width]` row by row, into squares of `side` cells: `[squares, side * side, width]`.
pub fn squares(grid: &Tensor, side: usize) -> Result<Tensor> {
    let (cells, width) = grid.dims2()?;
    let across = cells.isqrt() / side.max(1);
    grid.reshape((across, side, across, side, width))?.transpose(1, 2)?.reshape((across * across, side * side, width))
}

/// `[patches, values]`, each patch pixel by pixel.
pub fn patches(pixels: &Tensor, side: usize) -> Result<Tensor> {
    squares(&pixels.squeeze(0)?.flatten_from(1)?.t()?, side)?.flatten_from(1)
}
