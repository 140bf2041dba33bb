//! Has the original graphs say a speaker's script, and measures how close a file comes to that.

use super::speaker::{Line, Speaker};
use super::spectrogram::Spectrogram;
use crate::prelude::*;
use crate::tasks::network::{Network, unusable};

/// The place in a script of its sentence of a usual length.
pub const USUAL: usize = 1;

#[derive(Serialize, Deserialize)]
pub struct Reading {
    #[serde(flatten)]
    pub line: Line,
    /// The ids of each call.
    pub parts: Vec<Vec<u32>>,
    pub samples: usize,
    pub spectrogram: Spectrogram,
}

pub fn prepare(
    (speaker, rate): (&dyn Speaker, usize),
    (source, graphs): (&Onnx, &mut dyn Network),
    progress: &dyn Progress,
) -> Result<Vec<Reading>, Error> {
    let script = speaker.script();
    let bar = progress.start("Computing the reference", Some(script.len() as u64), Unit::Steps);
    let read = |line: Line| {
        let parts = speaker.read(&line.text, line.language.as_deref(), &mut Vec::new())?;
        let sound = speaker.speak(graphs, &parts, line.manner).and_then(|it| it.finite("its sound"));
        let sound = sound.map_err(|failure| unusable(source, &line.name, failure))?.values;
        bar.advance(1);
        Ok(Reading { line, parts, samples: sound.len(), spectrogram: Spectrogram::of(&sound, rate) })
    };
    script.into_iter().map(read).collect()
}

/// What a file made of one line.
pub struct Take<'a> {
    pub expected: &'a Reading,
    pub sound: Vec<f32>,
    pub spectrogram: Spectrogram,
    pub mel_db: f64,
}

impl<'a> Take<'a> {
    pub fn new(expected: &'a Reading, sound: Vec<f32>, rate: usize) -> Self {
        let spectrogram = Spectrogram::of(&sound, rate);
        Self { expected, sound, mel_db: expected.spectrogram.distance(&spectrogram), spectrogram }
    }

    pub fn judge(&self, floors: Floors) -> Verdict {
        let (name, ceiling) = (&self.expected.line.name, floors.max_mel_db.unwrap_or(0.0));
        if !self.expected.spectrogram.is_audible() {
            return Err(format!("the original is silent on {name}; check its weights"));
        }
        let detail =
            format!("{:.3} dB (ceiling {ceiling}) from the reference's mel spectrogram, on {name}", self.mel_db);
        verdict_of(self.mel_db <= ceiling, detail)
    }
}

/// All the time that was added or lost, as a share of the reference's.
pub fn duration_error(takes: &[Take]) -> f64 {
    let apart: usize = takes.iter().map(|take| take.sound.len().abs_diff(take.expected.samples)).sum();
    apart as f64 / takes.iter().map(|take| take.expected.samples).sum::<usize>().max(1) as f64
}
