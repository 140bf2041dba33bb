//! What is timed at each length, and the stored case that shows the output to be right there.

use std::collections::BTreeSet;

use modelcut_io::Error;
use modelcut_manifests::smoke::{
    EmbeddingCases, Floors, GenerationCases, ImageCases, Prediction, Reading, SpeechCases, Suite, VisionLanguageCases,
};
use modelcut_runtime::cosine;

use super::job::{Job, Sense};
use crate::media;
use crate::prediction::{divergence, mean, nats};
use crate::reading::SHORT_ALLOWANCE;

/// A phrase, a paragraph and a page. Those that a model has no room for become its longest input.
const LENGTHS: [usize; 3] = [16, 64, 256];
/// The tokens that are decoded after a prompt: a short answer.
const REPLY: usize = 16;

pub struct Workload {
    pub length: Option<usize>,
    pub work: String,
    pub timed: Job,
    /// A prebuilt file has none, since its own cases are what is timed.
    pub proof: Option<Proof>,
}

pub struct Proof {
    name: String,
    pub job: Job,
    expected: Expected,
}

enum Expected {
    Vector(Vec<f32>),
    Predictions(Vec<Prediction>),
}

/// The shortest first. A model whose input has one size gets one, whatever `lengths` are asked for.
pub fn of(suite: &Suite, lengths: &[usize], model: &str) -> Result<Vec<Workload>, Error> {
    let within = |longest: usize| {
        let wanted = if lengths.is_empty() { &LENGTHS } else { lengths };
        BTreeSet::from_iter(wanted.iter().map(|&length| length.min(longest).max(1))).into_iter()
    };
    let workloads: Option<Vec<Workload>> = match suite {
        Suite::TextEmbedding(cases) => within(cases.max_tokens).map(|length| embedding(cases, length)).collect(),
        Suite::TextGeneration(cases) => {
            let reply = reply_within(cases.tokens.len());
            within(cases.tokens.len() - reply).map(|length| generation(cases, length, reply)).collect()
        }
        Suite::ImageClassification(cases) | Suite::ImageEmbedding(cases) => images(cases).map(|only| vec![only]),
        Suite::SpeechToText(cases) => speech(cases).map(|only| vec![only]),
        Suite::Prebuilt(_) => {
            let work = "run each of its cases".to_owned();
            Some(vec![Workload { length: None, work, timed: Job::Replay, proof: None }])
        }
        Suite::VisionLanguage(cases) => {
            let room = cases.text.tokens.len().saturating_sub(cases.views.first().map_or(0, |view| view.prompt.len()));
            let reply = reply_within(room);
            within(room - reply).map(|length| vision(cases, length, reply)).collect()
        }
    };
    workloads.ok_or_else(|| Error::new(model, "its stored cases hold nothing to time", "cut the release again"))
}

fn reply_within(room: usize) -> usize {
    REPLY.min(room / 2)
}

/// How far apart two lengths are, by ratio.
fn distance(a: usize, b: usize) -> usize {
    1000 * a.max(b) / a.min(b).max(1)
}

fn embedding(cases: &EmbeddingCases, length: usize) -> Option<Workload> {
    let case = cases.cases.iter().min_by_key(|case| distance(case.tokens.len(), length))?;
    Some(Workload {
        length: Some(length),
        work: format!("embed {length} tokens"),
        timed: Job::Embed(case.tokens.iter().copied().cycle().take(length).collect()),
        proof: Some(Proof {
            name: format!("an input of {} tokens", case.tokens.len()),
            job: Job::Embed(case.tokens.clone()),
            expected: Expected::Vector(case.expected.clone()),
        }),
    })
}

