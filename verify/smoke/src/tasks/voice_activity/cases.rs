//! One scene of real speech between silence and hiss, heard whole, in part and faintly, and how close a file comes.

use std::ops::Range;

use modelcut_manifests::export::Detector;
use modelcut_media::{Audio, SAMPLE_RATE};

use super::segments::{Rules, disagreement};
use super::{detector, fsmn};
use crate::media::{SPEECH, noise::noise};
use crate::prelude::*;

const MS: usize = SAMPLE_RATE / 1000;
/// Of the silence before the speech, and of the hiss after it.
const MARGIN_MS: usize = 1500;
const HISS: f32 = 0.001;
/// Shorter than the app's shortest call, with the start of the first words.
const OPENING_MS: Range<usize> = 1500..2310;

#[derive(Serialize, Deserialize)]
pub struct VoiceCases {
    pub scene: Media,
    /// Where the recording lies in it, in milliseconds.
    pub spoken: Range<usize>,
    /// The first is the whole scene.
    pub clips: Vec<Clip>,
}

#[derive(Serialize, Deserialize)]
pub struct Clip {
    pub name: String,
    /// Of the scene, which repeats.
    samples: Range<usize>,
    gain: f32,
    /// The reference's probability of speech in each frame.
    pub expected: Vec<f32>,
}

impl Clip {
    pub fn cut(&self, scene: &[f32]) -> Vec<f32> {
        scene.iter().cycle().take(self.samples.end).skip(self.samples.start).map(|it| it * self.gain).collect()
    }
}

pub fn prepare(detector: Detector, source: &Onnx) -> Result<VoiceCases, Error> {
    let speech = Audio::decode(SPEECH.0, SPEECH.1)?.samples;
    let spoken = MARGIN_MS..MARGIN_MS + speech.len() / MS;
    let hiss = noise(0).take(MARGIN_MS * MS).map(|it| it * HISS);
    let samples = vec![0.0; MARGIN_MS * MS].into_iter().chain(speech).chain(hiss).collect();
    let scene = media::store_audio(SPEECH.0, &Audio { samples })?;
    // The reference hears the samples as they are stored.
    let samples = media::audio(&scene)?.samples;
    // The file's longest call, and then some.
    let longest = if let Detector::Fsmn { max_frames, .. } = detector { (max_frames + 7) * fsmn::HOP } else { 0 };
    let clips = [
        (format!("{}, between silence and hiss", SPEECH.0), 0..samples.len(), 1.0),
        (format!("the first words of {}", SPEECH.0), OPENING_MS.start * MS..OPENING_MS.end * MS, 1.0),
        (format!("{}, 20 dB fainter", SPEECH.0), 0..longest.max(samples.len() / 2), 0.1),
    ];
    let hear = |(name, range, gain)| {
        let clip = Clip { name, samples: range, gain, expected: Vec::new() };
        Ok(Clip { expected: detector::reference(detector, source, &clip.name, &clip.cut(&samples))?, ..clip })
    };
    Ok(VoiceCases { clips: clips.into_iter().map(hear).collect::<Result<_, Error>>()?, scene, spoken })
}

/// Over all the clips that were heard.
pub struct Agreement {
    pub f1: f64,
    /// How far a segment's start or end lies from the reference's, on average.
    pub shift_ms: f64,
}

impl Agreement {
    pub fn of(rules: Rules, pairs: &[Pair]) -> Self {
        let joined = |side: fn(&Pair) -> &[f32]| Vec::from_iter(pairs.iter().flat_map(side).copied());
        let (mut apart, mut boundaries) = (0, 0);
        for Pair { found, expected, .. } in pairs {
            let (found, expected) = (rules.segments(found), rules.segments(expected));
            apart += disagreement(&found, &expected);
            boundaries += 2 * expected.len();
        }
        let f1 = rules.f1(&joined(|pair| &pair.found), &joined(|pair| &pair.expected));
        Self { f1, shift_ms: apart as f64 / boundaries.max(1) as f64 }
    }

    pub fn frames(&self, floors: Floors) -> Verdict {
        let floor = floors.min_f1.unwrap_or(1.0);
        verdict_of(self.f1 >= floor, format!("F1 {:.4} (floor {floor}) of the reference's speech frames", self.f1))
    }

    pub fn boundaries(&self, floors: Floors) -> Verdict {
        let ceiling = floors.max_shift_ms.unwrap_or(0.0);
        let detail = format!("on average {:.1} ms (ceiling {ceiling}) from the reference's", self.shift_ms);
        verdict_of(self.shift_ms <= ceiling, detail)
    }
}
