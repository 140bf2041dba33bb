//! What a speech model must do with its cases.

use super::app::{self, CONTEXT, SAMPLES};
use super::cases::{Clip, SpeechCases, TRANSCRIPT_TOKENS, cut};
use super::protocol::{Protocol, Transcript};
use super::transcriber::Transcriber;
use crate::prelude::*;

/// The app suppresses no token, and 0.9 asks for timestamps. Either can change a word or two of the transcript.
const APP_ALLOWANCE: f64 = 0.1;

struct Test<'a> {
    transcriber: Transcriber,
    tokenizer: Tokenizer,
    protocol: Protocol,
    cases: &'a SpeechCases,
    floors: Floors,
    repeats: usize,
    scores: Scores,
    times: Vec<Duration>,
}

pub fn run(test: &mut SmokeTest, session: Session, cases: &SpeechCases) -> Result<(), Abort> {
    let (tokenizer, protocol) = (test.tokenizer()?, Protocol::read(&test.subject.folder).map_err(Abort::at_tokenizer)?);
    let (transcriber, floors, (scores, times)) =
        (Transcriber::new(session, cases.context), test.result.floors, Default::default());
    let mut this = Test { transcriber, tokenizer, protocol, cases, floors, repeats: test.repeats, scores, times };
    let steps: [Step<Test>; _] = [
        (check::PROMPT, Test::prompt),
        (CheckName::new("transcript"), |test| test.cases.transcript.judge(|expected| test.transcript(expected))),
        (check::DIVERGENCE, Test::divergence),
        (check::TOP_1, |test| Ok(test.scores.picks.judge(test.floors.min_top1))),
        (CheckName::new("silence"), Test::silence),
        (check::REPEATABLE, Test::repeatable),
    ];
    test.steps(&mut this, &steps);
    test.measure(this.scores.quality(), &this.transcriber.session, 1, &this.times);
    test.as_the_app(|app, tokenizer| this.as_the_app(app, tokenizer))?;
    test.user_cases(|input| {
        let Input::Audio { audio, language } = input else { return Ok(None) };
        let language = language.as_ref().map_or(Ok(None), |code| this.protocol.language_token(code)).map_err(Halt)?;
        Ok(Some(Answer::Words(this.transcribe(&media::audio(audio)?.samples, language, cases.context)?.0)))
    });
    Ok(())
}

impl Test<'_> {
    fn as_the_app(&mut self, app: App, tokenizer: &AppTokenizer) -> Result<Finding, Halt> {
        if self.tokenizer.token("<|startoftranscript|>").is_none() {
            return Ok(Finding::not_run("the app takes only models with the tokens of Whisper"));
        }
        let (SpeechCases { context, vocabulary, max_samples, recording, .. }, name) =
            (self.cases, &self.cases.recording.name);
        let tokens = self.tokenizer.library().get_vocab_size(true);
        let misfit = if *context < CONTEXT {
            Some(format!("the app decodes {CONTEXT} positions; raise `max_tokens` from {context}"))
        } else if *max_samples < SAMPLES {
            Some(format!("the app sends {SAMPLES} samples, and the file takes {max_samples}"))
        } else {
            let is_uneven = app == App::V0_10 && tokens != *vocabulary;
            is_uneven.then(|| format!("the app expects a logit for each of {tokens} tokens, and gets {vocabulary}"))
        };
        if let Some(misfit) = misfit {
            return Ok(Finding::fail(misfit));
        }
        let (speech, language) = (media::audio(recording)?.samples, self.cases.language);
        let language = language.and_then(|token| self.protocol.language_code(token));
        let text = app::transcribe(app, &mut self.transcriber, tokenizer, &speech, language).on(name)?;
        self.cases.transcript.judge(|expected| {
            let (errors, ceiling) =
                (error_rate(&text, expected), self.floors.max_wer.unwrap_or(0.0).max(APP_ALLOWANCE));
            Ok(Finding::judge(
                errors <= ceiling,
                format!("{} on {name}: {}", rate(errors, ceiling), excerpt(&text, 120)),
            ))
        })
    }

    fn prompt(&mut self) -> Result<Finding, Halt> {
        let (found, expected) = (self.protocol.prompt(self.cases.language), &self.cases.prompt);
        let detail = format!("the bundle opens a transcript with {found:?}; the checkpoint with {expected:?}");
        Ok(Finding::judge(found == *expected, detail))
    }

    fn transcript(&mut self, expected: &str) -> Result<Finding, Halt> {
        let (name, mut speech) = (&self.cases.recording.name, media::audio(&self.cases.recording)?.samples);
        speech.truncate(self.cases.max_samples);
        let (text, Transcript { language, generation, .. }) =
            self.transcribe(&speech, None, TRANSCRIPT_TOKENS).on(name)?;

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
        if are_alike(self.cases.clips.iter().filter_map(|clip| clip.forced.predictions.values().next())) {
            return Ok(Finding::fail("the checkpoint predicts the same for every recording; check its weights"));
        }
        for clip in &self.cases.clips {
            let samples = self.cut(clip)?;
            self.transcriber.listen(&samples).on(&clip.name)?;
            self.scores.read(&clip.name, &clip.forced, self.cases.vocabulary, |tokens, position| {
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
        let clip @ Clip { name, forced, .. } = self.cases.clips.first().ok_or_else(Halt::no_cases)?;
        let (prompt, samples) = (forced.prompt()?, self.cut(clip)?);
        let first = self.scores.first_logits.clone();
        repeat(name, &first, self.repeats, &[], || self.first_logits(name, &samples, prompt))
    }

    fn cut(&self, clip: &Clip) -> Result<Vec<f32>, Halt> {
        Ok(cut(&media::audio(&self.cases.recording)?.samples, clip.samples.min(self.cases.max_samples), clip.silence))
    }

    fn first_logits(&mut self, name: &str, samples: &[f32], prompt: &[u32]) -> Result<Vec<f32>, Halt> {
        let heard = self.transcriber.listen(samples);
        heard.and_then(|()| self.transcriber.logits(prompt, 0)).on(name)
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
