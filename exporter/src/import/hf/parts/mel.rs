//! Whisper's front end: from 16 kHz samples to a log-mel spectrogram.

use std::f64::consts::TAU;

use crate::error::Result;
use crate::import::hf::{Builder, Config};
use crate::ir::{DType, Dim, Op, Port, Value};
use crate::math::Matrix;

const SAMPLE_RATE: usize = 16_000;
const WINDOW: usize = 400;
const HOP: usize = 160;
const FREQUENCIES: usize = WINDOW / 2 + 1;
/// Ten times Whisper's.
const MOST_FRAMES: usize = 30_000;

/// The method's argument, and a row of `bands` for each of its `frames`. Also returns the most samples that it takes.
pub fn log_mel(b: &mut Builder, extractor: &Config, frames: usize, bands: usize) -> Result<(Value, usize)> {
    let samples = frames * HOP;
    extractor.expect("sampling_rate", SAMPLE_RATE)?;
    extractor.expect("n_fft", WINDOW)?;
    extractor.expect("hop_length", HOP)?;
    extractor.expect("feature_size", bands)?;
    extractor.expect("padding_value", 0.0)?;
    extractor.expect("padding_side", "right")?;
    extractor.expect("dither", 0.0)?;
    if extractor.size_or("chunk_length", 30)? * SAMPLE_RATE != samples || frames > MOST_FRAMES || bands > FREQUENCIES {
        return Err(extractor.invalid("chunk_length", "does not give the frames and bands that config.json describes"));
    }

    // The first window is mirrored about the first sample.
    let sound = b.input(Port::Samples, DType::F32.of([Dim::symbol("samples", WINDOW / 2 + 1, samples)]));
    let windows = b.apply(Op::Frames { hop: HOP, window: WINDOW }, &[sound]);
    let spectrum = b.exact_linear("fourier", windows, fourier(), None);
    let squares = b.multiply(spectrum, spectrum);
    let powers = b.exact_linear("mel_filters", squares, mel_filters(bands), None);
    Ok((b.apply(Op::LogScale, &[powers]), samples))
}

/// Under a Hann window, the cosine part of each frequency and then the sine part.
fn fourier() -> Matrix {
    let angle = |steps: usize| TAU * (steps % WINDOW) as f64 / WINDOW as f64;
    Matrix::from_fn(2 * FREQUENCIES, WINDOW, |row, time| {
        let (sin, cos) = libm::sincos(angle(row % FREQUENCIES * time));
        ((0.5 - 0.5 * libm::cos(angle(time))) * if row < FREQUENCIES { cos } else { sin }) as f32
    })
}

/// Triangles of equal area, evenly spaced on Slaney's scale. Each adds up both parts of [`fourier`].
fn mel_filters(bands: usize) -> Matrix {
    // The scale is linear up to 15 mels, which is 1 kHz, and logarithmic from there.
    let growth = libm::log(6.4) / 27.0;
    let highest = 15.0 + libm::log(SAMPLE_RATE as f64 / 2000.0) / growth;
    let corner = |index: usize| match highest * index as f64 / (bands + 1) as f64 {
        mels if mels < 15.0 => mels * 200.0 / 3.0,
        mels => 1000.0 * libm::exp(growth * (mels - 15.0)),
    };
    Matrix::from_fn(bands, 2 * FREQUENCIES, |band, column| {
        let hertz = (column % FREQUENCIES * SAMPLE_RATE) as f64 / WINDOW as f64;
        let [low, peak, high] = [band, band + 1, band + 2].map(corner);
        let height = ((hertz - low) / (peak - low)).min((high - hertz) / (high - peak)).max(0.0);
        (height * 2.0 / (high - low)) as f32
    })
}
