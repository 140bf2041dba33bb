//! A model's own smoke cases, from `[[models.smoke]]` tables.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use super::SmokeCase;
use super::checker::Checker;
use crate::Advice;
use crate::reading::spanned::{Spanned, Word};
use crate::reading::texts::Texts;
use crate::smoke::{Expected, Input, UserCase};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a [[models.smoke]] table")]
pub struct Written {
    text: Option<String>,
    image: Option<Spanned<PathBuf>>,
    audio: Option<Spanned<PathBuf>>,
    language: Option<Word>,
    expect: Option<Spanned<Texts>>,
    closer_to: Option<Word>,
    #[serde(default)]
    than: Vec<Word>,
    speech: Option<Spanned<Vec<[f64; 2]>>>,
    seconds: Option<Spanned<[f64; 2]>>,
}

impl Checker<'_> {
    pub(super) fn smoke_case(&mut self, entry: &Spanned<Written>) -> Option<SmokeCase> {
        let (input, expected) = (self.case_input(entry), self.case_answer(entry));
        Some(SmokeCase { case: UserCase { input: input?, expected: expected? }, span: entry.span() })
    }

    fn case_input(&mut self, entry: &Spanned<Written>) -> Option<Input<PathBuf>> {
        let Written { text, image, audio, language, .. } = entry.get_ref();
        if let (Some(language), None) = (language, audio) {
            self.complain(language.span(), "only a case with `audio` has a language", "remove this");
        }
        let (text, language) = (text.as_deref().map(plain), language.as_ref().map(|code| code.get_ref().clone()));
        match (text, image, audio) {
            (Some(text), None, None) => Some(Input::Text(text)),
            (question, Some(image), None) => Some(Input::Image { image: self.file(image)?, question }),
            (None, None, Some(audio)) => Some(Input::Audio { audio: self.file(audio)?, language }),
            _ => {
                self.refuse(entry.span(), "a case has one input", "give it `text`, `image`, both of those, or `audio`")
            }
        }
    }

    fn case_answer(&mut self, entry: &Spanned<Written>) -> Option<Expected<PathBuf>> {
        let Written { image, expect, closer_to, than, speech, seconds, .. } = entry.get_ref();
        match (expect, closer_to, &than[..], speech, seconds) {
            (None, None, [], Some(speech), None) => self
                .accept(speech.span(), rising(speech.get_ref()).map(|()| Expected::Speech(speech.get_ref().clone()))),
            (None, None, [], None, Some(seconds)) => self
                .accept(seconds.span(), rising(&[*seconds.get_ref()]).map(|()| Expected::Seconds(*seconds.get_ref()))),
            (Some(expect), None, [], None, None) => {
                let wordless = ("this expects no word", "write what the answer must hold");
                self.accept(expect.span(), expect.get_ref().phrases().map(Expected::Words).ok_or(wordless))
            }
            (None, Some(to), [_, ..], None, None) => {
                // An image is compared with other images.
                let mut input = |word: &Word| match image {
                    Some(_) => {
                        let image = self.file(&Spanned::new(word.span(), word.get_ref().into()))?;
                        Some(Input::Image { image, question: None })
                    }
                    None => Some(Input::Text(plain(word.get_ref()))),
                };
                let (to, than): (_, Vec<_>) = (input(to), than.iter().map(input).collect());
                Some(Expected::Closer { to: to?, than: than.into_iter().collect::<Option<_>>()? })
            }
            _ => {
                let advice = "give it `expect`, or for an embedder or a reranker `closer_to` and a list `than`; speech models take `speech` or `seconds`";
                self.refuse(entry.span(), "a case has one answer", advice)
            }
        }
    }
}

fn rising(pairs: &[[f64; 2]]) -> Result<(), Advice> {
    let times = pairs.as_flattened();
    let is_sound = times.is_sorted_by(|a, b| a < b) && times.iter().all(|time| (0.0..f64::INFINITY).contains(time));
    if is_sound { Ok(()) } else { Err(("these are not seconds in rising order", "write each pair as in [0.5, 2.0]")) }
}

/// A text of several lines keeps the line ends that the manifest was saved with.
fn plain(text: &str) -> String {
    text.replace("\r\n", "\n")
}
