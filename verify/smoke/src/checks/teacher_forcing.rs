//! Makes a decoder read the reference's own words after an image or a recording, and compares each prediction.

use std::collections::BTreeMap;

use modelcut_io::Error;
use modelcut_manifests::smoke::Quality;
use modelcut_reference as reference;
use modelcut_runtime::{Failure, Output};
use serde::{Deserialize, Serialize};

use super::finding::{Finding, Halt, On};
use super::predictions::{Prediction, agreement, divergence, mean, nats, require_finite, summarize};

/// A share of fewer positions than this says too little to gate on.
const FEWEST_FAVOURITES: usize = 32;
/// The predictions that are compared after a prompt. One alone is too noisy to judge a quantized model by.
pub const WINDOW: usize = 12;
/// The mean over so few predictions strays further than the mean over many, on which the ceiling is set.
pub const SHORT_ALLOWANCE: f64 = 3.0;

/// Tokens that a decoder is made to read, and what the reference expects after so many of them.
#[derive(Serialize, Deserialize)]
pub struct ForcedTokens {
    pub tokens: Vec<u32>,
    pub predictions: BTreeMap<usize, Prediction>,
}

impl ForcedTokens {
    /// Has the reference read `tokens`, and keeps its predictions from the end of the `prompt` on.
    pub fn record(model: &mut reference::Decoder, tokens: Vec<u32>, prompt: usize, name: &str) -> Result<Self, Error> {
        let logits = model.read(&tokens, 0, |length| length >= prompt)?;
        logits.values().try_for_each(|logits| require_finite(logits, &model.folder, name))?;
        Ok(Self { tokens, predictions: logits.iter().map(|(&length, logits)| (length, summarize(logits))).collect() })
    }

    /// What comes before the first prediction.
    pub fn prompt(&self) -> Result<&[u32], Halt> {
        self.predictions.keys().next().and_then(|&length| self.tokens.get(..length)).ok_or_else(Halt::no_cases)
    }
}

/// Whether an artifact picked each of the reference's clear favourites.
#[derive(Default)]
pub struct Picks(pub Vec<bool>);

impl Picks {
    pub fn share(&self) -> Option<f64> {
        let agreed = self.0.iter().filter(|&&agrees| agrees).count();
        (self.0.len() >= FEWEST_FAVOURITES).then(|| agreed as f64 / self.0.len() as f64)
    }

    pub fn judge(&self, floor: Option<f64>) -> Finding {
        let (positions, floor) = (self.0.len(), floor.unwrap_or(1.0));
        let Some(share) = self.share() else {
            return Finding::not_run(format!("the reference has a clear favourite at only {positions} positions"));
        };
        let (percent, floor_percent) = (share * 100.0, floor * 100.0);
        let detail =
            format!("picks {percent:.1}% of the reference's {positions} clear favourites (floor {floor_percent:.1}%)");
        Finding::judge(share >= floor, detail)
    }
}

/// What the forced tokens of several inputs came to.
#[derive(Default)]
pub struct Scores {
    /// Each input's name, and the divergence of each of its predictions.
    inputs: Vec<(String, Vec<f64>)>,
    pub picks: Picks,
    /// The first prediction of the first input.
    pub first_logits: Vec<f32>,
}

impl Scores {
    /// `feed` reads tokens from a position on.
    pub fn read(
        &mut self,
        name: &str,
        forced: &ForcedTokens,
        vocabulary: usize,
        mut feed: impl FnMut(&[u32], usize) -> Result<Output<Vec<f32>>, Failure>,
    ) -> Result<(), Halt> {
        let (mut position, mut divergences) = (0, Vec::new());
        for (&length, expected) in &forced.predictions {
            let tokens = forced.tokens.get(position..length).ok_or_else(Halt::no_cases)?;
            let logits = feed(tokens, position).on(name)?.values;
            require_vocabulary(&logits, vocabulary).on(name)?;
            divergences.push(divergence(expected, &logits));
            self.picks.0.extend(agreement(expected, &logits));
            if self.first_logits.is_empty() {
                self.first_logits = logits;
            }
            position = length;
        }
        self.inputs.push((name.to_owned(), divergences));
        Ok(())
    }

    /// Holds the mean of all predictions to one ceiling, if there is one, and that of each input to another.
    pub fn judge(&self, of_all: Option<f64>, of_each: f64) -> Result<Finding, Halt> {
        let means = self.inputs.iter().map(|(name, divergences)| (mean(divergences), name));
        let (worst, name) = means.max_by(|a, b| a.0.total_cmp(&b.0)).ok_or_else(Halt::no_cases)?;
        let all = self.all();
        let ceiling = of_all.map(|ceiling| format!(" (ceiling {})", nats(ceiling))).unwrap_or_default();
        let overall = format!("mean KL {}{ceiling} over {} positions", nats(mean(&all)), all.len());
        Ok(Finding::judge(
            worst <= of_each && of_all.is_none_or(|ceiling| mean(&all) <= ceiling),
            format!("{overall}; at most {} (ceiling {}), on {name}", nats(worst), nats(of_each)),
        ))
    }

    pub fn quality(&self) -> Option<Quality> {
        let kl = self.mean();
        kl.is_finite().then(|| Quality::Divergence { kl, top1: self.picks.share() })
    }

    pub fn mean(&self) -> f64 {
        mean(&self.all())
    }

    fn all(&self) -> Vec<f64> {
        self.inputs.iter().flat_map(|(_, divergences)| divergences).copied().collect()
    }
}

pub fn require_vocabulary(logits: &[f32], vocabulary: usize) -> Result<(), Halt> {
    let count = logits.len();
    if count == vocabulary { Ok(()) } else { Err(Halt(format!("there are {count} logits, not {vocabulary}"))) }
}
