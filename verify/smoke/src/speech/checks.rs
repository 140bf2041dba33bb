//! What a speech model must do with its cases.

use std::time::Duration;

use modelcut_manifests::export::Interface;
use modelcut_manifests::smoke::{Clip, Cost, Floors, Input, Quality, SpeechCases, Trial};
use modelcut_runtime::{App, AppTokenizer, Ending, LanguageModel, Listener, Protocol, Transcriber, Transcript};
use modelcut_text::Tokenizer;

use super::cases::{TRANSCRIPT_TOKENS, cut};
use crate::media;
use crate::own::{Answer, Respondent};
use crate::reading::{SHORT_ALLOWANCE, Scores};
use crate::steps::{self, Finding, Halt, SmokeTest, Step};
use crate::words::{error_rate, excerpt};

/// The app suppresses no token, and 0.9 asks for timestamps. Either can change a word or two of the transcript.
const APP_ALLOWANCE: f64 = 0.1;

pub struct Test<'a> {
    transcriber: Transcriber,
    tokenizer: &'a Tokenizer,
    protocol: &'a Protocol,
    cases: &'a SpeechCases,
    floors: Floors,
    repeats: usize,
    scores: Scores,
    times: Vec<Duration>,
}

impl SmokeTest for Test<'_> {
    fn steps() -> Vec<Step<Self>> {
        vec![
            ("prompt", Self::prompt),
            ("transcript", Self::transcript),
            ("divergence", Self::divergence),
            ("top-1", |test| Ok(test.scores.picks.judge(test.floors.min_top1))),
            ("silence", Self::silence),
            ("repeatable", Self::repeatable),
        ]
    }

    fn quality(&self) -> Option<Quality> {
        self.scores.quality()
    }

    fn cost(&self) -> Option<Cost> {
        steps::cost(&self.transcriber.session, 1, &self.times)
    }
}

impl Respondent for Test<'_> {
    fn answer(&mut self, input: &Input) -> Result<Option<Answer>, Halt> {
        let Input::Audio { audio, language } = input else { return Ok(None) };
        let language = language.as_ref().map_or(Ok(None), |code| self.protocol.language_token(code)).map_err(Halt)?;
        let (text, _) = self.transcribe(&media::audio(audio)?.samples, language, self.cases.context)?;
        Ok(Some(Answer::Words(text)))
    }
}

impl<'a> Test<'a> {
    pub fn new(
        transcriber: Transcriber,
        tokenizer: &'a Tokenizer,
        protocol: &'a Protocol,
        cases: &'a SpeechCases,
        floors: Floors,
        repeats: usize,
    ) -> Self {
        Self { transcriber, tokenizer, protocol, cases, floors, repeats, scores: Scores::default(), times: Vec::new() }
    }

    pub fn as_the_app(&mut self, app: App, tokenizer: &AppTokenizer) -> Result<Finding, Halt> {
        if self.tokenizer.token("<|startoftranscript|>").is_none() {
            return Ok(Finding::not_run("the app takes only models with the tokens of Whisper"));
        }
        let (SpeechCases { context, vocabulary, max_samples, recording, .. }, name) =
            (self.cases, &self.cases.recording.name);
        let tokens = self.tokenizer.library().get_vocab_size(true);
        if *context < App::SPEECH_CONTEXT {
            let needed = App::SPEECH_CONTEXT;
            return Ok(Finding::fail(format!("the app decodes {needed} positions; raise `max_tokens` from {context}")));
        } else if *max_samples < App::SAMPLES {
            return Ok(Finding::fail(format!(
                "the app sends {} samples, and the file takes {max_samples}",
                App::SAMPLES
            )));
        } else if app == App::V0_10 && tokens != *vocabulary {
            return Ok(Finding::fail(format!(
                "the app expects a logit for each of {tokens} tokens, and gets {vocabulary}"
            )));
        }
        let (speech, language) = (media::audio(recording)?.samples, self.cases.language);
        let language = language.and_then(|token| self.protocol.language_code(token));
        let text =
            app.transcribe(&mut self.transcriber, tokenizer, &speech, language).map_err(|it| Halt::on(name, it))?;
        let expected = match &self.cases.transcript {
            Trial::Fair(text) => text,
            Trial::Unfair { reason } => return Ok(Finding::not_run(reason)),
        };
        let (errors, ceiling) = (error_rate(&text, expected), self.floors.max_wer.unwrap_or(0.0).max(APP_ALLOWANCE));
        Ok(Finding::judge(errors <= ceiling, format!("{} on {name}: {}", rate(errors, ceiling), excerpt(&text, 120))))
    }

