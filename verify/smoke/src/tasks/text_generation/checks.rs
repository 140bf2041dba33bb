//! What a decoder must do with its cases.

use std::ops::Range;

use super::app;
use super::app::chat::Convention;
use super::cases::{GenerationCases, Prompt};
use super::decoder::Decoder;
use super::judges::{self, KNOWN_ANSWER, PREFILL, PROMPTS, REPETITION, STOP_TOKENS, worst_prompt};
use super::reply::REPLY_TOKENS;
use crate::prelude::*;

pub struct Test<'a> {
    pub decoder: Decoder,
    pub tokenizer: Tokenizer,
    cases: &'a GenerationCases,
    pub floors: Floors,
    pub repeats: usize,
    /// What the artifact predicts after each length that is also prefilled, when it reads token by token.
    stepped: BTreeMap<usize, Prediction>,
    /// Its logits after the same lengths, when it prefills them.
    prefilled: BTreeMap<usize, Vec<f32>>,
    picks: Picks,
    kl: Option<f64>,
    pub times: Vec<Duration>,
}

impl<'a> Test<'a> {
    pub fn run(test: &mut SmokeTest, session: Session, cases: &'a GenerationCases) -> Result<Self, Abort> {
        let (tokenizer, decoder, floors, repeats) =
            (test.tokenizer()?, Decoder::new(session)?, test.result.floors, test.repeats);
        let (stepped, prefilled, picks, times) = Default::default();
        let mut this = Self { decoder, tokenizer, cases, floors, repeats, stepped, prefilled, picks, kl: None, times };
        let steps: [Step<Self>; _] = [
            (check::TOKENIZER, |test| judges::tokenizer(&test.tokenizer, test.cases)),
            (STOP_TOKENS, |test| {
                judges::stop_tokens(test.decoder.stop_tokens(), &test.cases.stop_tokens, &test.tokenizer)
            }),
            (check::DIVERGENCE, Self::divergence),
            (check::TOP_1, |test| Ok(test.picks.judge(test.floors.min_top1))),
            (PROMPTS, Self::prompts),
            (PREFILL, Self::prefill),
            (check::REPEATABLE, Self::repeatable),
            (KNOWN_ANSWER, |test| {
                test.cases.questions.judge(|it| {
                    judges::known_answer(it, test.decoder.context(), |it: &Prompt, limit| {
                        test.generate(&it.tokens, limit)
                    })
                })
            }),
            (REPETITION, |test| {
                test.cases
                    .story
                    .judge(|it| judges::repetition(it, |it: &Prompt, limit| test.generate(&it.tokens, limit)))
            }),
        ];
        test.steps(&mut this, &steps);
        let quality = this.kl.map(|kl| Quality::Divergence { kl, top1: this.picks.share() });
        test.measure(quality, &this.decoder.session, 1, &this.times);
        Ok(this)
    }

    pub fn answer(&mut self, input: &Input) -> Result<Option<Answer>, Halt> {
        let Some(prompt) = judges::prompt_of(input, &self.tokenizer)? else { return Ok(None) };
        Ok(Some(Answer::Words(self.generate(&prompt.tokens, REPLY_TOKENS)?.0)))
    }

    pub fn generate(&mut self, prompt: &[u32], limit: usize) -> Result<(String, Generation), Halt> {
        let reply = self.decoder.generate(prompt, limit, |_| {})?;
        Ok((self.tokenizer.decode(&reply.tokens)?, reply))
    }

    /// A model that sees has an `image` for its chats, of so many tokens.
    pub fn as_the_app(
        &mut self,
        app: App,
        tokenizer: &AppTokenizer,
        image: Option<(Image, usize)>,
    ) -> Result<Finding, Halt> {
        let (convention, ceiling) = (Convention { app, template: self.tokenizer.for_app(), tokenizer }, self.ceiling());
        let (decoder, tokenizer, cases) = (&mut self.decoder, &self.tokenizer, self.cases);
        app::checks::Test { convention, decoder, tokenizer, cases, image, ceiling }.check()
    }

