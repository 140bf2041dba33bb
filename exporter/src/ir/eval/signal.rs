//! The operations that prepare images and sound.

use std::ops::Range;

use crate::ir::{Gather, LogScale};
use crate::math::{self, Matrix};

pub fn gather(x: &Matrix, inputs: &[Range<usize>], &Gather { run, ref picks, .. }: &Gather, width: usize) -> Matrix {
    let (zeros, mut picked) = (vec![0.0; run], Vec::new());
    for rows in inputs {
        let values = &x.values()[rows.start * x.columns()..];
        picks.iter().for_each(|pick| picked.extend(pick.map_or(&zeros[..], |n| &values[n as usize * run..][..run])));
    }
    Matrix::new(width, picked)
}

pub fn frames(clips: &Matrix, hop: usize, window: usize) -> Matrix {
    let (count, last) = (clips.columns() / hop, clips.columns() - 1);
    Matrix::from_fn(clips.rows() * count, window, |row, column| {
        let time = (row % count * hop + column).abs_diff(window / 2);
        clips.row(row / count)[last - time.abs_diff(last)]
    })
}

pub fn log_scale(powers: &Matrix, clips: &[Range<usize>]) -> Matrix {
    let clip = |rows: &Range<usize>| {
        let level = |power: &f32| libm::log10f(power.max(LogScale::SMALLEST_POWER));
        let levels: Vec<f32> = powers.slice(rows.clone()).values().iter().map(level).collect();
        let floor = math::max(&levels, |level| level) - LogScale::RANGE;
        levels.into_iter().map(move |level| (level.max(floor) + LogScale::OFFSET) * LogScale::FACTOR)
    };
    Matrix::new(powers.columns(), clips.iter().flat_map(clip).collect())
}
