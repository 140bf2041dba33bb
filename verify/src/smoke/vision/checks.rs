//! What a vision-language model must do with an image, on the runner that has just passed its text.

use std::path::Path;
use std::time::Instant;

use modelcut_manifests::smoke::{Cost, Input, Media, Quality, Trial, View, VisionLanguageCases};
use modelcut_runtime::{LanguageModel, Viewer};

use super::cases::ask;
use crate::smoke::generation::{self, REPLY_TOKENS, is_degenerate};
use crate::smoke::media;
use crate::smoke::own::{Answer, Respondent};
use crate::smoke::reading::{SHORT_ALLOWANCE, Scores};
use crate::smoke::steps::{Finding, Halt, SmokeTest, Step, same_bits};
use crate::smoke::words::{excerpt, lacking};

/// Twice what the reference gets, since an artifact may be wordier.
const ANSWER_TOKENS: usize = 64;

pub struct Test<'a> {
    text: generation::Test<'a>,
    /// Holds the settings that ship beside the artifact.
    folder: &'a Path,
    cases: &'a VisionLanguageCases,
    scores: Scores,
    /// The logits after the first view's prompt.
    first_logits: Option<Vec<f32>>,
}

impl SmokeTest for Test<'_> {
    fn steps() -> Vec<Step<Self>> {
        vec![
            ("preprocessor", Self::preprocessor),
            ("image-prompt", Self::prompt),
            ("image-answer", Self::answers),
            ("image-divergence", Self::divergence),
            ("image-repeatable", Self::repeatable),
        ]
    }

    /// That of the path which strays further.
    fn quality(&self) -> Option<Quality> {
        match (self.text.quality()?, self.scores.quality()?) {
            (text @ Quality::Divergence { kl: a, .. }, Quality::Divergence { kl: b, .. }) if a >= b => Some(text),
            (_, images) => Some(images),
        }
    }

    fn cost(&self) -> Option<Cost> {
        self.text.cost()
    }
}

impl Respondent for Test<'_> {
    fn answer(&mut self, input: &Input) -> Result<Option<Answer>, Halt> {
        let Input::Image { image, question: Some(question) } = input else { return self.text.answer(input) };
        let prompt = ask(self.text.tokenizer, question, self.cases.image_tokens)?;
        self.look(image)?;
        let reply = self.text.decoder.generate(&prompt, REPLY_TOKENS, |_| {})?;
        Ok(Some(Answer::Words(self.text.tokenizer.decode(&reply.tokens)?)))
    }
}

impl<'a> Test<'a> {
    pub fn new(text: generation::Test<'a>, folder: &'a Path, cases: &'a VisionLanguageCases) -> Self {
        Self { text, folder, cases, scores: Scores::default(), first_logits: None }
    }

    fn preprocessor(&mut self) -> Result<Finding, Halt> {
        media::check_framing(self.folder, self.cases.views.first().map(|view| &view.image), &self.cases.framing)
    }

    fn prompt(&mut self) -> Result<Finding, Halt> {
        for View { image, question, prompt, .. } in &self.cases.views {
            if ask(self.text.tokenizer, question, self.cases.image_tokens)? != *prompt {
                let name = &image.name;
                return Ok(Finding::fail(format!("the bundled chat template and the checkpoint's disagree on {name}")));
            }
        }
        Ok(Finding::pass(format!("the checkpoint's tokens around an image of {} tokens", self.cases.image_tokens)))
    }

    /// Also scores each image's predictions, so that the encoder runs once for it.
    fn answers(&mut self) -> Result<Finding, Halt> {
        let (mut verdicts, mut remarks) = (Vec::new(), Vec::new());
        for View { image, prompt, reading, answer, .. } in &self.cases.views {
            let (name, shown, mut waited) = (&image.name, Instant::now(), None);
            self.look(image).map_err(|Halt(cause)| Halt::on(name, cause))?;
            self.scores.read(name, reading, self.cases.text.vocabulary, |tokens, position| {
                let output = self.text.decoder.feed(tokens, position)?;
                waited.get_or_insert_with(|| shown.elapsed());
                self.first_logits.get_or_insert_with(|| output.values.clone());
                Ok(output)
            })?;
            let words = match answer {
                Trial::Fair(words) => words,
                Trial::Unfair { reason } => {
                    remarks.push(reason.clone());
                    continue;
                }
            };
            let reply = self.text.decoder.generate(prompt, ANSWER_TOKENS, |_| {});
            let reply = reply.map_err(|failure| Halt::on(name, failure))?.tokens;
            let text = self.text.tokenizer.decode(&reply)?;
            let fault = lacking(&text, words).map(|words| format!(", without {words}"));
            let fault = fault.or(is_degenerate(&reply).then(|| ", which is a loop".to_owned()));
            verdicts.push(fault.is_none());
            let (seconds, fault) = (waited.unwrap_or_default().as_secs_f64(), fault.unwrap_or_default());
            remarks.push(format!("{name} got {} after {seconds:.1} s{fault}", excerpt(&text, 60)));
        }
        Ok(match verdicts.is_empty() {
            true => Finding::not_run(remarks.join("; ")),
            false => Finding::judge(verdicts.iter().all(|&right| right), remarks.join("; ")),
        })
    }

    fn divergence(&mut self) -> Result<Finding, Halt> {
        self.scores.judge(None, self.text.ceiling() * SHORT_ALLOWANCE)
    }

    /// The first image again, after the other.
    fn repeatable(&mut self) -> Result<Finding, Halt> {
        let View { image, prompt, .. } = self.cases.views.first().ok_or_else(Halt::no_cases)?;
        let (name, repeats, mut others) = (&image.name, self.text.repeats, 0);
        for _ in 0..repeats {
            self.look(image).map_err(|Halt(cause)| Halt::on(name, cause))?;
            let logits = self.text.decoder.logits(prompt, 0).map_err(|failure| Halt::on(name, failure))?;
            others += usize::from(!self.first_logits.as_ref().is_some_and(|first| same_bits(first, &logits)));
        }
        Ok(Finding::judge(others == 0, format!("{others} of {repeats} repeats of {name} give other bits")))
    }

    fn look(&mut self, image: &Media) -> Result<(), Halt> {
        Ok(self.text.decoder.look(&media::image(image)?, self.text.tokenizer.image_token()?)?)
    }
}
