//! One timed piece of work, and the drivers that do it.

use std::time::{Duration, Instant};

use modelcut_manifests::smoke::{Cases, PrebuiltCases, Suite};
use modelcut_media::Image;
use modelcut_runtime::{Decoder, Embedder, Failure, ImageModel, Output, Session, Transcriber, Viewer};

use crate::{Subject, prebuilt};

pub enum Job {
    Embed(Vec<u32>),
    See(Image),
    /// Runs each of a prebuilt file's own cases.
    Replay,
    /// Reads `tokens` in pieces that end at `stops`, and keeps the logits after each. The tokens are given, never
    /// chosen, so that every variant does the same work.
    Read {
        first: Sense,
        tokens: Vec<u32>,
        stops: Vec<usize>,
    },
}

/// What a decoder takes in before its tokens.
pub enum Sense {
    Nothing,
    Image { image: Image, placeholder: u32 },
    Audio(Vec<f32>),
}

pub enum Driver<'a> {
    Embedder(Embedder),
    Images(ImageModel),
    Decoder(Decoder),
    Transcriber(Transcriber),
    Prebuilt(Box<prebuilt::Test<'a>>, &'a PrebuiltCases),
}

impl<'a> Driver<'a> {
    pub fn new(session: Session, subject: &Subject, cases: &'a Cases) -> Result<Self, Failure> {
        Ok(match &cases.suite {
            Suite::TextEmbedding(_) => Self::Embedder(Embedder::new(session)),
            Suite::ImageClassification(_) | Suite::ImageEmbedding(_) => Self::Images(ImageModel::new(session)),
            Suite::TextGeneration(_) | Suite::VisionLanguage(_) => Self::Decoder(Decoder::new(session)?),
            Suite::SpeechToText(cases) => Self::Transcriber(Transcriber::new(session, cases.context)),
            Suite::Prebuilt(cases) => {
                let test = prebuilt::Test::new(session, subject, cases, subject.floors, 0);
                Self::Prebuilt(Box::new(test.map_err(|error| Failure::Contract(error.to_string()))?), cases)
            }
        })
    }

    /// `None` only after a failure.
    pub fn session(&self) -> Option<&Session> {
        match self {
            Self::Embedder(embedder) => Some(&embedder.session),
            Self::Images(model) => Some(&model.session),
            Self::Decoder(decoder) => Some(&decoder.session),
            Self::Transcriber(transcriber) => Some(&transcriber.session),
            Self::Prebuilt(test, _) => test.artifact.session.as_ref(),
        }
    }

    /// The job's outputs, and the time that its calls took.
    pub fn run(&mut self, job: &Job) -> Result<Output<Vec<Vec<f32>>>, Failure> {
        let one = |Output { values, elapsed }| Output { values: vec![values], elapsed };
        match (self, job) {
            (Self::Embedder(embedder), Job::Embed(tokens)) => embedder.embed(tokens).map(one),
            (Self::Images(model), Job::See(image)) => model.run(image).map(one),
            (Self::Decoder(decoder), Job::Read { first, tokens, stops }) => {
                let shown = Instant::now();
                let looked = match first {
                    Sense::Image { image, placeholder } => {
                        decoder.look(image, *placeholder).map(|()| shown.elapsed())?
                    }
                    _ => Duration::ZERO,
                };
                read(tokens, stops, looked, |tokens, position| decoder.feed(tokens, position))
            }
            (Self::Transcriber(transcriber), Job::Read { first: Sense::Audio(samples), tokens, stops }) => {
                let heard = transcriber.encode(samples)?.elapsed;
                read(tokens, stops, heard, |tokens, position| transcriber.feed(tokens, position))
            }
            (Self::Prebuilt(test, cases), Job::Replay) => {
                let answers = cases
                    .cases
                    .iter()
                    .map(|case| test.artifact.answer(case).map(|(answer, took)| (answer.values(), took)));
                let (values, times): (_, Vec<_>) =
                    answers.collect::<Result<_, _>>().map_err(|halt| Failure::Contract(halt.0))?;
                Ok(Output { values, elapsed: times.into_iter().sum() })
            }
            _ => Err(Failure::Contract("the stored cases are for another kind of model".to_owned())),
        }
    }
}

fn read(
    tokens: &[u32],
    stops: &[usize],
    so_far: Duration,
    mut feed: impl FnMut(&[u32], usize) -> Result<Output<Vec<f32>>, Failure>,
) -> Result<Output<Vec<Vec<f32>>>, Failure> {
    let mut total = Output { values: Vec::new(), elapsed: so_far };
    for (&start, &end) in [0].iter().chain(stops).zip(stops) {
        let output = feed(tokens.get(start..end).unwrap_or_default(), start)?;
        total.values.push(output.values);
        total.elapsed += output.elapsed;
    }
    Ok(total)
}
