//! Convolutions, pools and resizing. They work with the channels last, and turn an image that has them first.

use rayon::prelude::*;

use crate::ir::{Conv, Coordinates, Pool, Resize, Window};
use crate::math::{self, Matrix, View, multiply_into, vectorized};

/// The pixels of a convolution's result in one piece of parallel work.
const PIXELS: usize = 192;

#[derive(Clone, Copy)]
struct Image<'a> {
    values: &'a [f32],
    shape: [usize; 4],
}

/// `filter` is laid out as a layer's weights are.
pub fn convolve(x: &[f32], shapes: [&[usize]; 2], filter: &Matrix, bias: &[f32], conv: &Conv) -> Vec<f32> {
    let places = conv.windows[0].size * conv.windows[1].size;
    let reordered = (!conv.channels_last)
        .then(|| Matrix::new(filter.columns(), turned(filter.values(), filter.columns() / places, places)));
    let filter = reordered.as_ref().unwrap_or(filter);
    with_channels_last(x, shapes, conv.channels_last, |x, shape| match conv.transposed {
        Some(_) => spread(x, filter, bias, conv, shape),
        None if [x.shape[3], shape[3]] == [conv.groups; 2] => depthwise(x, filter, bias, conv.windows, shape),
        None => dense(x, filter, bias, conv, shape),
    })
}

pub fn pool(x: &[f32], shapes: [&[usize]; 2], &Pool { is_mean, windows, channels_last }: &Pool) -> Vec<f32> {
    with_channels_last(x, shapes, channels_last, |x, shape| {
        draw(
            shape,
            #[inline(always)]
            |at, pixel| {
                let mut count = 0.0;
                pixel.fill(if is_mean { 0.0 } else { f32::NEG_INFINITY });
                x.window(
                    windows,
                    at,
                    #[inline(always)]
                    |_, seen| {
                        count += 1.0;
                        pixel.iter_mut().zip(seen).for_each(|(y, &x)| *y = if is_mean { *y + x } else { y.max(x) });
                    },
                );
                if is_mean {
                    pixel.iter_mut().for_each(|y| *y /= count);
                }
            },
        )
    })
}

pub fn resize(x: &[f32], shapes: [&[usize]; 2], resize: Resize, channels_last: bool) -> Vec<f32> {
    with_channels_last(x, shapes, channels_last, |x, shape| {
        // The two places along an axis that a pixel lies between, each with its share.
        let between = |axis: usize, at: usize| {
            let (from, to) = (x.shape[axis + 1] as f32, shape[axis + 1] as f32);
            let place = match resize {
                Resize::Repeat(times) => (at / times[axis]) as f32,
                Resize::Bilinear(_, Coordinates::HalfPixel) => (at as f32 + 0.5) * from / to - 0.5,
                Resize::Bilinear(_, Coordinates::AlignCorners) => at as f32 * (from - 1.0) / (to - 1.0).max(1.0),
                Resize::Bilinear(_, Coordinates::Asymmetric) => at as f32 * from / to,
            };
            let place = place.clamp(0.0, from - 1.0);
            [(place as usize, 1.0 - place.fract()), (place as usize + 1, place.fract())]
                .into_iter()
                .filter(|it| it.1 > 0.0)
        };
        draw(shape, |[image, down, across], pixel| {
            for (row, tall) in between(0, down) {
                for (column, wide) in between(1, across) {
                    math::add_scaled(pixel, tall * wide, x.pixel([image, row, column]));
                }
            }
        })
    })
}

impl Image<'_> {
    #[inline(always)]
    fn pixel(&self, [image, row, column]: [usize; 3]) -> &[f32] {
        let [_, height, width, channels] = self.shape;
        &self.values[((image * height + row) * width + column) * channels..][..channels]
    }

    /// Visits each place of the window that makes the result's pixel `at`, unless that place is padding.
    #[inline(always)]
    fn window(&self, [down, across]: [Window; 2], at: [usize; 3], mut visit: impl FnMut(usize, &[f32])) {
        for high in 0..down.size {
            let Some(row) = reach(down, at[1], high, self.shape[1]) else { continue };
            for wide in 0..across.size {
                if let Some(column) = reach(across, at[2], wide, self.shape[2]) {
                    visit(high * across.size + wide, self.pixel([at[0], row, column]));
                }
            }
        }
    }
}

/// Where a `place` of the window lies after so many `steps`, if that is within `length`.
#[inline(always)]
fn reach(window: Window, steps: usize, place: usize, length: usize) -> Option<usize> {
    (steps * window.stride + place * window.dilation).checked_sub(window.padding[0]).filter(|&at| at < length)
}

/// An image of zeros, of which each pixel is then filled in.
fn draw(shape: [usize; 4], fill: impl Fn([usize; 3], &mut [f32]) + Sync) -> Vec<f32> {
    let mut image = Matrix::zeros(shape[0] * shape[1], shape[2] * shape[3]);
    image.update_rows(
        #[inline(always)]
        |row, pixels| {
            for (column, pixel) in pixels.chunks_exact_mut(shape[3]).enumerate() {
                fill([row / shape[1], row % shape[1], column], pixel);
            }
        },
    );
    image.into_values()
}