    fn prompt(&mut self) -> Result<Finding, Halt> {
        let (found, expected) = (self.protocol.prompt(self.cases.language), &self.cases.prompt);
        let detail = format!("the bundle opens a transcript with {found:?}; the checkpoint with {expected:?}");
        Ok(Finding::judge(found == *expected, detail))
    }

    fn transcript(&mut self) -> Result<Finding, Halt> {
        let expected = match &self.cases.transcript {
            Trial::Fair(text) => text,
            Trial::Unfair { reason } => return Ok(Finding::not_run(reason)),
        };
        let (name, mut speech) = (&self.cases.recording.name, media::audio(&self.cases.recording)?.samples);
        speech.truncate(self.cases.max_samples);
        let (text, Transcript { language, generation, .. }) =
            self.transcribe(&speech, None, TRANSCRIPT_TOKENS).map_err(|Halt(cause)| Halt::on(name, cause))?;

        let code = |token: Option<u32>| token.and_then(|token| self.protocol.language_code(token)).unwrap_or("none");
        let fault = match generation.ending {
            _ if language != self.cases.language => {
                format!("; the language is {}, and the reference's {}", code(language), code(self.cases.language))
            }
            Ending::Stop(_) => String::new(),
            Ending::Limit => "; it reaches no stop token".to_owned(),
            Ending::ContextFull => "; it fills the context".to_owned(),
        };
        let (errors, ceiling) = (error_rate(&text, expected), self.floors.max_wer.unwrap_or(0.0));
        let rate = rate(errors, ceiling);
        Ok(Finding::judge(
            errors <= ceiling && fault.is_empty(),
            format!("{rate} on {name}: {}{fault}", excerpt(&text, 120)),
        ))
    }

    fn divergence(&mut self) -> Result<Finding, Halt> {
        for clip in &self.cases.clips {
            let samples = self.cut(clip)?;
            self.transcriber.listen(&samples).map_err(|failure| Halt::on(&clip.name, failure))?;
            self.scores.read(&clip.name, &clip.reading, self.cases.vocabulary, |tokens, position| {
                let output = self.transcriber.feed(tokens, position)?;
                self.times.extend((tokens.len() == 1).then_some(output.elapsed));
                Ok(output)
            })?;
        }
        let ceiling = self.floors.max_kl.unwrap_or(0.0);
        self.scores.judge(Some(ceiling), ceiling * SHORT_ALLOWANCE)
    }

    /// The logarithm of no power is where a front end overflows. What a model makes of it is arbitrary.
    fn silence(&mut self) -> Result<Finding, Halt> {
        let name = format!("{} samples of silence, the shortest input", Interface::MIN_SAMPLES);
        self.first_logits(&name, &[0.0; Interface::MIN_SAMPLES], &self.cases.prompt)?;
        Ok(Finding::pass(format!("finite on {name}")))
    }

    /// The first clip again, which is the longest, after all the others.
    fn repeatable(&mut self) -> Result<Finding, Halt> {
        let clip @ Clip { name, reading, .. } = self.cases.clips.first().ok_or_else(Halt::no_cases)?;
        let prompt = reading.predictions.keys().next().and_then(|&length| reading.tokens.get(..length));
        let (prompt, samples) = (prompt.ok_or_else(Halt::no_cases)?, self.cut(clip)?);
        let first = self.scores.first_logits.clone();
        steps::repeat(name, &first, self.repeats, &[], || self.first_logits(name, &samples, prompt))
    }

    fn cut(&self, clip: &Clip) -> Result<Vec<f32>, Halt> {
        Ok(cut(&media::audio(&self.cases.recording)?.samples, clip.samples.min(self.cases.max_samples), clip.silence))
    }

    fn first_logits(&mut self, name: &str, samples: &[f32], prompt: &[u32]) -> Result<Vec<f32>, Halt> {
        let heard = self.transcriber.listen(samples);
        heard.and_then(|()| self.transcriber.logits(prompt, 0)).map_err(|failure| Halt::on(name, failure))
    }

    fn transcribe(
        &mut self,
        samples: &[f32],
        language: Option<u32>,
        limit: usize,
    ) -> Result<(String, Transcript), Halt> {
        let transcript = self.protocol.transcribe(&mut self.transcriber, samples, language, limit)?;
        Ok((self.tokenizer.decode(&transcript.generation.tokens)?, transcript))
    }
}

fn rate(errors: f64, ceiling: f64) -> String {
    format!("{:.0}% of words differ from the reference's (ceiling {:.0}%)", errors * 100.0, ceiling * 100.0)
}
