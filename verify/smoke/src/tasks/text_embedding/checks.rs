//! What a text encoder must do with its cases.

use std::collections::HashMap;

use super::calls::{Rows, embed};
use super::cases::{TextCase, TextCases};
use crate::checks::gpu::{VULKAN_REPEATABLE, vulkan_lengths, vulkan_repeats};
use crate::prelude::*;

const TIMED_TOKENS: usize = 64;
const TIMED_RUNS: usize = 15;
/// Both backends hold the same weights, so whatever the precision, they differ only in how they round activations.
const MIN_COSINE_TO_CPU: f64 = 0.999;

/// The calls that one version of the app makes for the text of a case, each with what it should give.
pub type AppCalls = fn(&Test, (App, &AppTokenizer), &TextCase, &str) -> Result<Vec<(Rows, Vec<f32>)>, Halt>;

/// Those of the app's module for embeddings.
pub const AS_AN_EMBEDDER: AppCalls = |test, (app, tokenizer), case, text| {
    let calls = Rows::of_app(app, tokenizer, text, test.suite.max_tokens)?;
    Ok(calls.into_iter().map(|rows| (rows, case.expected.clone())).collect())
};

pub struct Test<'a> {
    session: Session,
    /// It cuts a text to the model's length.
    pub tokenizer: Tokenizer,
    pub suite: &'a TextCases,
    repeats: usize,
    /// What the artifact made of each case.
    pub outputs: Comparison,
    /// The same for each row of ids and mask that it has been given.
    seen: HashMap<Rows, Vec<f32>>,
    /// On texts, for each way in which the app calls it.
    in_the_app: Vec<Quality>,
    times: Vec<Duration>,
}

impl<'a> Test<'a> {
    /// `joined_as` is as for a [`Comparison`].
    pub fn run(
        test: &mut SmokeTest,
        session: Session,
        suite: &'a TextCases,
        joined_as: Option<&'static str>,
        app_calls: AppCalls,
    ) -> Result<Self, Abort> {
        let (mut tokenizer, outputs) = (test.tokenizer()?, Comparison::new(test.result.floors, joined_as));
        tokenizer.truncate_to(Some(suite.max_tokens)).map_err(Abort::at_tokenizer)?;
        let (seen, in_the_app, times) = Default::default();
        let mut this = Self { session, tokenizer, suite, repeats: test.repeats, outputs, seen, in_the_app, times };
        let steps: [Step<Self>; _] = [
            (check::TOKENIZER, Self::tokenizer),
            (check::OUTPUTS, Self::outputs),
            (check::COSINE, |test| test.outputs.cosine()),
            (check::CONTRAST, |test| Ok(test.outputs.contrast())),
            (check::MAGNITUDE, |test| test.outputs.magnitude()),
            (CheckName::new("padding"), Self::padding),
            (check::REPEATABLE, Self::repeatable),
        ];
        test.steps(&mut this, &steps);
        let in_the_app = test.as_the_app(|app, tokenizer| this.as_the_app((app, tokenizer), app_calls));
        // The worst of any way of calling it.
        let worst = this
            .outputs
            .quality
            .and_then(|direct| this.in_the_app.iter().copied().chain([direct]).reduce(Quality::worse));
        test.measure(worst, &this.session, this.timed_tokens(), &this.times);
        in_the_app.map(|()| this)
    }

    /// The output for a case of the user's, if that is a text.
    pub fn answer(&mut self, input: &Input) -> Result<Option<Vec<f32>>, Halt> {
        let Input::Text(text) = input else { return Ok(None) };
        Ok(Some(self.finite(&Rows::unpadded(&self.tokenizer.encode(text)?))?.values))
    }

