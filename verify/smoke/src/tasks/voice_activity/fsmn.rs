//! FSMN as the app calls it: windowed frames in, up to a limit at a time, and no state between calls.

use modelcut_manifests::export::Detector;
use modelcut_media::SAMPLE_RATE;
use modelcut_reference::OnnxGraph;

use crate::media::mel::{MelBands, window};
use crate::prelude::*;
use crate::tasks::network::{Network, first, floats};

pub const HOP: usize = 160;
const FRAME: usize = Detector::FRAME;
const PREEMPHASIS: f64 = Detector::PREEMPHASIS;

/// FunASR's features: so many bands of so many neighbouring frames.
const BANDS: usize = 80;
const NEIGHBOURS: usize = 5;
pub const FEATURES: usize = BANDS * NEIGHBOURS;

/// A frame without its mean and with its high tones raised, before the window.
type Frame = [f64; FRAME];

/// The probability of speech in each frame. `classify` gives `classes` values for each row of one call.
fn listen(
    samples: &[f32],
    (max_frames, classes): (usize, usize),
    mut classify: impl FnMut(&[Frame]) -> Result<Output<Vec<Vec<f32>>>, Failure>,
) -> Result<Output<Vec<f32>>, Failure> {
    // The app leaves out the last whole frame.
    let (count, mut total) = (samples.len().saturating_sub(FRAME) / HOP, Output::<Vec<f32>>::default());
    for start in (0..count).step_by(max_frames.max(1)) {
        let mut frames = Vec::from_iter((start..count).take(max_frames).map(|at| frame(&samples[at * HOP..][..FRAME])));
        let real = frames.len();
        frames.resize(real.max(Detector::MIN_FRAMES), [0.0; FRAME]);
        let scores = first(classify(&frames)?, frames.len() * classes, &mut total.elapsed)?;
        total.values.extend(scores.iter().step_by(classes.max(1)).take(real).map(|no_speech| 1.0 - no_speech));
    }
    Ok(total)
}

fn frame(samples: &[f32]) -> Frame {
    let mean = mean(&widen(samples));
    let centred = |time: usize| f64::from(samples[time]) - mean;
    std::array::from_fn(|time| centred(time) - time.checked_sub(1).map_or(0.0, |before| PREEMPHASIS * centred(before)))
}

/// With a file, or with a graph that has the app's contract and calls its input `name`.
pub fn as_the_app(
    (network, name): (&mut dyn Network, &str),
    samples: &[f32],
    [max_frames, fft, classes]: [usize; 3],
) -> Result<Output<Vec<f32>>, Failure> {
    let (hann, margin) = (Vec::from_iter(window(0.0, FRAME).take(FRAME)), fft.saturating_sub(FRAME) / 2);
    listen(samples, (max_frames, classes), |frames| {
        let mut rows = vec![0.0; frames.len() * fft];
        for (row, frame) in rows.chunks_mut(fft.max(1)).zip(frames) {
            row[margin..].iter_mut().zip(frame.iter().zip(&hann)).for_each(|(it, (x, w))| *it = (x * w) as f32);
        }
        network.evaluate("", vec![(name, floats(&[frames.len(), fft], rows))])
    })
}

/// With FunASR's graph, in the app's calls, but on the features that FunASR computes: Kaldi's, of 16-bit samples
/// under a Hamming window. `shift` and `scale` are those of its `am.mvn`.
pub fn as_funasr(
    graph: &mut OnnxGraph,
    samples: &[f32],
    sizes: (usize, usize),
    [shift, scale]: &[Vec<f32>; 2],
) -> Result<Output<Vec<f32>>, Failure> {
    let bands = MelBands::new(SAMPLE_RATE, FRAME.next_power_of_two(), BANDS);
    let mut hamming = Vec::from_iter(window(0.08, FRAME - 1).take(FRAME).map(|weight| weight * 32768.0));
    // Kaldi takes the first sample for its own predecessor.
    hamming[0] *= 1.0 - PREEMPHASIS;
    let ports = Vec::from_iter(graph.inputs.iter().map(|port| (port.name.clone(), port.shape.clone())));
    listen(samples, sizes, |frames| {
        let powers = Vec::from_iter(frames.iter().map(|it| bands.power(it.iter().zip(&hamming).map(|(x, w)| x * w))));
        let around =
            |row: usize| (row..row + NEIGHBOURS).map(|it| it.saturating_sub(NEIGHBOURS / 2).min(frames.len() - 1));
        let logs =
            (0..frames.len()).flat_map(around).flat_map(|row| &powers[row]).map(|it| it.max(f32::EPSILON.into()).ln());
        let features = logs.zip(shift.iter().zip(scale).cycle()).map(|(x, (shift, scale))| (x as f32 + shift) * scale);
        let mut features = Some(floats(&[1, frames.len(), FEATURES], Vec::from_iter(features)));
        let inputs = ports.iter().map(|(name, shape)| {
            let shape = Vec::from_iter(shape.iter().map(|size| size.unwrap_or(1)));
            (name.as_str(), features.take().unwrap_or_else(|| floats(&shape, vec![0.0; shape.iter().product()])))
        });
        graph.evaluate("", inputs.collect())
    })
}
