//! Runs a prebuilt file's cases, and compares what it gives with what its maker expects.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use modelcut_manifests::check::{self, CheckName};
use modelcut_manifests::smoke::{Array, Exchange, Floors, PrebuiltCase, PrebuiltCases, Quality};
use modelcut_reference::Ending;
use modelcut_runtime::Session;

use super::artifact::{Artifact, Response};
use super::tensors::{Found, narrow};
use crate::checks::finding::{Finding, Halt, Verdict, repeat};
use crate::checks::phrases::{SHOWN_CHARACTERS, excerpt, lacking};
use crate::checks::predictions::mean;
use crate::checks::vectors::{cosine, length, tolerance};
use crate::file::Contents;
use crate::harness::smoke_test::{SmokeTest, Step};

pub struct Test<'a> {
    artifact: &'a Artifact,
    session: &'a mut Session,
    cases: &'a PrebuiltCases,
    floors: Floors,
    repeats: usize,
    tally: Option<Tally>,
    /// Of each case, and of each repeat of the largest.
    times: Vec<Duration>,
    repeat_times: Vec<Duration>,
}

/// What the cases have shown.
#[derive(Default)]
struct Tally {
    /// Of each floating-point output to its expected values.
    cosines: Vec<f64>,
    /// What is wrong, for each case that has a fault.
    faults: Vec<String>,
}

impl<'a> Test<'a> {
    pub fn new(artifact: &'a Artifact, session: &'a mut Session, cases: &'a PrebuiltCases, floors: Floors) -> Self {
        Self { artifact, session, cases, floors, repeats: 0, tally: None, times: Vec::new(), repeat_times: Vec::new() }
    }

    pub fn run(mut self, test: &mut SmokeTest) {
        self.repeats = test.repeats;
        let steps: [Step<Self>; _] =
            [(check::OUTPUTS, |it| Ok(it.outputs()?.into())), (CheckName::new("repeat"), Self::repeat)];
        test.steps(&mut self, &steps);
        let asked = self.cases.cases.len();
        let quality = self.tally.map(|Tally { cosines, faults }| match cosines.is_empty() {
            true => Quality::Answers { right: asked - faults.len(), asked },
            false => Quality::Cosine { mean: mean(&cosines), min: cosines.iter().copied().fold(1.0, f64::min) },
        });
        test.measure(
            quality,
            self.session,
            0,
            if self.repeat_times.is_empty() { &self.times } else { &self.repeat_times },
        );
    }

    pub fn outputs(&mut self) -> Result<Verdict, Halt> {
        let (mut tally, mut pairs) = (Tally::default(), Vec::new());
        for case in &self.cases.cases {
            let (answer, elapsed) = self.artifact.answer(self.session, case)?;
            let expected = self.artifact.expected(case)?;
            let verdict = self.judge(&case.exchange, &answer, &expected, &mut tally.cosines);
            tally.faults.extend(verdict.err().map(|fault| format!("on {}: {fault}", case.name)));
            self.times.push(elapsed);
            if !expected.is_empty() {
                let wanted = expected.iter().flat_map(|array| narrow(&array.values)).collect();
                pairs.push([answer.values(), wanted].map(|values| self.as_judged(values)));
            }
        }
        let (count, mean) = (self.cases.cases.len(), mean(&tally.cosines));
        let verdict = match (tally.faults.first(), self.floors.mean_cosine) {
            (Some(first), _) => Err(format!("{} of {count} cases fail, the first {first}", tally.faults.len())),
            _ if !tells_apart(&pairs) => {
                Err("the outputs do not follow the inputs: one constant for all would do nearly as well".to_owned())
            }
            // Without any cosine the mean is NaN, which is below no floor.
            (_, Some(floor)) if mean < floor => Err(format!("the mean cosine is {mean:.6}, and the floor is {floor}")),
            _ => Ok(format!("{count} of {count} cases give what was expected")),
        };
        self.tally = Some(tally);
        Ok(verdict)
    }

