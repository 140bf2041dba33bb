//! Mel bands as Kaldi defines them, in double precision: triangles that are evenly spaced, and linear, in mels.

use std::f64::consts::TAU;

const LOWEST_HERTZ: f64 = 20.0;

pub struct MelBands {
    /// The cosine and the sine of each step around the circle, which has as many as a frame has samples.
    turns: Vec<(f64, f64)>,
    /// Each band's frequencies, with their weights.
    bands: Vec<Vec<(usize, f64)>>,
}

impl MelBands {
    /// `size` is a power of two.
    pub fn new(rate: usize, size: usize, count: usize) -> Self {
        let mel = |hertz: f64| (hertz / 700.0).ln_1p();
        let spacing = (mel(rate as f64 / 2.0) - mel(LOWEST_HERTZ)) / (count + 1) as f64;
        let place = |bin: usize| (mel((bin * rate) as f64 / size as f64) - mel(LOWEST_HERTZ)) / spacing;
        let band = |peak: usize| {
            (0..size / 2).map(|bin| (bin, 1.0 - (place(bin) - peak as f64).abs())).filter(|it| it.1 > 0.0).collect()
        };
        let turns = (0..size).map(|step| TAU * step as f64 / size as f64).map(|angle| (angle.cos(), angle.sin()));
        Self { turns: turns.collect(), bands: (1..=count).map(band).collect() }
    }

    /// The power in each band of a windowed frame, which is padded with zeros.
    pub fn power(&self, frame: impl Iterator<Item = f64>) -> Vec<f64> {
        let spectrum = self.transform(frame);
        let power = |&(bin, weight): &(usize, f64)| weight * (spectrum[bin].0.powi(2) + spectrum[bin].1.powi(2));
        self.bands.iter().map(|band| band.iter().map(power).sum()).collect()
    }

    /// Cooley and Tukey's FFT.
    fn transform(&self, frame: impl Iterator<Item = f64>) -> Vec<(f64, f64)> {
        let size = self.turns.len();
        let mut values = vec![(0.0, 0.0); size];
        for (time, sample) in frame.take(size).enumerate() {
            values[time.reverse_bits() >> (usize::BITS - size.ilog2())].0 = sample;
        }
        for half in (0..size.ilog2()).map(|level| 1 << level) {
            for (even, odd) in values.chunks_exact_mut(2 * half).map(|block| block.split_at_mut(half)) {
                for ((a, b), (cos, sin)) in even.iter_mut().zip(odd).zip(self.turns.iter().step_by(size / half / 2)) {
                    let turned = (b.0 * cos + b.1 * sin, b.1 * cos - b.0 * sin);
                    (*a, *b) = ((a.0 + turned.0, a.1 + turned.1), (a.0 - turned.0, a.1 - turned.1));
                }
            }
        }
        values
    }
}

/// A raised cosine over `period` steps, which begins at `edge`: Hann's at 0, and Hamming's at 0.08.
pub fn window(edge: f64, period: usize) -> impl Iterator<Item = f64> {
    (0..).map(move |time| edge + (1.0 - edge) * (0.5 - 0.5 * (TAU * f64::from(time) / period as f64).cos()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_transform_is_fouriers() {
        let frame = [0.3, -1.0, 0.5, 2.0, 0.25];
        for (bin, found) in MelBands::new(8000, 8, 1).transform(frame.into_iter()).into_iter().enumerate() {
            let sum = |wave: fn(f64) -> f64| -> f64 {
                frame.iter().enumerate().map(|(time, x)| x * wave(-TAU * (bin * time) as f64 / 8.0)).sum()
            };
            assert!((found.0 - sum(f64::cos)).hypot(found.1 - sum(f64::sin)) < 1e-12, "{bin}");
        }
    }
}
