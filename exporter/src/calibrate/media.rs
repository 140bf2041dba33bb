//! The images or sound to calibrate a tower on: the user's, filled up with our own.

use modelcut_manifests::Digest;
use modelcut_manifests::export::{CalibrationMedia, MediaFile};
use modelcut_media::{Audio, Framing, Image};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use super::synthetic_images;
use super::text::subsample;
use crate::error::{Result, refusal};
use crate::ir::{Graph, Model, Op, Port};
use crate::math::Matrix;

/// Five sentences of Jane Austen's "Sense and Sensibility", from LibriVox's public-domain recording.
/// No test or benchmark uses them.
const SPEECH: &[u8] = include_bytes!("speech.ogg");

/// Patches or frames in all: as many as the inputs of a usual tower's widest layer.
const TOWER_ROWS: usize = 3072;
/// The fewest inputs, however many rows each has, and the damping that so few call for.
const ALONE: (usize, f32) = (4, 0.3);
/// A decoder that is asked about them needs more variety, which lets its tower do with less damping.
const BEFORE_A_DECODER: (usize, f32) = (8, 0.03);
const SEED: u64 = 2;

pub struct Media {
    /// As the first method takes them, end to end.
    pub inputs: Matrix,
    pub damping: f32,
    pub record: CalibrationMedia,
}

impl Media {
    /// `None` for a model that takes only text. Reads the files now, so that a bad one is refused before the long work.
    pub fn choose(model: &Model, files: &[MediaFile]) -> Result<Option<Self>> {
        let attention =
            |tower: &Graph| tower.nodes.iter().find(|it| matches!(it.op, Op::Attention(_)))?.ty.rows().constant();
        let Some((rows, port, width)) =
            model.tower().and_then(|(tower, port, ty)| Some((attention(tower)?, port, ty.width())))
        else {
            let Some(file) = files.first() else { return Ok(None) };
            let hint = "leave `calibration_media` out, or give `calibration_text`";
            return Err(refusal(&file.path, "the model takes only text", hint));
        };
        let (fewest, damping) = if model.decoder.is_some() { BEFORE_A_DECODER } else { ALONE };
        let count = TOWER_ROWS.div_ceil(rows).clamp(fewest, 128);
        let chosen = subsample(files.iter().collect(), |_| 1, count);
        let mut random = ChaCha8Rng::seed_from_u64(SEED);

        let mut inputs: Vec<Vec<f32>> = Vec::new();
        let own;
        if let Port::Image { size, white } = port {
            let framing = Framing::read(&model.source.folder, size)?;
            let scaled = |image: Image| image.planes().iter().map(|value| value * f32::from(white) / 255.0).collect();
            for file in chosen {
                inputs.push(scaled(framing.apply(&Image::read(&file.path)?)));
            }
            own = inputs.len();
            let draw = |n: usize| synthetic_images::draw(size, (n % 6 + 1) as f32 / 6.0, &mut random);
            inputs.extend((own..count).map(draw).map(scaled));
        } else {
            for file in &chosen {
                let samples = Audio::read(&file.path)?.samples;
                inputs.extend(samples.chunks(width).take(count / chosen.len()).map(<[f32]>::to_vec));
            }
            own = inputs.len();
            let speech = Audio::decode("the built-in speech", SPEECH)?.samples;
            // Apps send anything from a phrase to the most that fits.
            inputs.extend((own..count).map(|n| augmented(&speech, width / (1 + n % 3), &mut random)));
            inputs.iter_mut().for_each(|clip| clip.resize(width, 0.0));
        }

        let record = CalibrationMedia { own, built_in: count - own, sha256: (own > 0).then(|| digest(files)) };
        Ok(Some(Self { inputs: Matrix::new(width, inputs.concat()), damping, record }))
    }
}

pub fn digest(files: &[MediaFile]) -> Digest {
    Digest::of(files.iter().map(|file| file.sha256.to_string()).collect::<String>())
}

/// `length` samples of the speech, from some point on, at another pitch, loudness and level of noise.
fn augmented(speech: &[f32], length: usize, random: &mut ChaCha8Rng) -> Vec<f32> {
    let (start, pace) = (random.random_range(0..speech.len()) as f64, random.random_range(0.8..1.4));
    let gain = random.random_range(0.3..3.0);
    let noise = gain * 0.02 * random.random::<f32>().powi(3);
    let sample = |index: usize| {
        let time = start + pace * index as f64;
        let [before, after] = [0, 1].map(|step| speech[(time as usize + step) % speech.len()]);
        gain * (before + (after - before) * time.fract() as f32) + noise * random.random_range(-1.0..1.0)
    };
    (0..length).map(sample).collect()
}