    fn judge(
        &self,
        case: &Exchange,
        answer: &Response,
        expected: &[Array],
        cosines: &mut Vec<f64>,
    ) -> Result<(), String> {
        match (case, answer) {
            (Exchange::Reply { expect, stops, max_tokens, .. }, Response::Reply { text, ending, .. }) => {
                let reply = excerpt(text, SHOWN_CHARACTERS);
                match lacking(text, expect) {
                    Some(words) => Err(format!("the reply is {reply}, without {words}")),
                    None if *stops && !matches!(ending, Ending::Stop(_)) => {
                        Err(format!("the reply {reply} does not end within {max_tokens} tokens"))
                    }
                    None => Ok(()),
                }
            }
            (_, Response::Outputs(outputs)) if outputs.len() == expected.len() => {
                outputs.iter().zip(expected).zip(1..).try_for_each(|((found, expected), number)| {
                    compare(found, expected, self.floors, self.has_scale(), cosines)
                        .map_err(|fault| format!("output {number} {fault}"))
                })
            }
            _ => Err(format!("the file does not give {} outputs", expected.len())),
        }
    }

    /// llama.cpp leaves it to the app whether to scale an embedding.
    fn has_scale(&self) -> bool {
        matches!(self.artifact.contents, Contents::Program(_))
    }

    fn as_judged(&self, values: Vec<f32>) -> Vec<f64> {
        let scale = if self.has_scale() { 1.0 } else { length(&values) };
        values.into_iter().map(|value| f64::from(value) / scale).collect()
    }

    fn repeat(&mut self) -> Result<Finding, Halt> {
        if self.cases.stateful {
            return Ok(Finding::not_run("the cases say that a call changes what the next one gives"));
        }
        let size = |case: &&PrebuiltCase| Reverse(self.artifact.size(case));
        let largest = self.cases.cases.iter().min_by_key(size).ok_or_else(Halt::no_cases)?;
        let first = self.artifact.answer(self.session, largest)?.0.values();
        repeat(&largest.name, &first, self.repeats, &[], || {
            let (answer, elapsed) = self.artifact.answer(self.session, largest)?;
            self.repeat_times.push(elapsed);
            Ok(answer.values())
        })
    }
}

/// Whether what was given is twice as close to what was wanted as the best constant is, among cases of each size.
///
/// Outputs with a large offset in common, as images and logits have, meet a cosine floor whatever the input.
fn tells_apart(pairs: &[[Vec<f64>; 2]]) -> bool {
    let gap = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| (a - b).powi(2)).sum::<f64>();
    let mut groups = BTreeMap::<usize, Vec<_>>::new();
    pairs.iter().for_each(|pair| groups.entry(pair[1].len()).or_default().push(pair));
    groups.into_iter().all(|(size, group)| {
        let centre = |at| group.iter().filter_map(|[_, wanted]| wanted.get(at)).sum::<f64>() / group.len() as f64;
        let centre: Vec<f64> = (0..size).map(centre).collect();
        let error: f64 = group.iter().map(|[given, wanted]| gap(given, wanted)).sum();
        let spread: f64 = group.iter().map(|[_, wanted]| gap(wanted, &centre)).sum();
        group.windows(2).all(|it| it[0][1] == it[1][1]) || 4.0 * error <= spread
    })
}

fn compare(
    found: &Found,
    expected: &Array,
    floors: Floors,
    has_scale: bool,
    cosines: &mut Vec<f64>,
) -> Result<(), String> {
    let Array { shape, values } = &found.array;
    if *shape != expected.shape {
        return Err(format!("has the shape {shape:?}, and {:?} was expected", expected.shape));
    }
    let [ours, theirs] = [values, &expected.values].map(|values| narrow(values));
    if !ours.iter().chain(&theirs).all(|value| value.is_finite()) {
        return Err("holds a NaN or an infinity, or is expected to".to_owned());
    }
    // Zeros have no direction.
    if !found.is_float || theirs.iter().all(|&value| value == 0.0) {
        let wrong = values.iter().zip(&expected.values).enumerate().find(|(_, (ours, theirs))| ours != theirs);
        return wrong
            .map_or(Ok(()), |(at, (ours, theirs))| Err(format!("has {ours} at {at}, and {theirs} was expected")));
    }
    let (closeness, scale) = (cosine(&ours, &theirs), length(&ours) / length(&theirs));
    let floor = floors.min_cosine.unwrap_or(1.0);
    cosines.push(closeness);
    if closeness < floor {
        return Err(format!("has a cosine of {closeness:.6}, and the floor is {floor}"));
    }
    // A cosine is blind to scale. The length may be off by as much as the floor lets the direction be.
    if has_scale && (scale - 1.0).abs() > tolerance(floors) {
        return Err(format!("is {scale:.4} times as long as was expected"));
    }
    Ok(())
}