    /// Reads the passage token by token, as far as is scored and past the longest prompt that is near a chunk.
    fn divergence(&mut self) -> Result<Finding, Halt> {
        let GenerationCases { scored, prefills, predictions, .. } = self.cases;
        if are_alike(predictions.values()) {
            return Ok(Finding::fail(judges::ALWAYS_THE_SAME));
        }
        let near_chunk = prefills.range(..=self.decoder.prefill_chunk + 1).next_back().map_or(0, |(&length, _)| length);
        let mut divergences = Vec::new();
        for length in 1..=near_chunk.max(*scored) {
            let Output { values: logits, elapsed } = self.feed(length - 1..length)?;
            if length <= *scored {
                divergences.push(divergence(self.expected(length)?, &logits));
                self.picks.0.extend(agreement(self.expected(length)?, &logits));
                self.times.push(elapsed);
            }
            if prefills.contains_key(&length) {
                self.stepped.insert(length, summarize(&logits));
            }
        }
        let (kl, ceiling) = (mean(&divergences), self.ceiling());
        self.kl = kl.is_finite().then_some(kl);
        Ok(judges::mean_divergence(kl, *scored, ceiling))
    }

    /// Prefills each length, decodes a few tokens after it, and compares all that with the reference.
    fn prompts(&mut self) -> Result<Finding, Halt> {
        let mut windows = Vec::new();
        for (&start, &end) in &self.cases.prefills {
            let logits = self.prefill_afresh(start)?;
            let mut divergences = vec![divergence(self.expected(start)?, &logits)];
            self.prefilled.insert(start, logits);
            for length in start + 1..=end {
                divergences.push(divergence(self.expected(length)?, &self.feed(length - 1..length)?.values));
            }
            windows.push((start, mean(&divergences)));
        }
        Ok(worst_prompt(&windows, "from the reference", self.ceiling() * SHORT_ALLOWANCE))
    }

    /// Not the same bits: sums of another length round differently, and can tip activations to the next 8-bit step.
    fn prefill(&mut self) -> Result<Finding, Halt> {
        let compare = |(&length, stepped)| Some((length, divergence(stepped, self.prefilled.get(&length)?)));
        let gaps: Vec<_> = self.stepped.iter().filter_map(compare).collect();
        Ok(worst_prompt(&gaps, "from token-by-token decoding", self.ceiling()))
    }

    fn repeatable(&mut self) -> Result<Finding, Halt> {
        let Some(&length) = self.stepped.keys().next_back() else { return Ok(Finding::not_run("no prompt was run")) };
        let again = self.prefill_afresh(length)?;
        if !self.prefilled.get(&length).is_some_and(|first| same_bits(first, &again)) {
            return Ok(Finding::fail(format!("a second run on a prompt of {length} tokens gives other bits")));
        }
        let chunk = self.decoder.prefill_chunk;
        let (name, passed) = (format!("a call with {chunk} tokens"), [format!("a prompt of {length} tokens twice")]);
        let first = self.feed(0..chunk)?.values;
        repeat(&name, &first, self.repeats, &passed, || Ok(self.feed(0..chunk)?.values))
    }

    /// Reads some of the passage's positions, after those before them.
    fn feed(&mut self, positions: Range<usize>) -> Result<Output<Vec<f32>>, Halt> {
        let name = match positions.len() {
            1 => format!("token {} of the passage", positions.end),
            length => format!("a prompt of {length} tokens"),
        };
        let tokens = self.cases.tokens.get(positions.clone()).ok_or_else(|| Halt::on(&name, "they are not stored"))?;
        let output = self.decoder.feed(tokens, positions.start).on(&name)?;
        require_vocabulary(&output.values, self.cases.vocabulary).map(|()| output).on(name)
    }

    /// Overwrites the start of the cache first, or entries left by an earlier read would hide a prefill that wrote none.
    fn prefill_afresh(&mut self, length: usize) -> Result<Vec<f32>, Halt> {
        let stale = length.min(self.cases.scored.max(self.decoder.prefill_chunk + 1));
        let highest: Vec<u32> = (0..self.cases.vocabulary as u32).rev().cycle().take(stale).collect();
        let name = format!("a prompt of the {stale} highest token ids");
        self.decoder.feed(&highest, 0).on(name)?;
        Ok(self.feed(0..length)?.values)
    }

    fn expected(&self, length: usize) -> Result<&'a Prediction, Halt> {
        let missing = || Halt(format!("the bundle stores no prediction after {length} tokens"));
        self.cases.predictions.get(&length).ok_or_else(missing)
    }

    pub fn ceiling(&self) -> f64 {
        self.floors.max_kl.unwrap_or(0.0)
    }
}