fn generation(cases: &GenerationCases, length: usize, reply: usize) -> Option<Workload> {
    let (&start, &end) = cases.prefills.iter().min_by_key(|(start, _)| distance(**start, length))?;
    let predictions =
        (start..=end).map(|length| Some((length, cases.predictions.get(&length)?.clone()))).collect::<Option<_>>()?;
    let reading = Reading { tokens: cases.tokens.clone(), predictions };
    Some(Workload {
        length: Some(length),
        work: format!("read {length} tokens, and decode {reply}"),
        timed: Job::Read {
            first: Sense::Nothing,
            tokens: cases.tokens.clone(),
            stops: (length..=length + reply).collect(),
        },
        proof: Some(Proof::of_reading(format!("a prompt of {start} tokens"), Sense::Nothing, &reading)),
    })
}

fn images(cases: &ImageCases) -> Option<Workload> {
    let (stored, expected) = cases.cases.iter().find_map(|case| Some((&case.image, case.expected.clone()?)))?;
    let job = || media::image(stored).ok().map(Job::See);
    let proof = Proof { name: stored.name.clone(), job: job()?, expected: Expected::Vector(expected) };
    Some(Workload { length: None, work: "take one image".to_owned(), timed: job()?, proof: Some(proof) })
}

/// The encoder pads every recording to its longest, so one length is all there is to time.
fn speech(cases: &SpeechCases) -> Option<Workload> {
    let recording = media::audio(&cases.recording).ok()?.samples;
    let clip = cases.clips.iter().min_by_key(|clip| distance(clip.samples, recording.len()))?;
    let heard = || Sense::Audio(recording.iter().copied().cycle().take(clip.samples).collect());
    let proof = || Proof::of_reading(clip.name.clone(), heard(), &clip.reading);
    let work =
        format!("encode {} samples, and decode {} tokens", clip.samples, clip.reading.predictions.keys().last()?);
    Some(Workload { length: None, work, timed: proof().job, proof: Some(proof()) })
}

/// The length counts the text that follows the image and its question.
fn vision(cases: &VisionLanguageCases, length: usize, reply: usize) -> Option<Workload> {
    let view = cases.views.first()?;
    let placeholder = *view.prompt.chunk_by(|a, b| a == b).max_by_key(|run| run.len())?.first()?;
    let seen = || Some(Sense::Image { image: media::image(&view.image).ok()?, placeholder });
    let text = cases.text.tokens.iter().filter(|token| **token != placeholder).cycle().take(length + reply);
    let (tokens, read) = (view.prompt.iter().chain(text).copied().collect(), view.prompt.len() + length);
    Some(Workload {
        length: Some(length),
        work: format!("take one image, read {read} tokens with it, and decode {reply}"),
        timed: Job::Read { first: seen()?, tokens, stops: (read..=read + reply).collect() },
        proof: Some(Proof::of_reading(view.image.name.clone(), seen()?, &view.reading)),
    })
}

impl Proof {
    fn of_reading(name: String, first: Sense, reading: &Reading) -> Self {
        let (stops, predictions) = reading.predictions.clone().into_iter().unzip();
        Self {
            name,
            job: Job::Read { first, tokens: reading.tokens.clone(), stops },
            expected: Expected::Predictions(predictions),
        }
    }

    /// What was found, as an error if it is beyond the floors. The smoke test allows as much on one input.
    pub fn judge(&self, outputs: &[Vec<f32>], floors: Floors) -> Result<String, String> {
        let (is_right, found) = match &self.expected {
            Expected::Vector(expected) => {
                let output = outputs.first().filter(|output| output.len() == expected.len());
                let (found, floor) =
                    (output.map_or(0.0, |output| cosine(output, expected)), floors.min_cosine.unwrap_or(1.0));
                (found >= floor, format!("cosine {found:.6} (floor {floor})"))
            }
            Expected::Predictions(expected) => {
                let kl = mean(&Vec::from_iter(
                    expected.iter().zip(outputs).map(|(expected, logits)| divergence(expected, logits)),
                ));
                let ceiling = floors.max_kl.unwrap_or(0.0) * SHORT_ALLOWANCE;
                (kl <= ceiling, format!("KL {} (ceiling {})", nats(kl), nats(ceiling)))
            }
        };
        let found = format!("{found} against the reference, on {}", self.name);
        if is_right { Ok(found) } else { Err(format!("its output is wrong: {found}")) }
    }
}
