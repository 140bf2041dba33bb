//! The operations other than attention, on matrices with a row for each token.

use std::collections::BTreeMap;
use std::ops::Range;

use rayon::prelude::*;

use crate::error::Result;
use crate::ir::{Activation, Norm, Pooling, Weight};
use crate::math::{self, Factor, Matrix};

/// Up to this many rows, reading the weights costs more than multiplying by them.
pub const FEW_ROWS: usize = 128;

pub fn look_up(table: &Weight, ids: &Matrix) -> Result<Matrix> {
    let ids = ids.values().iter().map(|&id| id as usize);
    let hint = "leave that token out of the calibration text";
    match ids.clone().find(|&id| id >= table.rows) {
        Some(id) => Err(table.error(&format!("has no row for token {id}"), hint)),
        None => table.pick_rows(ids),
    }
}

/// `held` is the weight's blocks, if they are at hand.
pub fn linear(x: &Matrix, weight: &Weight, held: Option<&[Factor]>, bias: Option<&[f32]>) -> Result<Matrix> {
    if x.rows() == 0 {
        return Ok(Matrix::zeros(0, weight.rows));
    }
    let (is_few, x) = (x.rows() <= FEW_ROWS, Factor::of(x.view()));
    let part = |(index, rows): (usize, Range<usize>)| match held.filter(|_| is_few) {
        Some(blocks) => Ok(x.times(&blocks[index])),
        None => Ok(x.times(&Factor::of(weight.read(rows)?.view()))),
    };
    let mut parts: Vec<Matrix> = match is_few {
        // Each block of weights goes from the file to the cache and is used there.
        true => weight.blocks().into_par_iter().enumerate().map(part).collect::<Result<_>>()?,
        false => weight.stretches().into_iter().enumerate().map(part).collect::<Result<_>>()?,
    };
    let mut y = if parts.len() == 1 { parts.remove(0) } else { concatenate(&Vec::from_iter(&parts)) };
    if let Some(bias) = bias {
        y.add_to_rows(bias);
    }
    Ok(y)
}

pub fn norm(x: &mut Matrix, norm: &Norm) {
    let length = norm.gain.len();
    x.update_rows(|_, row| {
        for run in row.chunks_exact_mut(length) {
            let mean = if norm.centred { math::sum(run, |x| x) / length as f32 } else { 0.0 };
            let variance = math::sum(run, |x| (x - mean) * (x - mean)) / length as f32;
            let scale = 1.0 / (variance + norm.epsilon).sqrt();
            run.iter_mut().zip(&norm.gain).for_each(|(x, gain)| *x = (*x - mean) * scale * gain);
            norm.bias.iter().for_each(|bias| math::add_scaled(run, 1.0, bias));
        }
    });
}

pub fn activate(x: &mut Matrix, activation: Activation) {
    // The bound keeps results clear of subnormal numbers, which are slow.
    let gated = |x: f32, gate: f32| x / (1.0 + math::exp((-gate).min(40.0)));
    match activation {
        Activation::Gelu => x.update_values(|x| x * math::normal_share(x)),
        Activation::GeluTanh => {
            x.update_values(|x| gated(x, Activation::GELU_SLOPE * (x + Activation::GELU_CUBIC * x * x * x)))
        }
        Activation::QuickGelu => x.update_values(|x| gated(x, Activation::QUICK_SLOPE * x)),
        Activation::Relu => x.update_values(|x| x.max(0.0)),
        Activation::Silu => x.update_values(|x| gated(x, x)),
        Activation::Tanh => x.update_values(libm::tanhf),
    }
}

pub fn add(a: &mut Matrix, b: &Matrix) {
    combine(a, b, |a, b| a + b);
}

pub fn multiply(a: &mut Matrix, b: &Matrix) {
    combine(a, b, |a, b| a * b);
}

/// `b` may have one column for all of those of `a`.
fn combine(a: &mut Matrix, b: &Matrix, with: impl Fn(f32, f32) -> f32 + Sync) {
    a.update_rows(|index, row| match *b.row(index) {
        [only] => row.iter_mut().for_each(|a| *a = with(*a, only)),
        ref each => row.iter_mut().zip(each).for_each(|(a, &b)| *a = with(*a, b)),
    });
}

pub fn rope(x: &mut Matrix, positions: &Matrix, frequencies: &[f32], head: usize) {
    let mut turns: BTreeMap<usize, Vec<(f32, f32)>> = BTreeMap::new();
    for &position in positions.values() {
        let turn = || frequencies.iter().map(|frequency| libm::sincosf(position * frequency)).collect();
        turns.entry(position as usize).or_insert_with(turn);
    }
    x.update_rows(|index, row| {
        let turn = &turns[&(positions.values()[index % positions.rows()] as usize)];
        for head in row.chunks_exact_mut(head) {
            let (first, second) = head.split_at_mut(frequencies.len());
            for ((a, b), (sin, cos)) in first.iter_mut().zip(second).zip(turn) {
                (*a, *b) = (*a * cos - *b * sin, *b * cos + *a * sin);
            }
        }
    });
}

pub fn pool(x: &Matrix, texts: &[Range<usize>], pooling: Pooling) -> Matrix {
    Matrix::from_fn(texts.len(), x.columns(), |text, column| {
        let count = texts[text].len() as f32;
        let values = texts[text].clone().map(|token| x.row(token)[column]);
        match pooling {
            Pooling::First => x.row(texts[text].start)[column],
            Pooling::Max => values.fold(f32::MIN, f32::max),
            Pooling::Mean => values.sum::<f32>() / count,
            Pooling::RootMean => values.sum::<f32>() / count.sqrt(),
        }
    })
}

pub fn gather(x: &Matrix, rows: impl Iterator<Item = usize>) -> Matrix {
    Matrix::new(x.columns(), rows.flat_map(|row| x.row(row)).copied().collect())
}

/// Within each text, the rows moved down by `steps`.
pub fn token_shift(x: &Matrix, texts: &[Range<usize>], steps: usize) -> Matrix {
    let mut moved = Matrix::zeros(x.rows(), x.columns());
    for row in texts.iter().flat_map(|text| text.start + steps..text.end) {
        moved.row_mut(row).copy_from_slice(x.row(row - steps));
    }
    moved
}

pub fn concatenate(parts: &[&Matrix]) -> Matrix {
    let runs = (0..parts[0].rows()).flat_map(|row| parts.iter().map(move |part| part.row(row)));
    Matrix::new(parts.iter().map(|part| part.columns()).sum(), Vec::from_iter(runs).concat())
}
