//! What a vision-language model must do with an image, on the runner that has just passed its text.

use std::path::Path;
use std::time::{Duration, Instant};

use modelcut_manifests::smoke::{Cost, Input, Media, Quality, Trial, View, VisionLanguageCases};
use modelcut_runtime::{App, AppTokenizer, LanguageModel, Viewer};

use super::cases::ask;
use crate::generation::{self, REPLY_TOKENS, is_degenerate};
use crate::media;
use crate::own::{Answer, Respondent};
use crate::reading::{SHORT_ALLOWANCE, Scores};
use crate::steps::{self, Finding, Halt, SmokeTest, Step};
use crate::words::{excerpt, holds};

/// Twice what the reference gets, since an artifact may be wordier.
const ANSWER_TOKENS: usize = 64;

pub struct Test<'a> {
    text: generation::Test<'a>,
    /// Holds the settings that ship beside the artifact.
    folder: &'a Path,
    cases: &'a VisionLanguageCases,
    scores: Scores,
    /// The same readings, with the wrong image in view.
    strays: Scores,
}

impl SmokeTest for Test<'_> {
    fn steps() -> Vec<Step<Self>> {
        vec![
            ("preprocessor", Self::preprocessor),
            ("image-prompt", Self::prompt),
            ("image-answer", Self::answers),
            ("image-divergence", Self::divergence),
            ("image-top-1", |test| Ok(test.scores.picks.judge(test.text.floors.min_top1))),
            ("image-contrast", Self::contrast),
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
        Self { text, folder, cases, scores: Scores::default(), strays: Scores::default() }
    }

    pub fn as_the_app(&mut self, app: App, tokenizer: &AppTokenizer) -> Result<Finding, Halt> {
        let image = media::image(&self.cases.views.first().ok_or_else(Halt::no_cases)?.image)?;
        self.text.as_the_app(app, tokenizer, Some((image, self.cases.image_tokens)))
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
        let (mut verdicts, mut seen, mut slowest) = (Vec::new(), None, Duration::ZERO);
        for View { image, prompt, reading, answer, .. } in &self.cases.views {
            let (name, mut asked) = (&image.name, Some(Instant::now()));
            let is_new = seen.replace(image) != Some(image);
            if is_new {
                self.look(image).map_err(|Halt(cause)| Halt::on(name, cause))?;
            }
            self.scores.read(name, reading, self.cases.text.vocabulary, |tokens, position| {
                let output = self.text.decoder.feed(tokens, position)?;
                slowest = slowest.max(asked.take().map_or(Duration::ZERO, |asked| asked.elapsed()));
                Ok(output)
            })?;
            if let Trial::Fair(words) = answer {
                verdicts.push(self.reply(name, prompt, words)?);
            }
            for other in self.cases.views.iter().filter(|other| is_new && other.image != *image) {
                let feed = |tokens: &[u32], position| self.text.decoder.feed(tokens, position);
                self.strays.read(name, &other.reading, self.cases.text.vocabulary, feed)?;
            }
        }
        let unfair = self.cases.views.iter().filter_map(|view| match &view.answer {
            Trial::Unfair { reason } => Some(reason.clone()),
            Trial::Fair(_) => None,
        });
        let remarks: Vec<String> = verdicts.iter().map(|(_, remark)| remark.clone()).chain(unfair).collect();
        let remarks = remarks.join("; ");
        if verdicts.is_empty() {
            return Ok(Finding::not_run(remarks));
        }
        let detail = format!("{remarks}; each first token within {:.1} s", slowest.as_secs_f64());
        Ok(Finding::judge(verdicts.iter().all(|(is_right, _)| *is_right), detail))
    }

    /// Whether the reply about the image in view holds one of `words`, and what it was.
    fn reply(&mut self, image: &str, prompt: &[u32], words: &[String]) -> Result<(bool, String), Halt> {
        let reply = self.text.decoder.generate(prompt, ANSWER_TOKENS, |_| {});
        let tokens = reply.map_err(|failure| Halt::on(image, failure))?.tokens;
        let text = self.text.tokenizer.decode(&tokens)?;
        let got = format!("{image} got {}", excerpt(&text, 60));
        Ok(match (words.iter().any(|word| holds(&text, word)), is_degenerate(&tokens)) {
            (false, _) => (false, format!("{got}, without {:?}", words.first().map_or("", String::as_str))),
            (true, true) => (false, format!("{got}, which is a loop")),
            (true, false) => (true, got),
        })
    }

    fn divergence(&mut self) -> Result<Finding, Halt> {
        self.scores.judge(None, self.text.ceiling() * SHORT_ALLOWANCE)
    }

    /// Most of a reply follows from its own words, so a path that ignores the image could stay under the ceilings.
    fn contrast(&mut self) -> Result<Finding, Halt> {
        let (found, expected) = (self.strays.mean() - self.scores.mean(), self.cases.contrast);
        let mut names: Vec<&str> = self.cases.views.iter().map(|view| view.image.name.as_str()).collect();
        names.dedup();
        let (names, floor) = (names.join(" and "), expected / 2.0);
        Ok(Finding::judge(found >= floor, format!("swapping {names} adds a KL of {found:.3} (floor {floor:.3})")))
    }

    /// The first image again, after the other.
    fn repeatable(&mut self) -> Result<Finding, Halt> {
        let View { image, prompt, .. } = self.cases.views.first().ok_or_else(Halt::no_cases)?;
        let (name, first) = (&image.name, self.scores.first_logits.clone());
        steps::repeat(name, &first, self.text.repeats, &[], || {
            self.look(image).map_err(|Halt(cause)| Halt::on(name, cause))?;
            self.text.decoder.logits(prompt, 0).map_err(|failure| Halt::on(name, failure))
        })
    }

    fn look(&mut self, image: &Media) -> Result<(), Halt> {
        Ok(self.text.decoder.look(&media::image(image)?, self.text.tokenizer.image_token()?)?)
    }
}
