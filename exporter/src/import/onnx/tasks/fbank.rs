//! FunASR's front end, from the frames that the app gives: Kaldi's log mel bands of five frames around each, normalised.
//!
//! The app applies a Hann window, and the model was trained under Hamming's. One is undone and the other applied within
//! the matrix of the Fourier transform, so the model gets the features that it knows.

use std::f64::consts::TAU;

use modelcut_manifests::export::Detector;
use modelcut_media::SAMPLE_RATE;

use crate::ir::{Built, Dim, Expr, Unary};
use crate::math::Matrix;

const BANDS: usize = 80;
const NEIGHBOURS: usize = 5;
pub const FEATURES: usize = BANDS * NEIGHBOURS;

const FRAME: usize = Detector::FRAME;
const FFT: usize = Detector::USUAL_FFT;
const BINS: usize = FFT / 2;
/// Kaldi's samples are 16-bit integers.
const FULL_SCALE: f64 = 32768.0;
const LOWEST_HERTZ: f64 = 20.0;

/// From `[F, FFT]` to `[1, F, FEATURES]`.
pub fn features(frames: Expr<'_>, [shift, scale]: [Vec<f32>; 2]) -> Built<Expr<'_>> {
    let (builder, count) = (frames.builder, frames.length(0)?);
    // No precision may narrow these matrices: a spectrum spans ten orders of magnitude.
    let parts = frames.slice(1, (FFT - FRAME) / 2, FRAME).exact_linear("fbank.fourier", Matrix::new(FRAME, fourier()));
    let bands = (parts * parts).exact_linear("fbank.mel", Matrix::new(2 * BINS, triangles()));
    let bands = bands.max(f32::EPSILON).unary(Unary::Log);

    let (first, last) = (bands.slice(0, 0, 1), bands.slice(0, count.clone() - Dim::from(1), 1));
    let padded = builder.concat(0, &[&[first; NEIGHBOURS / 2][..], &[bands], &[last; NEIGHBOURS / 2]].concat());
    let stacked = builder.concat(1, &Vec::from_iter((0..NEIGHBOURS).map(|row| padded.slice(0, row, count.clone()))));
    Ok((stacked.unsqueeze(0) + builder.floats(&[FEATURES], shift)) * builder.floats(&[FEATURES], scale))
}

/// The real part of each frequency, and then the imaginary ones.
///
/// Hann's window wipes out the first sample. It follows from the others, since the frame's mean was removed: a
/// pre-emphasized sample at `time` adds itself `sum(time)` times to the sum of the samples, which is zero.
fn fourier() -> Vec<f32> {
    let raised = |time: usize, period: usize| 0.5 - 0.5 * (TAU * time as f64 / period as f64).cos();
    let hamming = |time| 0.08 + 0.92 * raised(time, FRAME - 1);
    let sum = |time: usize| 1.0 - Detector::PREEMPHASIS.powi((FRAME - time) as i32);
    let entry = |index: usize| {
        let (row, time) = (index / FRAME, index % FRAME);
        let angle = |time: usize| TAU * (row % BINS * time % FFT) as f64 / FFT as f64;
        let wave = |time| hamming(time) * if row < BINS { angle(time).cos() } else { angle(time).sin() };
        let of_first = wave(0) * (1.0 - Detector::PREEMPHASIS) * -sum(time) / sum(0);
        if time == 0 { 0.0 } else { (FULL_SCALE * (wave(time) + of_first) / raised(time, FRAME)) as f32 }
    };
    (0..2 * BINS * FRAME).map(entry).collect()
}

/// They weigh the squares of both parts alike.
fn triangles() -> Vec<f32> {
    let mel = |hertz: f64| 1127.0 * (1.0 + hertz / 700.0).ln();
    let (lowest, highest) = (mel(LOWEST_HERTZ), mel(SAMPLE_RATE as f64 / 2.0));
    let entry = |index: usize| {
        let (band, at) = (index / (2 * BINS), mel((index % BINS * SAMPLE_RATE) as f64 / FFT as f64));
        let [left, centre, right] =
            [0, 1, 2].map(|it| lowest + (highest - lowest) * (band + it) as f64 / (BANDS + 1) as f64);
        ((at - left) / (centre - left)).min((right - at) / (right - centre)).max(0.0) as f32
    };
    (0..BANDS * 2 * BINS).map(entry).collect()
}
