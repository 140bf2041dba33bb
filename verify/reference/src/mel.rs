//! Whisper's front end: the logarithm of a mel spectrogram, computed in double precision.

use std::f64::consts::TAU;

use candle_core::{DType, Device, Tensor};
use modelcut_media::SAMPLE_RATE;

use super::config::Result;

const WINDOW: usize = 400;
const HOP: usize = 160;
const FREQUENCIES: usize = WINDOW / 2 + 1;

/// `[bands, frames]`, of a recording that is cut, or padded with silence, to fill the frames.
pub fn log_spectrogram(samples: &[f32], bands: usize, frames: usize) -> Result<Tensor> {
    let last = (frames * HOP).saturating_sub(1);
    // A window is centred on its frame, and mirrored where it passes either end.
    let sample = |index: usize| {
        let at = (index / WINDOW * HOP + index % WINDOW).abs_diff(WINDOW / 2);
        samples.get(last.saturating_sub(last.abs_diff(at))).map_or(0.0, |&sample| f64::from(sample))
    };
    let windows = Tensor::from_vec((0..frames * WINDOW).map(sample).collect(), (frames, WINDOW), &Device::Cpu)?;
    let component = |wave: fn(f64) -> f64| {
        let angle = |steps: usize| TAU * steps as f64 / WINDOW as f64;
        let hann = |time| 0.5 - 0.5 * angle(time).cos();
        table(FREQUENCIES, WINDOW, |frequency, time| hann(time) * wave(angle(frequency * time)))?
            .matmul(&windows.t()?)?
            .sqr()
    };
    let power = (component(f64::cos)? + component(f64::sin)?)?;
    let logs = (filters(bands)?.matmul(&power)?.maximum(1e-10)?.log()? / 10_f64.ln())?;
    let floor = logs.max_all()?.to_scalar::<f64>()? - 8.0;
    ((logs.maximum(floor)? + 4.0)? / 4.0)?.to_dtype(DType::F32)
}

/// Triangles of equal area, evenly spaced on Slaney's scale, which is linear up to 1 kHz and logarithmic above.
fn filters(bands: usize) -> Result<Tensor> {
    let (nyquist, step) = (SAMPLE_RATE as f64 / 2.0, 6.4_f64.ln() / 27.0);
    let highest = 15.0 + (nyquist / 1000.0).ln() / step;
    let corner = |index: usize| match highest * index as f64 / (bands + 1) as f64 {
        mel @ ..15.0 => mel * 200.0 / 3.0,
        mel => 1000.0 * ((mel - 15.0) * step).exp(),
    };
    table(bands, FREQUENCIES, |band, frequency| {
        let [low, peak, high] = [band, band + 1, band + 2].map(corner);
        let hertz = (frequency * SAMPLE_RATE) as f64 / WINDOW as f64;
        ((hertz - low) / (peak - low)).min((high - hertz) / (high - peak)).max(0.0) * 2.0 / (high - low)
    })
}

fn table(rows: usize, columns: usize, value: impl Fn(usize, usize) -> f64) -> Result<Tensor> {
    let values = (0..rows * columns).map(|index| value(index / columns, index % columns));
    Tensor::from_vec(values.collect(), (rows, columns), &Device::Cpu)
}
