//! The cases that a manifest adds: how they get into a bundle, and how an artifact's answers to them are judged.

use std::path::{Path, PathBuf};

use modelcut_formats::settings;
use modelcut_io::Error;
use modelcut_manifests::document::suggest;
use modelcut_manifests::export::Interface;
use modelcut_manifests::smoke::{Expected, Input, OwnCase};
use modelcut_media::{Audio, Framing, Image, SAMPLE_RATE};
use modelcut_runtime::{Protocol, cosine};

use super::media::{store_audio, store_image};
use super::steps::{Finding, Halt};
use super::words::{SHOWN_CHARACTERS, excerpt, is_name_of, lacking};

/// Reads a case's files, and brings them to the form in which the model in `checkpoint` takes them.
pub fn own_case(case: &OwnCase<PathBuf>, checkpoint: &Path, interface: &Interface) -> Result<OwnCase, Error> {
    let name = |path: &Path| format!("{:?}", path.file_name().unwrap_or_default());
    let load = |input: &Input<PathBuf>| match (input, interface.image(), interface) {
        (Input::Text(text), ..) => Ok(Input::Text(text.clone())),
        (Input::Image { image: path, question }, Some(size), _) => {
            let image = Framing::read(checkpoint, size)?.apply(&Image::read(path)?);
            Ok(Input::Image { image: store_image(&name(path), &image)?, question: question.clone() })
        }
        (Input::Audio { audio: path, language }, _, &Interface::SpeechToText { max_samples, .. }) => {
            let audio = Audio::read(path)?;
            if audio.samples.len() > max_samples {
                let most = max_samples as f64 / SAMPLE_RATE as f64;
                let cause = format!("lasts {:.1} s, and the model takes {most:.1} s at a time", audio.seconds());
                return Err(Error::new(path.display(), cause, "cut it down"));
            }
            let protocol = Protocol::read(checkpoint)?;
            if let Some(Err(cause)) = language.as_ref().map(|code| protocol.language_token(code)) {
                return Err(Error::new(path.display(), cause, "correct `language`, or leave it out"));
            }
            Ok(Input::Audio { audio: store_audio(&name(path), &audio), language: language.clone() })
        }
        (Input::Image { image: path, .. } | Input::Audio { audio: path, .. }, ..) => {
            Err(Error::new(path.display(), "the model takes no such input", "remove the case"))
        }
    };
    if let (Expected::Words(names), &Interface::ImageClassification { classes, .. }) = (&case.expected, interface) {
        let labels = settings::labels(checkpoint, classes)?;
        if let Some(name) = names.iter().find(|name| !labels.iter().any(|label| is_name_of(name, label))) {
            let names = labels.iter().flat_map(|label| label.split(',')).map(str::trim);
            let advice: String = suggest(name, names).chars().take(SHOWN_CHARACTERS).collect();
            return Err(Error::new("`expect`", format!("the model has no label {name:?}"), advice));
        }
    }
    let expected = match &case.expected {
        Expected::Words(words) => Expected::Words(words.clone()),
        Expected::Closer { to, than } => {
            Expected::Closer { to: load(to)?, than: than.iter().map(load).collect::<Result<_, _>>()? }
        }
    };
    Ok(OwnCase { input: load(&case.input)?, expected })
}

pub enum Answer {
    Words(String),
    Label(String),
    Embedding(Vec<f32>),
}

/// A loaded artifact, which can be given a person's input.
pub trait Respondent {
    /// `None` if it takes no such input. A halt need not name the input.
    fn answer(&mut self, input: &Input) -> Result<Option<Answer>, Halt>;
}

pub fn check(case: &OwnCase, artifact: &mut impl Respondent) -> Result<Finding, Halt> {
    let unfit = |input| Halt::on(describe(input), "the case does not fit this kind of model");
    let mut answer = |input| match artifact.answer(input) {
        Ok(answer) => answer.ok_or_else(|| unfit(input)),
        Err(Halt(cause)) => Err(Halt::on(describe(input), cause)),
    };
    let name = describe(&case.input);
    match (answer(&case.input)?, &case.expected) {
        (Answer::Words(text), Expected::Words(words)) => {
            let got = format!("{name} got {}", excerpt(&text, SHOWN_CHARACTERS));
            Ok(lacking(&text, words)
                .map_or(Finding::pass(&got), |words| Finding::fail(format!("{got}, without {words}"))))
        }
        (Answer::Label(label), Expected::Words(names)) => {
            Ok(match names.iter().find(|name| !is_name_of(name, &label)) {
                Some(wanted) => Finding::fail(format!("{name} got {label:?}, and not {wanted:?}")),
                None => Finding::pass(format!("{name} got {label:?}")),
            })
        }
        (Answer::Embedding(embedding), Expected::Closer { to, than }) => {
            let mut closeness = |input| match answer(input)? {
                Answer::Embedding(other) => Ok((cosine(&embedding, &other), describe(input))),
                _ => Err(unfit(input)),
            };
            let (near, target) = closeness(to)?;
            let rivals = than.iter().map(closeness).collect::<Result<Vec<_>, _>>()?;
            let (far, rival) = rivals.into_iter().max_by(|a, b| a.0.total_cmp(&b.0)).ok_or_else(Halt::no_cases)?;
            Ok(Finding::judge(
                near > far,
                format!("{name} has a cosine of {near:.3} to {target}, and {far:.3} to {rival}"),
            ))
        }
        _ => Err(unfit(&case.input)),
    }
}

fn describe(input: &Input) -> String {
    match input {
        Input::Text(text) => excerpt(text, 60),
        Input::Image { image, question: None } => format!("the image {}", image.name),
        Input::Image { image, question: Some(text) } => format!("the image {} with {}", image.name, excerpt(text, 60)),
        Input::Audio { audio, .. } => format!("the recording {}", audio.name),
    }
}
