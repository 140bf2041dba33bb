//! What an embedder must do with its cases.

use std::collections::HashMap;
use std::time::Duration;

use modelcut_manifests::smoke::{Cost, EmbeddingCase, EmbeddingCases, Floors, Input, Quality};
use modelcut_runtime::{App, AppTokenizer, Embedder, Output, Rows, length};
use modelcut_text::Tokenizer;

use crate::own::{Answer, Respondent};
use crate::steps::{self, Finding, Halt, SmokeTest, Step, same_bits};
use crate::vectors::{self, Comparison};

const TIMED_TOKENS: usize = 64;
const TIMED_RUNS: usize = 15;

pub struct Test<'a> {
    embedder: Embedder,
    tokenizer: &'a Tokenizer,
    suite: &'a EmbeddingCases,
    repeats: usize,
    /// What the artifact made of each case.
    outputs: Comparison,
    /// The same for each row of ids and mask that it has been given.
    seen: HashMap<Rows, Vec<f32>>,
    /// On texts, for each way in which the app calls it.
    in_the_app: Vec<Quality>,
    times: Vec<Duration>,
}

impl SmokeTest for Test<'_> {
    fn steps() -> Vec<Step<Self>> {
        vec![
            ("tokenizer", Self::tokenizer),
            ("outputs", Self::outputs),
            ("cosine", |test| test.outputs.cosine()),
            ("contrast", |test| Ok(test.outputs.contrast())),
            ("magnitude", |test| test.outputs.magnitude()),
            ("padding", Self::padding),
            ("repeatable", Self::repeatable),
        ]
    }

    /// The worst of any way of calling it.
    fn quality(&self) -> Option<Quality> {
        let mean = |quality: &Quality| if let Quality::Cosine { mean, .. } = *quality { mean } else { 1.0 };
        self.in_the_app.iter().copied().chain([self.outputs.quality?]).min_by(|a, b| mean(a).total_cmp(&mean(b)))
    }

    fn cost(&self) -> Option<Cost> {
        steps::cost(&self.embedder.session, self.timed_input().len(), &self.times)
    }
}

impl Respondent for Test<'_> {
    fn answer(&mut self, input: &Input) -> Result<Option<Answer>, Halt> {
        let Input::Text(text) = input else { return Ok(None) };
        Ok(Some(Answer::Embedding(self.finite(&self.tokenizer.encode(text)?, 0)?.values)))
    }
}

impl<'a> Test<'a> {
    pub fn new(
        embedder: Embedder,
        tokenizer: &'a Tokenizer,
        suite: &'a EmbeddingCases,
        floors: Floors,
        repeats: usize,
    ) -> Self {
        let (seen, in_the_app, times) = Default::default();
        Self { embedder, tokenizer, suite, repeats, outputs: Comparison::new(floors, false), seen, in_the_app, times }
    }

    /// Goes from each text to its vector as one version of the app does, and holds that to the same floors.
    pub fn as_the_app(&mut self, app: App, tokenizer: &AppTokenizer) -> Result<Finding, Halt> {
        let mut outputs = Comparison::new(self.outputs.floors, false);
        for case in &self.suite.cases {
            let Some(text) = &case.text else { continue };
            let calls = app.embedder_calls(tokenizer, text, self.suite.max_tokens);
            for rows in calls.map_err(|failure| Halt::on(&case.name, failure))? {
                let output = match self.seen.get(&rows) {
                    Some(output) => output.clone(),
                    None => self.embedder.call(&rows).map_err(|failure| Halt::on(&case.name, failure))?.values,
                };
                self.seen.insert(rows, output.clone());
                outputs.add(&case.name, output, &case.expected)?;
            }
        }
        if let Some(pair) = outputs.pairs.iter().find(|pair| !pair.found.iter().all(|value| value.is_finite())) {
            return Ok(Finding::fail(format!("the output holds a NaN or an infinity on {}", pair.name)));
        }
        let finding = outputs.cosine()?.unless(outputs.contrast()).unless(outputs.magnitude()?);
        self.in_the_app.extend(outputs.quality);
        Ok(finding)
    }

    fn tokenizer(&mut self) -> Result<Finding, Halt> {
        let texts: Vec<_> = self.suite.cases.iter().filter_map(|case| Some((case, case.text.as_ref()?))).collect();
        for (case, text) in &texts {
            if self.tokenizer.encode(text).map_err(|error| Halt::on(&case.name, error))? != case.tokens {
                return Ok(Finding::fail(format!(
                    "the bundled tokenizer and the checkpoint's disagree on {}",
                    case.name
                )));
            }
        }
        Ok(Finding::pass(format!("{} texts give the checkpoint's tokens", texts.len())))
    }

