//! Runs a graph's cases, and holds each output to the reference's.

use modelcut_manifests::export::TensorSpec;

use super::cases::{Case, Suite};
use super::signature::Tensors;
use super::sketch::{Distance, Sketch};
use crate::prelude::*;

/// The distance of each output in some cases, with what messages call it.
#[derive(Default)]
pub struct Parity(Vec<(String, Distance)>);

impl Parity {
    pub fn add(&mut self, signature: &Tensors, case: &Case, found: &[Array]) -> Result<(), Halt> {
        if case.outputs.len() != found.len() {
            return Err(Halt::no_cases());
        }
        for ((expected, found), TensorSpec { name, dtype, .. }) in
            case.outputs.iter().zip(found).zip(&signature.outputs)
        {
            let name = format!("{name:?} on {}", case.name);
            let distance =
                Sketch::distance(expected, found, *dtype).map_err(|Halt(cause)| Halt(format!("{name} {cause}")))?;
            self.0.push((name, distance));
        }
        Ok(())
    }

    pub fn error(&self, floors: Floors) -> Verdict {
        let (name, worst) = self.0.iter().max_by(|a, b| a.1.error.total_cmp(&b.1.error)).ok_or(Halt::no_cases().0)?;
        let limit = floors.max_error.unwrap_or(0.0);
        let detail = format!("off by at most {:.1e} (limit {limit:e}), in {name}", worst.error);
        if worst.error <= limit { Ok(detail) } else { Err(detail) }
    }

    fn cosines(&self) -> Vec<(f64, &str)> {
        self.0.iter().filter_map(|(name, distance)| Some((distance.cosine?, name.as_str()))).collect()
    }

    fn quality(&self) -> Option<Quality> {
        let error = self.0.iter().map(|(_, distance)| distance.error).max_by(f64::total_cmp)?;
        // Where no output has a direction, that of two unit vectors which are so far apart.
        let cosine = self.cosines().iter().map(|it| it.0).min_by(f64::total_cmp).unwrap_or(1.0 - error * error / 2.0);
        Some(Quality::Parity { error, cosine })
    }

    /// An output with a large offset stays within its limit whatever the input.
    fn contrast(&self, signature: &Tensors) -> Finding {
        let joined = |outputs: &[(String, Distance)]| {
            [0, 1].map(|side| Vec::from_iter(outputs.iter().flat_map(|it| it.1.pair[side].clone())))
        };
        let pairs = Vec::from_iter(self.0.chunks(signature.outputs.len().max(1)).map(joined));
        let alike =
            || pairs.iter().enumerate().flat_map(|(index, [_, a])| pairs[..index].iter().map(move |[_, b]| (a, b)));
        let mut alike = alike().filter(|(a, b)| a.len() == b.len()).peekable();
        if signature.inputs.is_empty() || alike.peek().is_none() {
            Finding::not_run("no two inputs give outputs of one size")
        } else if alike.all(|(a, b)| a == b) {
            Finding::fail(
                "the graph itself gives one answer to every input; check its weights, or give it two `samples`",
            )
        } else if tells_apart(&pairs) {
            Finding::pass(format!("the outputs of {} inputs differ as the reference's do", pairs.len()))
        } else {
            Finding::fail("the outputs do not follow the inputs: one constant for all would do nearly as well")
        }
    }
}

pub fn run(signature: &Tensors, suite: &Suite, test: &mut SmokeTest, session: &mut Session) {
    let (mut cases, floors, repeats) =
        (Vec::from_iter(suite.cases.iter().chain(&suite.own)), test.result.floors, test.repeats);
    // A runtime plans at the first call, and may then take a size of 1 that varies for one that does not.
    let (usual, least) = (cases.first().map(|case| case.size()), cases.iter().map(|case| case.size()).min());
    cases.sort_by_key(|case| Some(case.size()) != least);
    let largest = cases.iter().rev().max_by_key(|case| case.size());
    let (mut parity, mut of_largest, mut times) = (Parity::default(), Vec::new(), Vec::new());
    let bits = |outputs: &[Array]| Vec::from_iter(outputs.iter().flat_map(Array::floats));
    test.check(check::OUTPUTS, || {
        for (index, case) in cases.iter().enumerate() {
            let output = signature.call(session, &case.arguments(signature)?).on(&case.name)?;
            parity.add(signature, case, &output.values)?;
            if largest.is_some_and(|largest| largest.name == case.name) {
                of_largest = bits(&output.values);
            }
            // The first call also prepares the weights.
            times.extend((Some(case.size()) == usual && (index > 0 || cases.len() == 1)).then_some(output.elapsed));
        }
        let names = Vec::from_iter(cases.iter().map(|case| case.name.as_str())).join(", ");
        Ok(Finding::pass(format!("the reference's shapes on {names}")))
    });
    if !suite.unanswered.is_empty() {
        let reason = format!("the reference has no answer to our inputs on {}", suite.unanswered.join(", "));
        test.check(CheckName::new("shapes"), || Ok(Finding::not_run(reason)));
    }
    let quality = parity.quality().filter(|_| test.halted_at.is_none());
    test.check(check::PARITY, || Ok(parity.error(floors).into()));
    if !parity.cosines().is_empty() {
        test.check(check::COSINE, || Ok(judge_cosines(&parity.cosines(), floors)?.0));
    }
    test.check(check::CONTRAST, || Ok(parity.contrast(signature)));
    test.check(check::REPEATABLE, || {
        let largest = largest.ok_or_else(Halt::no_cases)?;
        let arguments = largest.arguments(signature)?;
        repeat(&largest.name, &of_largest, repeats, &[], || Ok(bits(&signature.call(session, &arguments)?.values)))
    });
    test.measure(quality, session, 0, &times);
}
