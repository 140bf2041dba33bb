//! Runs a prebuilt file's cases, and compares what it gives with what its maker expects.

use std::cmp::Reverse;

use modelcut_manifests::smoke::{Array, Exchange, PrebuiltCases};

use super::artifact::{Artifact, Response};
use crate::harness::arrays::{Found, narrow};
use crate::prelude::*;

pub struct Test {
    artifact: Artifact,
    pub cases: PrebuiltCases,
}

/// What the cases have shown.
#[derive(Default)]
pub struct Tally {
    /// Of each floating-point output to its expected values.
    cosines: Vec<f64>,
    /// What is wrong, for each case that has a fault.
    faults: Vec<String>,
    times: Vec<Duration>,
}

impl Test {
    pub fn new(subject: &Subject) -> Result<Self, Abort> {
        Ok(Self { artifact: Artifact::new(subject).map_err(Abort::at_tokenizer)?, cases: subject.suite()? })
    }

    pub fn run(&self, test: &mut SmokeTest, session: &mut Session) {
        let (floors, repeats, asked, mut tally) =
            (test.result.floors, test.repeats, self.cases.cases.len(), Tally::default());
        test.check(check::OUTPUTS, || Ok(self.outputs(session, floors, &mut tally)?.into()));
        let (Tally { cosines, faults, times }, mut repeat_times) = (tally, Vec::new());
        let quality = test.halted_at.is_none().then(|| match cosines.is_empty() {
            true => Quality::Answers { right: asked - faults.len(), asked },
            false => Quality::Cosine { mean: mean(&cosines), min: cosines.iter().copied().fold(1.0, f64::min) },
        });
        test.check(CheckName::new("repeat"), || {
            if self.cases.stateful {
                return Ok(Finding::not_run("the cases say that a call changes what the next one gives"));
            }
            let largest = self
                .cases
                .cases
                .iter()
                .min_by_key(|case| Reverse(self.artifact.size(case)))
                .ok_or_else(Halt::no_cases)?;
            let first = self.artifact.answer(session, largest)?.values.numbers();
            repeat(&largest.name, &first, repeats, &[], || {
                let Output { values: answer, elapsed } = self.artifact.answer(session, largest)?;
                repeat_times.push(elapsed);
                Ok(answer.numbers())
            })
        });
        test.measure(quality, session, 0, if repeat_times.is_empty() { &times } else { &repeat_times });
    }

    /// What each case gives, unjudged.
    pub fn replay(&self, session: &mut Session) -> Result<Output<Vec<Vec<f32>>>, Halt> {
        let answer = |case| self.artifact.answer(session, case).map(|it| (it.values.numbers(), it.elapsed));
        let (values, times): (_, Vec<_>) = self.cases.cases.iter().map(answer).collect::<Result<_, _>>()?;
        Ok(Output { values, elapsed: times.into_iter().sum() })
    }

    pub fn outputs(&self, session: &mut Session, floors: Floors, tally: &mut Tally) -> Result<Verdict, Halt> {
        // llama.cpp leaves it to the app whether to scale an embedding.
        let (has_scale, mut pairs) = (matches!(self.artifact.contents, Contents::Program(_)), Vec::new());
        let as_judged = |values: Vec<f32>| {
            let scale = if has_scale { 1.0 } else { length(&values) };
            values.into_iter().map(|value| f64::from(value) / scale).collect()
        };
        for case in &self.cases.cases {
            let Output { values: answer, elapsed } = self.artifact.answer(session, case)?;
            let expected = self.artifact.expected(case)?;
            let compare = |found: &_, expected: &_| compare(found, expected, floors, has_scale, &mut tally.cosines);
            let verdict = judge(&case.exchange, &answer, &expected, compare);
            tally.faults.extend(verdict.err().map(|fault| format!("on {}: {fault}", case.name)));
            tally.times.push(elapsed);
            if !expected.is_empty() {
                pairs.push(
                    [answer.numbers(), expected.iter().flat_map(|array| narrow(&array.values)).collect()]
                        .map(as_judged),
                );
            }
        }
        let (count, mean) = (self.cases.cases.len(), mean(&tally.cosines));
        Ok(match (tally.faults.first(), floors.mean_cosine) {
            (Some(first), _) => Err(format!("{} of {count} cases fail, the first {first}", tally.faults.len())),
            _ if !tells_apart(&pairs) => {
                Err("the outputs do not follow the inputs: one constant for all would do nearly as well".to_owned())
            }
            // Without any cosine the mean is NaN, which is below no floor.
            (_, Some(floor)) if mean < floor => Err(format!("the mean cosine is {mean:.6}, and the floor is {floor}")),
            _ => Ok(format!("{count} of {count} cases give what was expected")),
        })
    }
}

fn judge(
    case: &Exchange,
    answer: &Response,
    expected: &[Array],
    mut compare: impl FnMut(&Found, &Array) -> Result<(), String>,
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
                compare(found, expected).map_err(|fault| format!("output {number} {fault}"))
            })
        }
        _ => Err(format!("the file does not give {} outputs", expected.len())),
    }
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