    fn outputs(&mut self) -> Result<Finding, Halt> {
        for case in &self.suite.cases {
            let output = self.embed(&case.name, &case.tokens, 0)?.values;
            self.seen.insert(Rows::unpadded(case.tokens.clone()), output.clone());
            self.outputs.add(&case.name, output, &case.expected)?;
        }
        Ok(Finding::pass(format!(
            "finite for {} inputs of up to {} tokens",
            self.outputs.pairs.len(),
            self.suite.max_tokens
        )))
    }

    /// Pads the shortest cases by a little and to the full length, where a mask that leaks weighs most.
    fn padding(&mut self) -> Result<Finding, Halt> {
        let mut shortest = self.outputs_by_case();
        shortest.retain(|(case, _)| case.text.is_some() && case.tokens.len() < self.suite.max_tokens);
        shortest.sort_by_key(|(case, _)| case.tokens.len());
        let mut worst: Option<(f64, String)> = None;
        for ((case, unpadded), padding) in shortest.iter().zip([1, 2, 3, usize::MAX, 16, usize::MAX]) {
            let padding = padding.min(self.suite.max_tokens - case.tokens.len());
            let name = format!("{} with {padding} pad tokens", case.name);
            let change = distance(&self.embed(&name, &case.tokens, padding)?.values, unpadded);
            if worst.as_ref().is_none_or(|(most, _)| change > *most) {
                worst = Some((change, name));
            }
        }
        let Some((change, name)) = worst else { return Ok(Finding::not_run("no text leaves room for padding")) };
        // Not zero: a longer sum rounds differently, and can tip an activation to the next 8-bit step.
        let limit = vectors::tolerance(self.outputs.floors) / 2.0;
        let detail =
            format!("moves the output by at most {:.2}% (limit {:.2}%), on {name}", change * 100.0, limit * 100.0);
        Ok(Finding::judge(change <= limit, detail))
    }

    /// Goes backwards, so that each case follows another length than before and stale memory would show.
    fn repeatable(&mut self) -> Result<Finding, Halt> {
        for (case, first) in self.outputs_by_case().iter().rev() {
            if !same_bits(&self.embed(&case.name, &case.tokens, 0)?.values, first) {
                return Ok(Finding::fail(format!("a second run on {} gives other bits", case.name)));
            }
        }
        let tokens = self.timed_input();
        let runs = (0..TIMED_RUNS).map(|_| self.embed("the timed input", tokens, 0)).collect::<Result<Vec<_>, _>>()?;
        self.times = runs.iter().map(|run| run.elapsed).collect();
        if !runs.array_windows().all(|[a, b]| same_bits(&a.values, &b.values)) {
            return Ok(Finding::fail(format!("{TIMED_RUNS} runs on one input do not all give the same bits")));
        }
        let (name, longest) = ("the longest input", self.longest_input());
        let passed = ["every input twice".to_owned(), format!("one {TIMED_RUNS} times")];
        let first = self.embed(name, longest, 0)?.values;
        steps::repeat(name, &first, self.repeats, &passed, || Ok(self.embed(name, longest, 0)?.values))
    }

    fn embed(&mut self, name: &str, tokens: &[u32], padding: usize) -> Result<Output<Vec<f32>>, Halt> {
        self.finite(tokens, padding).map_err(|Halt(cause)| Halt::on(name, cause))
    }

    fn finite(&mut self, tokens: &[u32], padding: usize) -> Result<Output<Vec<f32>>, Halt> {
        let output = self.embedder.embed_padded(tokens, self.suite.pad_token, padding)?;
        let is_finite = output.values.iter().all(|value| value.is_finite());
        if is_finite { Ok(output) } else { Err(Halt("the output holds a NaN or an infinity".to_owned())) }
    }

    fn longest_input(&self) -> &'a [u32] {
        self.suite.cases.iter().map(|case| &case.tokens[..]).max_by_key(|tokens| tokens.len()).unwrap_or_default()
    }

    fn timed_input(&self) -> &'a [u32] {
        self.longest_input().chunks(TIMED_TOKENS).next().unwrap_or_default()
    }

    fn outputs_by_case(&self) -> Vec<(&'a EmbeddingCase, Vec<f32>)> {
        self.suite.cases.iter().zip(self.outputs.pairs.iter().map(|pair| pair.found.clone())).collect()
    }
}

fn distance(found: &[f32], expected: &[f32]) -> f64 {
    length(&found.iter().zip(expected).map(|(a, b)| a - b).collect::<Vec<_>>()) / length(expected)
}
