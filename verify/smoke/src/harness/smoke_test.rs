//! A smoke test in progress: named checks on one loaded file, of which none runs after one has halted.

use std::num::NonZeroU32;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use modelcut_io::Error;
use modelcut_io::progress::{Progress, Unit};
use modelcut_manifests::check::{self, CheckName};
use modelcut_manifests::release::TOKENIZER;
use modelcut_manifests::smoke::{Cost, Input, Limits, Picture, Quality, SideBySide, SmokeResult};
use modelcut_media::Image;
use modelcut_runtime::{App, AppTokenizer, Executor, Session};
use modelcut_text::{Tokenizer, samples};

use super::subject::Subject;
use crate::checks::finding::{Finding, Halt, On};
use crate::checks::phrases::excerpt;
use crate::checks::user_cases::{self, Answer};
use crate::texts;

pub type Step<T> = (CheckName, fn(&mut T) -> Result<Finding, Halt>);

/// The check at which a test could not get as far as its first input.
pub struct Abort(pub CheckName, pub Halt);

impl<E: Into<Halt>> From<E> for Abort {
    fn from(cause: E) -> Self {
        Self(check::LOAD, cause.into())
    }
}

impl Abort {
    pub fn at_tokenizer(cause: impl Into<Halt>) -> Self {
        Self(check::TOKENIZER, cause.into())
    }
}

pub struct SmokeTest<'a> {
    pub subject: &'a Subject<'a>,
    pub executor: &'a dyn Executor,
    pub progress: &'a dyn Progress,
    /// How often to run the largest input again.
    pub repeats: usize,
    pub result: SmokeResult,
    pub halted_at: Option<CheckName>,
}

impl SmokeTest<'_> {
    pub fn check(&mut self, name: CheckName, step: impl FnOnce() -> Result<Finding, Halt>) {
        let finding = match &self.halted_at {
            Some(earlier) => Finding::not_run(format!("the test ended at `{earlier}`")),
            None => step().unwrap_or_else(|Halt(cause)| {
                self.halted_at = Some(name.clone());
                Finding::fail(cause)
            }),
        };
        self.result.checks.push(finding.named(name));
    }

    /// In order: a step may use what an earlier one left in `state`.
    pub fn steps<T>(&mut self, state: &mut T, steps: &[Step<T>]) {
        let label = format!("Running {}", self.subject.file.file_name().unwrap_or_default().display());
        let bar = self.progress.start(&label, Some(steps.len() as u64), Unit::Steps);
        for (name, step) in steps {
            self.check(name.clone(), || step(state));
            bar.advance(1);
        }
    }

    /// Sums up a session in which calls of `tokens` tokens, or of none, took `times`.
    pub fn measure(&mut self, quality: Option<Quality>, session: &Session, tokens: usize, times: &[Duration]) {
        let (mut times, milliseconds) = (times.to_vec(), |time: &Duration| time.as_micros() as f64 / 1000.0);
        times.sort();
        self.result.quality = quality;
        self.result.cost = times.get(times.len() / 2).map(|median| Cost {
            load_ms: milliseconds(&session.load_time),
            latency_ms: milliseconds(median),
            tokens,
            threads: session.threads,
            peak_memory_bytes: session.peak_memory(),
        });
    }

    /// Leaves the report what the reference and the file made of a built-in case, each with words for what it shows.
    pub fn show(&mut self, title: &str, reference: (&Image, &str), file: (&Image, &str)) -> Result<(), Error> {
        let [reference, file] = [reference, file].map(|(image, alt)| {
            image.thumbnail().map(|bytes| Picture { alt: alt.to_owned(), base64: BASE64_STANDARD.encode(bytes) })
        });
        self.result.pictures.push(SideBySide { title: title.to_owned(), reference: reference?, file: file? });
        Ok(())
    }

    /// The bundle's, read as `transformers` would.
    pub fn tokenizer(&self) -> Result<Tokenizer, Abort> {
        Tokenizer::open(&self.subject.folder).and_then(texts::require_words).map_err(Abort::at_tokenizer)
    }

    /// Checks the file in each version of the app, if it is one for the app: only `.pte` files are.
    pub fn as_the_app(
        &mut self,
        mut step: impl FnMut(App, &AppTokenizer) -> Result<Finding, Halt>,
    ) -> Result<(), Abort> {
        if self.subject.backend.format().holds_tokenizer() {
            return Ok(());
        }
        // It waits while the program runs, so only each call has a deadline.
        let limits = Limits { deadline_seconds: Some(NonZeroU32::MAX), ..self.subject.limits };
        let refusal = |failure| Abort::at_tokenizer(Halt(format!("the app cannot load {TOKENIZER}: {failure}")));
        let tokenizer = self.executor.tokenizer(&self.subject.folder.join(TOKENIZER), &limits).map_err(refusal)?;
        let misreading = self.misreading(&tokenizer).map_err(Abort::at_tokenizer)?;
        for app in App::ALL {
            let reading = Finding::judge(misreading.is_none(), misreading.clone().unwrap_or_default());
            self.check(CheckName::of_app(app), || Ok(step(app, &tokenizer)?.unless(reading)));
        }
        Ok(())
    }

    /// The first text of which the app makes other tokens than `transformers`. An encoder's own cases hold the
    /// sentences to its floors, and a transcriber is given no text.
    fn misreading(&self, in_app: &AppTokenizer) -> Result<Option<String>, Halt> {
        let (interface, mut ours) = (&self.subject.export.interface, Tokenizer::open(&self.subject.folder)?);
        let limit = interface.contract().encoder_tokens();
        ours.truncate_to(limit)?;
        let mut texts = samples::awkward_texts(ours.library(), samples::is_word);
        // Some of its patterns know only the spaces of ASCII.
        texts.push("So\u{a0}! he\u{3000}said".to_owned());
        match limit {
            None if !interface.contract().reads_text() => return Ok(None),
            None => texts.extend(texts::SENTENCES.lines().map(str::to_owned)),
            Some(_) => {}
        }
        for text in texts {
            let name = excerpt(&text, 32);
            if let Some(found) = ours.difference(&in_app.encode(&text, false).on(&name)?, &ours.encode_plain(&text)?) {
                return Ok(Some(format!("on {name}, the app's tokenizer reads {found}")));
            }
        }
        Ok(None)
    }

    /// `answer` gives `None` for a kind of input that the model does not take. Its halts need not name the input.
    pub fn user_cases(&mut self, mut answer: impl FnMut(&Input) -> Result<Option<Answer>, Halt>) {
        for (case, number) in self.subject.cases.user.iter().zip(1..) {
            self.check(CheckName::of_user_case(number), || user_cases::judge(case, &mut answer));
        }
    }
}
