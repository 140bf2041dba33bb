//! What `bench` times at one length, and the stored case that shows the output to be right there.

use std::collections::BTreeSet;
use std::time::Duration;

use modelcut_manifests::smoke::Floors;
use modelcut_runtime::{Failure, Output, Session};

use crate::checks::finding::{Halt, Verdict};
use crate::checks::predictions::{divergence, mean, nats};
use crate::checks::teacher_forcing::{ForcedTokens, SHORT_ALLOWANCE};
use crate::checks::vectors::cosine;

/// A phrase, a paragraph and a page.
const LENGTHS: [usize; 3] = [16, 64, 256];

/// Gives its outputs, and the time that its calls took.
pub type Job = Box<dyn Fn(&mut Session) -> Result<Output<Vec<Vec<f32>>>, Halt>>;

/// What it found, as an error if that is beyond the floors.
pub type Proof = Box<dyn Fn(&mut Session, Floors) -> Result<Verdict, Halt>>;

pub struct Workload {
    pub length: Option<usize>,
    pub work: String,
    pub timed: Job,
    pub proof: Proof,
    /// Whether a call changes what the next one gives.
    pub is_stateful: bool,
    /// Which outputs are tokens that the file chose by itself. How many there are is then a part of the work.
    pub replies: Vec<usize>,
}

impl Workload {
    pub fn new(length: Option<usize>, work: String, timed: Job, proof: Proof) -> Self {
        Self { length, work, timed, proof, is_stateful: false, replies: Vec::new() }
    }
}

/// Those that are `asked` for, or else the usual ones, each cut to the `longest`.
pub fn lengths_within(asked: &[usize], longest: usize) -> impl Iterator<Item = usize> {
    let wanted = if asked.is_empty() { &LENGTHS } else { asked };
    BTreeSet::from_iter(wanted.iter().map(|&length| length.min(longest).max(1))).into_iter()
}

/// How far apart two lengths are, by ratio.
pub fn length_ratio(a: usize, b: usize) -> usize {
    1000 * a.max(b) / a.min(b).max(1)
}

/// One call, which gives one vector.
pub fn vector_job(call: impl Fn(&mut Session) -> Result<Output<Vec<f32>>, Failure> + 'static) -> Job {
    Box::new(move |session| {
        Ok(call(session).map(|Output { values, elapsed }| Output { values: vec![values], elapsed })?)
    })
}

/// Reads `tokens` in pieces that end at `stops`, and keeps the logits after each. The tokens are given, never chosen, so
/// that every variant does the same work.
pub fn read_in_pieces(
    (tokens, stops): (&[u32], &[usize]),
    so_far: Duration,
    mut feed: impl FnMut(&[u32], usize) -> Result<Output<Vec<f32>>, Failure>,
) -> Result<Output<Vec<Vec<f32>>>, Halt> {
    let mut total = Output { values: Vec::new(), elapsed: so_far };
    for (&start, &end) in [0].iter().chain(stops).zip(stops) {
        let output = feed(tokens.get(start..end).unwrap_or_default(), start)?;
        total.values.push(output.values);
        total.elapsed += output.elapsed;
    }
    Ok(total)
}

pub fn vector_proof(input: String, job: Job, expected: Vec<f32>) -> Proof {
    Box::new(move |session, floors| {
        let output = job(session)?.values.pop().filter(|output| output.len() == expected.len());
        let (found, floor) =
            (output.map_or(0.0, |output| cosine(&output, &expected)), floors.min_cosine.unwrap_or(1.0));
        Ok(verdict(found >= floor, format!("cosine {found:.6} (floor {floor})"), &input))
    })
}

/// `job` makes one of tokens and stops. The smoke test allows as much on one input.
pub fn prediction_proof(input: String, forced: &ForcedTokens, job: impl FnOnce(Vec<u32>, Vec<usize>) -> Job) -> Proof {
    let (stops, expected): (_, Vec<_>) = forced.predictions.clone().into_iter().unzip();
    let job = job(forced.tokens.clone(), stops);
    Box::new(move |session, floors| {
        let divergences = expected.iter().zip(job(session)?.values).map(|(it, logits)| divergence(it, &logits));
        Ok(short_verdict(mean(&Vec::from_iter(divergences)), floors, &input))
    })
}

/// On the mean divergence of a few predictions.
pub fn short_verdict(kl: f64, floors: Floors, input: &str) -> Verdict {
    let ceiling = floors.max_kl.unwrap_or(0.0) * SHORT_ALLOWANCE;
    verdict(kl <= ceiling, format!("KL {} (ceiling {})", nats(kl), nats(ceiling)), input)
}

fn verdict(is_right: bool, figure: String, input: &str) -> Verdict {
    let found = format!("{figure} against the reference, on {input}");
    if is_right { Ok(found) } else { Err(found) }
}