    /// Goes from each text to its vector as one version of the app does, and holds that to the same floors.
    fn as_the_app(&mut self, app: (App, &AppTokenizer), calls: AppCalls) -> Result<Finding, Halt> {
        let mut outputs = Comparison::new(self.outputs.floors, self.outputs.joined_as);
        for case in &self.suite.cases {
            let Some(text) = &case.text else { continue };
            for (rows, expected) in calls(self, app, case, text).on(&case.name)? {
                let output = match self.seen.get(&rows) {
                    Some(output) => output.clone(),
                    None => rows.call(&mut self.session).on(&case.name)?.values,
                };
                self.seen.insert(rows, output.clone());
                outputs.add(&case.name, output, &expected)?;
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
            let (tokens, types) = match &case.passage {
                Some(passage) => self.tokenizer.encode_pair(text, passage).on(&case.name)?,
                None => (self.tokenizer.encode(text).on(&case.name)?, Vec::new()),
            };
            if tokens != case.tokens || !case.types.is_empty() && types != case.types {
                let name = &case.name;
                return Ok(Finding::fail(format!("the bundled tokenizer and the checkpoint's disagree on {name}")));
            }
        }
        Ok(Finding::pass(format!("{} texts give the checkpoint's tokens", texts.len())))
    }

    fn outputs(&mut self) -> Result<Finding, Halt> {
        for case in &self.suite.cases {
            let output = self.embed(&case.name, &case.rows())?.values;
            self.seen.insert(case.rows(), output.clone());
            self.outputs.add(&case.name, output, &case.expected)?;
        }
        let (count, longest) = (self.outputs.pairs.len(), self.suite.max_tokens);
        Ok(Finding::pass(format!("finite for {count} inputs of up to {longest} tokens")))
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
            let rows = Rows::padded(&case.tokens, self.suite.pad_token, padding).with_types(&case.types);
            let padded = self.embed(&name, &rows)?.values;
            let change = self.outputs.distance(&padded, unpadded);
            if worst.as_ref().is_none_or(|(most, _)| change > *most) {
                worst = Some((change, name));
            }
        }
        let Some((change, name)) = worst else { return Ok(Finding::not_run("no text leaves room for padding")) };
        // Not zero: a longer sum rounds differently, and can tip an activation to the next 8-bit step.
        let limit = tolerance(self.outputs.floors) / 2.0;
        let detail =
            format!("moves the output by at most {:.2}% (limit {:.2}%), on {name}", change * 100.0, limit * 100.0);
        Ok(Finding::judge(change <= limit, detail))
    }

    /// Goes backwards, so that each case follows another length than before and stale memory would show.
    fn repeatable(&mut self) -> Result<Finding, Halt> {
        for (case, first) in self.outputs_by_case().iter().rev() {
            if !same_bits(&self.embed(&case.name, &case.rows())?.values, first) {
                return Ok(Finding::fail(format!("a second run on {} gives other bits", case.name)));
            }
        }
        let timed = self.suite.longest()?.resized(self.timed_tokens());
        let runs = (0..TIMED_RUNS).map(|_| self.embed("the timed input", &timed)).collect::<Result<Vec<_>, _>>()?;
        self.times = runs.iter().map(|run| run.elapsed).collect();
        if !runs.array_windows().all(|[a, b]| same_bits(&a.values, &b.values)) {
            return Ok(Finding::fail(format!("{TIMED_RUNS} runs on one input do not all give the same bits")));
        }
        let (name, longest) = ("the longest input", self.suite.longest()?.rows());
        let passed = ["every input twice".to_owned(), format!("one {TIMED_RUNS} times")];
        let first = self.embed(name, &longest)?.values;
        repeat(name, &first, self.repeats, &passed, || Ok(self.embed(name, &longest)?.values))
    }

    fn embed(&mut self, name: &str, rows: &Rows) -> Result<Output<Vec<f32>>, Halt> {
        self.finite(rows).on(name)
    }

    pub fn finite(&mut self, rows: &Rows) -> Result<Output<Vec<f32>>, Halt> {
        let output = rows.call(&mut self.session)?;
        let is_finite = output.values.iter().all(|value| value.is_finite());
        if is_finite { Ok(output) } else { Err(Halt("the output holds a NaN or an infinity".to_owned())) }
    }

    fn timed_tokens(&self) -> usize {
        self.suite.longest().map_or(0, |case| case.tokens.len().min(TIMED_TOKENS))
    }

    pub fn outputs_by_case(&self) -> Vec<(&'a TextCase, Vec<f32>)> {
        self.suite.cases.iter().zip(self.outputs.pairs.iter().map(|pair| pair.found.clone())).collect()
    }
}

pub fn on_vulkan(test: &mut SmokeTest, mut cpu: Session, mut gpu: Session, suite: &TextCases) {
    let (tokens, repeats, floor) = (
        suite.longest().map_or(&[][..], |case| &case.tokens),
        test.repeats,
        test.result.floors.min_cosine.unwrap_or(1.0).max(MIN_COSINE_TO_CPU),
    );
    let embed = |session: &mut Session, length| {
        embed(session, &tokens[..length]).map(|it| it.values).on(format!("{length} tokens"))
    };
    test.check(check::VULKAN_PARITY, || {
        let (lengths, mut cosines) = (vulkan_lengths(tokens.len()), Vec::new());
        for &length in &lengths {
            cosines.push(cosine(&embed(&mut cpu, length)?, &embed(&mut gpu, length)?));
        }
        let figures: Vec<String> = cosines.iter().map(|cosine| format!("{cosine:.6}")).collect();
        let detail = format!("cosine to the CPU {} (floor {floor}) for {lengths:?} tokens", figures.join(", "));
        Ok(Finding::judge(cosines.iter().all(|&cosine| cosine >= floor), detail))
    });
    test.check(VULKAN_REPEATABLE, || vulkan_repeats(tokens.len(), repeats, |length| embed(&mut gpu, length)));
}
