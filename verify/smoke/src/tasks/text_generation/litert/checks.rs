//! What a decoder must do with its cases on LiteRT-LM. They are those of any decoder, and so are the floors.

use modelcut_manifests::smoke::GpuDevice;

use super::scorer::{Reading, Scorer};
use super::{chat, replies};
use crate::checks::gpu::{VULKAN_REPEATABLE, vulkan_lengths, vulkan_repeats};
use crate::checks::token_ids::{self, CHAT_TEMPLATE, TOKEN_IDS};
use crate::prelude::*;
use crate::tasks::text_generation::app::cases::ChatCases;
use crate::tasks::text_generation::cases::{GenerationCases, Prompt};
use crate::tasks::text_generation::judges::{
    self, KNOWN_ANSWER, PREFILL, PROMPTS, REPETITION, STOP_TOKENS, VULKAN_ANSWER, worst_prompt,
};
use crate::tasks::text_generation::reply::REPLY_TOKENS;

const RUNTIME: &str = "LiteRT-LM";

struct Test<'a> {
    scorer: Scorer<'a>,
    cases: &'a GenerationCases,
    floors: Floors,
    repeats: usize,
    /// Of the passage token by token, and after each prompt of it.
    stepped: Reading,
    prefilled: BTreeMap<usize, Reading>,
}

pub fn on_cpu(test: &mut SmokeTest, mut session: Session, cases: &GenerationCases) -> Result<(), Abort> {
    let tokenizer = test.tokenizer()?;
    let mut this = Test::new(test, &mut session, &tokenizer, cases)?;
    let recorded = test.subject.export.interface.stop_tokens().unwrap_or_default();
    test.check(STOP_TOKENS, || this.stop_tokens(recorded));
    let steps: [Step<Test>; _] = [
        (check::TOKENIZER, |test| judges::tokenizer(test.scorer.tokenizer, test.cases)),
        (TOKEN_IDS, Test::token_ids),
        (check::DIVERGENCE, Test::divergence),
        (check::TOP_1, |test| Ok(test.stepped.picks.judge(test.floors.min_top1))),
        (PROMPTS, |test| test.prompts(test.cases.prefills.clone())),
        (PREFILL, Test::prefill),
        (check::REPEATABLE, Test::repeatable),
        (CHAT_TEMPLATE, Test::template),
        (KNOWN_ANSWER, Test::known_answer),
        (REPETITION, |test| {
            test.cases.story.judge(|it| judges::repetition(it, |prompt: &_, limit| test.generate(prompt, limit)))
        }),
        (CheckName::new("chat"), |test| {
            test.with_chat(|test, chat| {
                let ceiling = test.ceiling() * SHORT_ALLOWANCE;
                chat::dialogues(&mut test.scorer, &chat.dialogues, ceiling)
            })
        }),
    ];
    test.steps(&mut this, &steps);
    let (kl, top1) = (this.stepped.divergence.kl(), this.stepped.picks.share());
    let quality = kl.is_finite().then_some(Quality::Divergence { kl, top1 });
    test.measure(quality, this.scorer.engine.session, 1, &this.scorer.times);
    test.user_cases(|input| {
        let prompt = judges::prompt_of(input, &tokenizer)?;
        prompt.map(|prompt| Ok(Answer::Words(this.generate(&prompt, REPLY_TOKENS)?.0))).transpose()
    });
    Ok(())
}

/// A real GPU reads every prompt, since some have gone wrong only late in the context. A software driver is too slow.
pub fn on_gpu(test: &mut SmokeTest, mut session: Session, cases: &GenerationCases) -> Result<(), Abort> {
    let tokenizer = test.tokenizer()?;
    let mut this =
        Test::new(test, &mut session, &tokenizer, cases).map_err(|it| Abort(check::VULKAN_PARITY, it.into()))?;
    let short = vulkan_lengths(cases.scored.saturating_sub(WINDOW).max(1));
    let prompts = match test.result.chosen_gpu {
        Some(GpuDevice { software: false, .. }) => cases.prefills.clone(),
        _ => short.iter().map(|&length| (length, cases.scored.min(length + WINDOW - 1))).collect(),
    };
    test.check(check::VULKAN_PARITY, || this.prompts(prompts));
    test.check(VULKAN_ANSWER, || this.known_answer());
    let longest = short.last().copied().unwrap_or(1);
    test.check(VULKAN_REPEATABLE, || {
        vulkan_repeats(longest, this.repeats, |length| Ok(this.read(length, length)?.all_scores()))
    });
    Ok(())
}

impl<'a> Test<'a> {
    fn new(
        test: &SmokeTest,
        session: &'a mut Session,
        tokenizer: &'a Tokenizer,
        cases: &'a GenerationCases,
    ) -> Result<Self, Failure> {
        let (scorer, (stepped, prefilled)) = (Scorer::new(session, tokenizer)?, Default::default());
        Ok(Self { scorer, cases, floors: test.result.floors, repeats: test.repeats, stepped, prefilled })
    }

