//! The mel spectrogram by which two sounds are compared, as a listener hears no phase.

use std::ops::RangeInclusive;

use crate::media::mel::{MelBands, window};
use crate::prelude::*;

const WINDOW: usize = 1024;
const HOP: usize = 256;
const BANDS: usize = 40;
/// In hundredths of a decibel: what lies this far below the loudest band counts as silence.
const RANGE: i16 = 6000;
/// A sound with no band above this has no sample above about a ten-thousandth.
const AUDIBLE: i16 = -3500;
/// How many frames one sound may run ahead of the other, once both are stretched to one length. It grows with the
/// difference of their lengths, and no further, as warping also hides gaps.
const SLACK: RangeInclusive<usize> = 3..=12;

/// Each frame's bands, in hundredths of a decibel.
#[derive(Serialize, Deserialize)]
pub struct Spectrogram(Vec<Vec<i16>>);

impl Spectrogram {
    pub fn of(samples: &[f32], rate: usize) -> Self {
        let (bands, hann) = (MelBands::new(rate, WINDOW, BANDS), Vec::from_iter(window(0.0, WINDOW).take(WINDOW)));
        let frame = |start: usize| {
            let powers = bands.power(samples[start..].iter().zip(&hann).map(|(&x, w)| f64::from(x) * w));
            powers.into_iter().map(|power| (1000.0 * power.max(1e-12).log10()).round() as i16).collect()
        };
        Self((0..samples.len()).step_by(HOP).map(frame).collect())
    }

    pub fn is_audible(&self) -> bool {
        self.peak() > AUDIBLE
    }

    /// The mean difference of a band, in decibels. Time is warped a little, as rounding can add a frame to a phoneme.
    pub fn distance(&self, found: &Self) -> f64 {
        let (floor, (rows, columns)) = (self.peak().saturating_sub(RANGE), (self.0.len(), found.0.len()));
        let slack = (SLACK.start() + rows.abs_diff(columns)).min(*SLACK.end());
        let apart = |a: &[i16], b: &[i16]| -> f64 {
            a.iter().zip(b).map(|(&a, &b)| f64::from(a.max(floor).abs_diff(b.max(floor)))).sum()
        };
        // The cheapest way to each frame of `found`. A step in both sounds counts twice, so all ways weigh alike.
        let mut above = vec![f64::INFINITY; columns + 1];
        above[0] = 0.0;
        for (row, frame) in self.0.iter().enumerate() {
            let mut costs = vec![f64::INFINITY; columns + 1];
            for column in (row * columns / rows).saturating_sub(slack)..columns.min((row + 1) * columns / rows + slack)
            {
                let cost = apart(frame, &found.0[column]);
                costs[column + 1] = cost + (above[column] + cost).min(above[column + 1]).min(costs[column]);
            }
            above = costs;
        }
        // It is finite even if one is empty, so that it can be stored.
        (above[columns] / ((rows + columns).max(1) * BANDS) as f64).min(RANGE.into()) / 100.0
    }

    /// Time runs to the right, and pitch upwards. The loudest band of `scale` is the brightest.
    pub fn picture(&self, scale: &Self) -> Image {
        let (size, peak) = (ImageSize { height: 4 * BANDS, width: 480 }, f32::from(scale.peak()));
        Image::draw(size, |x, y| {
            let band = self.0.get(x * self.0.len() / size.width).and_then(|frame| frame.get(BANDS - 1 - y / 4));
            let level = band.map_or(0.0, |&band| 1.0 + (f32::from(band) - peak) / f32::from(RANGE));
            [0.0, 1.0, 2.0].map(|channel| (255.0 * (3.0 * level - channel)) as u8)
        })
    }

    fn peak(&self) -> i16 {
        self.0.iter().flatten().copied().max().unwrap_or(i16::MIN)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::media::noise::noise;

    #[test]
    fn level_and_gaps_count_and_phase_and_a_frame_of_delay_do_not() {
        let sound = Vec::from_iter(noise(1).take(16 * HOP).chain([0.0; 8 * HOP]).chain(noise(2).take(16 * HOP)));
        let distance = |other: Vec<f32>| Spectrogram::of(&sound, 16_000).distance(&Spectrogram::of(&other, 16_000));
        assert_eq!(distance(sound.iter().map(|it| -it).collect()), 0.0);
        assert_eq!(distance([&sound[..20 * HOP], &[0.0; HOP], &sound[20 * HOP..]].concat()), 0.0);
        assert!((4.0..6.03).contains(&distance(sound.iter().map(|it| it / 2.0).collect())));
        assert!(distance([&sound[..32 * HOP], &[0.0; 8 * HOP]].concat()) > 3.0);
        assert_eq!(distance(Vec::new()), 60.0);
    }
}
