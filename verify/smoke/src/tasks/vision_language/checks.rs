//! What a vision-language model must do with an image, on the runner that has just passed its text.

use super::cases::{View, VisionLanguageCases, ask};
use crate::prelude::*;
use crate::tasks::text_generation;
use crate::tasks::text_generation::reply::{REPLY_TOKENS, is_degenerate};

/// The KL divergence that storing a prediction adds is well under this.
const ROUNDING: f64 = 1e-8;

/// Twice what the reference gets, since an artifact may be wordier.
const ANSWER_TOKENS: usize = 64;

struct Test<'a> {
    text: text_generation::checks::Test<'a>,
    /// Holds the settings that ship beside the artifact.
    folder: &'a Path,
    cases: &'a VisionLanguageCases,
    scores: Scores,
    /// The same predictions, with the wrong image in view.
    strays: Scores,
}

pub fn run(test: &mut SmokeTest, session: Session, cases: &VisionLanguageCases) -> Result<(), Abort> {
    let (text, folder) = (text_generation::checks::Test::run(test, session, &cases.text)?, &*test.subject.folder);
    let mut this = Test { text, folder, cases, scores: Scores::default(), strays: Scores::default() };
    let steps: [Step<Test>; _] = [
        (check::PREPROCESSOR, Test::preprocessor),
        (check::IMAGE_PROMPT, Test::prompt),
        (CheckName::new("image-answer"), Test::answers),
        (check::IMAGE_DIVERGENCE, |test| test.scores.judge(None, test.text.ceiling() * SHORT_ALLOWANCE)),
        (CheckName::new("image-top-1"), |test| Ok(test.scores.picks.judge(test.text.floors.min_top1))),
        (CheckName::new("image-contrast"), Test::contrast),
        (check::IMAGE_REPEATABLE, Test::repeatable),
    ];
    test.steps(&mut this, &steps);
    let quality = test.result.quality.zip(this.scores.quality()).map(|(of_text, of_images)| of_text.worse(of_images));
    test.measure(quality, &this.text.decoder.session, 1, &this.text.times);
    test.as_the_app(|app, tokenizer| {
        let image = media::image(&cases.views.first().ok_or_else(Halt::no_cases)?.image)?;
        this.text.as_the_app(app, tokenizer, Some((image, cases.image_tokens)))
    })?;
    test.user_cases(|input| {
        let Input::Image { image, question: Some(question) } = input else { return this.text.answer(input) };
        let prompt = ask(&this.text.tokenizer, question, cases.image_tokens)?;
        this.look(image)?;
        Ok(Some(Answer::Words(this.text.generate(&prompt, REPLY_TOKENS)?.0)))
    });
    Ok(())
}

impl Test<'_> {
    fn preprocessor(&mut self) -> Result<Finding, Halt> {
        media::check_framing(self.folder, self.cases.views.first().map(|view| &view.image), &self.cases.framing)
    }

    fn prompt(&mut self) -> Result<Finding, Halt> {
        for View { image, question, prompt, .. } in &self.cases.views {
            if ask(&self.text.tokenizer, question, self.cases.image_tokens)? != *prompt {
                let name = &image.name;
                return Ok(Finding::fail(format!("the bundled chat template and the checkpoint's disagree on {name}")));
            }
        }
        Ok(Finding::pass(format!("the checkpoint's tokens around an image of {} tokens", self.cases.image_tokens)))
    }

    /// Also scores each image's predictions, so that the encoder runs once for it.
    fn answers(&mut self) -> Result<Finding, Halt> {
        let (mut verdicts, mut seen, mut slowest) = (Vec::new(), None, Duration::ZERO);
        for View { image, prompt, forced, answer, .. } in &self.cases.views {
            let (name, mut asked) = (&image.name, Some(Instant::now()));
            let is_new = seen.replace(image) != Some(image);
            if is_new {
                self.look(image).on(name)?;
            }
            self.scores.read(name, forced, self.cases.text.vocabulary, |tokens, position| {
                let output = self.text.decoder.feed(tokens, position)?;
                slowest = slowest.max(asked.take().map_or(Duration::ZERO, |asked| asked.elapsed()));
                Ok(output)
            })?;
            if let Trial::Fair(words) = answer {
                verdicts.push(self.reply(name, prompt, words)?);
            }
            for other in self.cases.views.iter().filter(|other| is_new && other.image != *image) {
                let feed = |tokens: &[u32], position| self.text.decoder.feed(tokens, position);
                self.strays.read(name, &other.forced, self.cases.text.vocabulary, feed)?;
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
        let (text, Generation { tokens, .. }) = self.text.generate(prompt, ANSWER_TOKENS).on(image)?;
        let got = format!("{image} got {}", excerpt(&text, 60));
        Ok(match (words.iter().any(|word| holds(&text, word)), is_degenerate(&tokens)) {
            (false, _) => (false, format!("{got}, without {:?}", words.first().map_or("", String::as_str))),
            (true, true) => (false, format!("{got}, which is a loop")),
            (true, false) => (true, got),
        })
    }

    /// Most of a reply follows from its own words, so a path that ignores the image could stay under the ceilings.
    fn contrast(&mut self) -> Result<Finding, Halt> {
        let (found, expected) = (self.strays.mean() - self.scores.mean(), self.cases.contrast);
        if expected < ROUNDING {
            return Ok(Finding::fail("the checkpoint predicts the same for every image; check its weights"));
        }
        let mut names: Vec<&str> = self.cases.views.iter().map(|view| view.image.name.as_str()).collect();
        names.dedup();
        let (names, floor) = (names.join(" and "), expected / 2.0);
        Ok(Finding::judge(found >= floor, format!("swapping {names} adds a KL of {found:.3} (floor {floor:.3})")))
    }

    /// The first image again, after the other.
    fn repeatable(&mut self) -> Result<Finding, Halt> {
        let View { image, prompt, .. } = self.cases.views.first().ok_or_else(Halt::no_cases)?;
        let (name, first) = (&image.name, self.scores.first_logits.clone());
        repeat(name, &first, self.text.repeats, &[], || {
            self.look(image).on(name)?;
            self.text.decoder.logits(prompt, 0).on(name)
        })
    }

    fn look(&mut self, image: &Media) -> Result<(), Halt> {
        Ok(self.text.decoder.look(&media::image(image)?, self.text.tokenizer.image_token()?)?)
    }
}
