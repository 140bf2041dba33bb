//! What an embedder must do with its cases.

use std::time::Duration;

use modelcut_manifests::smoke::{Cost, EmbeddingCase, EmbeddingCases, Floors, Quality};
use modelcut_runtime::text::Tokenizer;
use modelcut_runtime::{Embedder, Output, cosine, length};

use crate::smoke::steps::{self, Finding, Halt, SmokeTest, Step, same_bits};

const TIMED_TOKENS: usize = 64;
const TIMED_RUNS: usize = 15;
/// Halfway between outputs that ignore their input and outputs that are exact.
const MIN_CONTRAST: f64 = 0.5;

pub struct Test<'a> {
    embedder: Embedder,
    tokenizer: &'a Tokenizer,
    suite: &'a EmbeddingCases,
    floors: Floors,
    repeats: usize,
    /// Each case with what the artifact made of it.
    outputs: Vec<(&'a EmbeddingCase, Vec<f32>)>,
    quality: Option<Quality>,
    times: Vec<Duration>,
}

impl SmokeTest for Test<'_> {
    fn steps() -> Vec<Step<Self>> {
        vec![
            ("tokenizer", Self::tokenizer),
            ("outputs", Self::outputs),
            ("cosine", Self::cosine),
            ("contrast", Self::contrast),
            ("magnitude", Self::magnitude),
            ("padding", Self::padding),
            ("repeatable", Self::repeatable),
        ]
    }

    fn quality(&self) -> Option<Quality> {
        self.quality
    }

    fn cost(&self) -> Option<Cost> {
        steps::cost(&self.embedder.session, self.timed_input().len(), &self.times)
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
        Self { embedder, tokenizer, suite, floors, repeats, outputs: Vec::new(), quality: None, times: Vec::new() }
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
            if output.len() != case.expected.len() {
                let cause =
                    format!("the output has {} values, and the reference's {}", output.len(), case.expected.len());
                return Err(Halt::on(&case.name, cause));
            }
            self.outputs.push((case, output));
        }
        Ok(Finding::pass(format!("finite for {} inputs of up to {} tokens", self.outputs.len(), self.suite.max_tokens)))
    }

    fn cosine(&mut self) -> Result<Finding, Halt> {
        let cosines = || self.outputs.iter().map(|(case, output)| (cosine(output, &case.expected), &case.name));
        let (min, worst) = cosines().min_by(|a, b| a.0.total_cmp(&b.0)).ok_or_else(no_cases)?;
        let mean = cosines().map(|(cosine, _)| cosine).sum::<f64>() / self.outputs.len() as f64;
        self.quality = Some(Quality::Cosine { mean, min });

        let meets = |value, floor: Option<f64>| floor.is_none_or(|floor| value >= floor);
        let floor = |floor: Option<f64>| floor.map(|floor| format!(" (floor {floor})")).unwrap_or_default();
        let Floors { min_cosine, mean_cosine, .. } = self.floors;
        Ok(Finding::judge(
            meets(min, min_cosine) && meets(mean, mean_cosine),
            format!("mean {mean:.6}{}, minimum {min:.6}{} on {worst}", floor(mean_cosine), floor(min_cosine)),
        ))
    }

    /// Some models put every text in a narrow cone, where even a constant output meets the floors.
    /// What tells texts apart is each output less the mean of them all.
    fn contrast(&mut self) -> Result<Finding, Halt> {
        let found = centred(self.outputs.iter().map(|(_, output)| &output[..]).collect());
        let expected = centred(self.outputs.iter().map(|(case, _)| &case.expected[..]).collect());
        let agreement = cosine(&found, &expected);
        let detail = format!("cosine {agreement:.4} (floor {MIN_CONTRAST}) in what tells the inputs apart");
        Ok(Finding::judge(agreement >= MIN_CONTRAST, detail))
    }

    /// A cosine cannot see a missing normalisation, or a mean over the wrong count.
    fn magnitude(&mut self) -> Result<Finding, Halt> {
        let errors = self.outputs.iter().map(|(case, output)| (length_error(output, &case.expected), &case.name));
        let (error, worst) = errors.max_by(|a, b| a.0.total_cmp(&b.0)).ok_or_else(no_cases)?;
        let limit = self.tolerance();
        let detail = format!("off by at most {:.2}% (limit {:.2}%), on {worst}", error * 100.0, limit * 100.0);
        Ok(Finding::judge(error <= limit, detail))
    }

    /// Pads the shortest cases by a little and to the full length, where a mask that leaks weighs most.
    fn padding(&mut self) -> Result<Finding, Halt> {
        let mut shortest = self.outputs.clone();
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
        let limit = self.tolerance() / 2.0;
        let detail =
            format!("moves the output by at most {:.2}% (limit {:.2}%), on {name}", change * 100.0, limit * 100.0);
        Ok(Finding::judge(change <= limit, detail))
    }

    /// Goes backwards, so that each case follows another length than before and stale memory would show.
    fn repeatable(&mut self) -> Result<Finding, Halt> {
        for (case, first) in self.outputs.clone().iter().rev() {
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
        let passed = format!("the same bits for every input twice, for one {TIMED_RUNS} times");
        steps::repeat(name, self.repeats, &passed, || Ok(self.embed(name, longest, 0)?.values))
    }

    fn embed(&mut self, name: &str, tokens: &[u32], padding: usize) -> Result<Output<Vec<f32>>, Halt> {
        match self.embedder.embed_padded(tokens, self.suite.pad_token, padding) {
            Ok(output) if output.values.iter().all(|value| value.is_finite()) => Ok(output),
            Ok(_) => Err(Halt::on(name, "the output holds a NaN or an infinity")),
            Err(failure) => Err(Halt::on(name, failure)),
        }
    }

    fn longest_input(&self) -> &'a [u32] {
        self.suite.cases.iter().map(|case| &case.tokens[..]).max_by_key(|tokens| tokens.len()).unwrap_or_default()
    }

    fn timed_input(&self) -> &'a [u32] {
        self.longest_input().chunks(TIMED_TOKENS).next().unwrap_or_default()
    }

    /// The relative distance between two equally long vectors whose cosine is at the floor.
    fn tolerance(&self) -> f64 {
        (2.0 * (1.0 - self.floors.min_cosine.unwrap_or(0.0))).sqrt()
    }
}

fn no_cases() -> Halt {
    Halt("the bundle stores no cases".to_owned())
}

/// The vectors end to end, each less their mean.
fn centred(vectors: Vec<&[f32]>) -> Vec<f32> {
    let mut mean = vec![0.0; vectors.first().map_or(0, |vector| vector.len())];
    for vector in &vectors {
        mean.iter_mut().zip(*vector).for_each(|(mean, value)| *mean += value / vectors.len() as f32);
    }
    vectors.iter().flat_map(|vector| vector.iter().zip(&mean).map(|(value, mean)| value - mean)).collect()
}

fn length_error(found: &[f32], expected: &[f32]) -> f64 {
    (length(found) / length(expected) - 1.0).abs()
}

fn distance(found: &[f32], expected: &[f32]) -> f64 {
    length(&found.iter().zip(expected).map(|(a, b)| a - b).collect::<Vec<_>>()) / length(expected)
}