fn depthwise(x: Image, filter: &Matrix, bias: &[f32], windows: [Window; 2], shape: [usize; 4]) -> Vec<f32> {
    let by_place = Matrix::new(filter.rows(), turned(filter.values(), filter.rows(), filter.columns()));
    draw(
        shape,
        #[inline(always)]
        |at, pixel| {
            pixel.copy_from_slice(bias);
            x.window(
                windows,
                at,
                #[inline(always)]
                |place, seen| {
                    pixel.iter_mut().zip(seen).zip(by_place.row(place)).for_each(|((y, x), weight)| *y += x * weight);
                },
            );
        },
    )
}

/// A product of the filters with a row for each window.
fn dense(x: Image, filter: &Matrix, bias: &[f32], conv: &Conv, shape: [usize; 4]) -> Vec<f32> {
    let ([_, height, width, channels], columns) = (shape, filter.columns());
    let (inputs, outputs) = (x.shape[3] / conv.groups, channels / conv.groups);
    let mut result = vec![0.0; shape.iter().product()];
    result.par_chunks_mut(PIXELS * channels).enumerate().for_each(|(piece, result)| {
        let (pixels, mut windows) = (piece * PIXELS..piece * PIXELS + result.len() / channels, Vec::new());
        for group in 0..conv.groups {
            let rows = if conv.windows == [Window::POINT; 2] {
                View::row_major(x.values, x.shape[3]).get(pixels.clone(), group * inputs..(group + 1) * inputs)
            } else {
                windows.resize(pixels.len() * columns, 0.0);
                for (pixel, row) in pixels.clone().zip(windows.chunks_exact_mut(columns)) {
                    x.window(
                        conv.windows,
                        [pixel / width / height, pixel / width % height, pixel % width],
                        |place, seen| {
                            row[place * inputs..][..inputs].copy_from_slice(&seen[group * inputs..][..inputs]);
                        },
                    );
                }
                View::row_major(&windows, columns)
            };
            let filters = filter.view().rows(group * outputs..(group + 1) * outputs);
            multiply_into(&mut result[group * outputs..], channels, rows, filters.transpose());
        }
        vectorized!(result.chunks_exact_mut(channels).for_each(|pixel| math::add_scaled(pixel, 1.0, bias)));
    });
    result
}

/// A transposed convolution: for each place of the window, every pixel adds to the one that it reaches.
fn spread(x: Image, filter: &Matrix, bias: &[f32], conv: &Conv, shape: [usize; 4]) -> Vec<f32> {
    let ([_, height, width, channels], [down, across]) = (shape, conv.windows);
    let (inputs, outputs) = (x.shape[3] / conv.groups, channels / conv.groups);
    let (pixels, mut result) = (View::row_major(x.values, x.shape[3]), bias.repeat(shape[0] * height * width));
    let mut terms = Matrix::zeros(pixels.shape()[0], channels);
    for place in 0..down.size * across.size {
        for group in 0..conv.groups {
            let filters =
                filter.view().get(group * outputs..(group + 1) * outputs, place * inputs..(place + 1) * inputs);
            let rows = pixels.get(0..terms.rows(), group * inputs..(group + 1) * inputs);
            multiply_into(&mut terms.values_mut()[group * outputs..], channels, rows, filters.transpose());
        }
        for (line, terms) in terms.values().chunks_exact(x.shape[2] * channels).enumerate() {
            let Some(row) = reach(down, line % x.shape[1], place / across.size, height) else { continue };
            let row = &mut result[(line / x.shape[1] * height + row) * width * channels..];
            for (pixel, term) in terms.chunks_exact(channels).enumerate() {
                if let Some(column) = reach(across, pixel, place % across.size, width) {
                    math::add_scaled(&mut row[column * channels..], 1.0, term);
                }
            }
        }
    }
    result
}

/// `shapes` are those of `x` and of the result.
fn with_channels_last(
    x: &[f32],
    shapes: [&[usize]; 2],
    is_so: bool,
    work: impl FnOnce(Image, [usize; 4]) -> Vec<f32>,
) -> Vec<f32> {
    let [from, to] = shapes.map(|shape| if is_so { [0, 1, 2, 3] } else { [0, 2, 3, 1] }.map(|axis| shape[axis]));
    if is_so {
        return work(Image { values: x, shape: from }, to);
    }
    turned(&work(Image { values: &turned(x, from[3], from[1] * from[2]), shape: from }, to), to[1] * to[2], to[3])
}

/// Each matrix of so many rows and columns, transposed.
fn turned(values: &[f32], rows: usize, columns: usize) -> Vec<f32> {
    let element = |line: usize, row: usize| values[(line / columns * rows + row) * columns + line % columns];
    Matrix::from_fn(values.len() / rows, rows, element).into_values()
}