    fn stop_tokens(&self, recorded: &[u32]) -> Result<Finding, Halt> {
        let declared = &self.scorer.engine.stop_tokens;
        let has_all = recorded.iter().all(|token| declared.contains(token));
        let as_recorded =
            Finding::judge(has_all, format!("the file stops at {declared:?}, and its record says {recorded:?}"));
        Ok(judges::stop_tokens(declared, &self.cases.stop_tokens, self.scorer.tokenizer)?.unless(as_recorded))
    }

    fn token_ids(&mut self) -> Result<Finding, Halt> {
        let Scorer { engine, tokenizer, .. } = &mut self.scorer;
        let texts = token_ids::texts(tokenizer);
        let encode = |text: &str| Ok([engine.tokenize(text)?, tokenizer.encode_plain(text)?]);
        Ok(token_ids::judge(RUNTIME, &token_ids::differences((RUNTIME, tokenizer), &texts, encode)?, texts.len()))
    }

    fn divergence(&mut self) -> Result<Finding, Halt> {
        if are_alike(self.cases.predictions.values()) {
            return Ok(Finding::fail(judges::ALWAYS_THE_SAME));
        }
        self.stepped = self.read(1, self.cases.scored)?;
        Ok(judges::mean_divergence(self.stepped.divergence.kl(), self.stepped.divergence.positions, self.ceiling()))
    }

    /// Prefills each length, and decodes up to the one that goes with it.
    fn prompts(&mut self, lengths: BTreeMap<usize, usize>) -> Result<Finding, Halt> {
        let mut skipped = None;
        for (start, end) in lengths.into_iter().filter(|&(start, _)| start < self.cases.tokens.len()) {
            let reading = self.read(start, end)?;
            skipped = reading.is_empty().then_some(start);
            self.prefilled.extend((!reading.is_empty()).then_some((start, reading)));
        }
        let windows = Vec::from_iter(self.prefilled.iter().map(|(&start, it)| (start, it.divergence.kl())));
        let finding = worst_prompt(&windows, "from the reference", self.ceiling() * SHORT_ALLOWANCE);
        // Only the longest is sure to pass a sliding window.
        Ok(match skipped.filter(|_| finding.has_passed()) {
            Some(length) => Finding::not_run(format!("no text gives the longest prompt, of {length} tokens")),
            None => finding,
        })
    }

    fn prefill(&mut self) -> Result<Finding, Halt> {
        let gap = |(&start, it): (_, &Reading)| Some((start, it.gap_from(&self.stepped, &self.cases.predictions)?));
        Ok(worst_prompt(
            &Vec::from_iter(self.prefilled.iter().filter_map(gap)),
            "from token-by-token decoding",
            self.ceiling(),
        ))
    }

    fn repeatable(&mut self) -> Result<Finding, Halt> {
        let lengths = self.prefilled.range(..=self.cases.scored).next_back();
        let Some((&start, first)) = lengths else { return Ok(Finding::not_run("no prompt was run")) };
        let (name, end) = (format!("a prompt of {start} tokens"), self.cases.prefills[&start]);
        repeat(&name, &first.all_scores(), self.repeats, &[], || Ok(self.read(start, end)?.all_scores()))
    }

    fn known_answer(&mut self) -> Result<Finding, Halt> {
        let context = self.scorer.engine.context;
        self.cases
            .questions
            .judge(|it| judges::known_answer(it, context, |prompt: &_, limit| self.generate(prompt, limit)))
    }

    /// The runtime adds no token but the file's start token, so without a template a text must open with that.
    fn template(&mut self) -> Result<Finding, Halt> {
        let Scorer { engine, tokenizer, .. } = &self.scorer;
        let (found, due) = (engine.start_token, tokenizer.encode("")?.first().copied());
        if !tokenizer.has_chat_template()
            && found.is_none()
            && due.is_some()
            && due == self.cases.tokens.first().copied()
        {
            return Ok(Finding::fail("the file has no start token, and the checkpoint opens each text with one"));
        }
        self.with_chat(|test, chat| chat::prompts(&mut test.scorer.engine, test.scorer.tokenizer, &chat.conversations))
    }

    fn with_chat(
        &mut self,
        step: impl FnOnce(&mut Self, &ChatCases) -> Result<Finding, Halt>,
    ) -> Result<Finding, Halt> {
        let Some(chat) = &self.cases.chat else { return Ok(Finding::not_run("the model holds no chat")) };
        step(self, chat)
    }

    fn read(&mut self, start: usize, end: usize) -> Result<Reading, Halt> {
        let name = if start == 1 { "the passage".to_owned() } else { format!("a prompt of {start} tokens") };
        self.scorer.compare(&self.cases.tokens, start..=end, &self.cases.predictions).on(name)
    }

    fn generate(&mut self, prompt: &Prompt, limit: usize) -> Result<(String, Generation), Halt> {
        replies::generate(&mut self.scorer.engine, self.scorer.tokenizer, prompt, limit)
    }

    fn ceiling(&self) -> f64 {
        self.floors.max_kl.unwrap_or(0.0)
    }
}
