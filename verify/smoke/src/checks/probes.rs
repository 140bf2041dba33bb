//! The KL divergence of a model that gives no logits, estimated from its scores of a few tokens at each position.
//!
//! With d = ln q - ln p, KL(p || q) is the sum over all tokens of p (e^d - 1 - d). No term of that is negative, so a
//! sample of the terms, drawn by p, estimates it without bias and with little noise. It is the figure that other
//! decoders are judged by, and so has their floors.

use super::predictions::Prediction;

/// The tokens that are scored at one position. Each costs a step of decoding.
const PROBES: usize = 4;
/// Its multiples spread most evenly between whole numbers.
const GOLDEN_RATIO: f64 = 1.618_033_988_749_895;

#[derive(Clone, Copy)]
pub struct Probe {
    pub token: u32,
    /// Its log-probability.
    pub expected: f32,
    /// The probability that it stands for.
    pub weight: f64,
}

/// The likeliest tokens that `can_ask` allows, and a sample of the rest. The same `seed` gives the same ones.
pub fn choose(expected: &Prediction, seed: usize, mut can_ask: impl FnMut(u32) -> bool) -> Vec<Probe> {
    let probe = |&(token, expected): &(u32, f32)| Probe { token, expected, weight: f64::from(expected).exp() };
    let mut probes = Vec::from_iter(expected.top.iter().filter(|it| can_ask(it.0)).map(probe));
    let share = |from: usize| probes[from..].iter().map(|it| it.weight).sum::<f64>() / (PROBES - from) as f64;
    // One that outweighs a share of the rest stands for itself alone.
    let Some(certain) = (0..probes.len().min(PROBES)).find(|&at| probes[at].weight < share(at)) else {
        probes.truncate(PROBES);
        return probes;
    };
    let (weight, mut passed) = (share(certain), (seed as f64 * GOLDEN_RATIO).fract());
    let sampled = probes.split_off(certain).into_iter().filter(|probe| {
        let before = passed;
        passed += probe.weight / weight;
        passed.floor() > before.floor()
    });
    probes.extend(sampled.map(|probe| Probe { weight, ..probe }));
    probes
}

/// The mean over some positions.
#[derive(Clone, Copy, Default)]
pub struct Estimate {
    sum: f64,
    /// The probability that the probes stand for, and that of all tokens that the predictions list.
    asked: f64,
    listed: f64,
    pub positions: usize,
}

impl Estimate {
    pub fn add(&mut self, expected: &Prediction, probes: &[Probe], scores: &[f32]) {
        for (probe, &score) in probes.iter().zip(scores) {
            let gap = f64::from(score - probe.expected);
            self.sum += probe.weight * (gap.exp_m1() - gap);
            self.asked += probe.weight;
        }
        self.listed += expected.top.iter().map(|&(_, log)| f64::from(log).exp()).sum::<f64>();
        self.positions += 1;
    }

    /// Tokens that could not be asked about are taken to stray as the others do. NaN if none could.
    pub fn kl(&self) -> f64 {
        self.sum / self.asked * self.listed / self.positions as f64
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::predictions::{divergence, likelihood, mean, summarize};

    #[test]
    fn the_estimate_follows_the_divergence_of_the_logits() {
        let noise =
            |seed: usize| (1..=500).map(move |at| (((at * at + seed * at * 31) as f64).sin() * 1e4).fract() as f32);
        for (spread, error) in [(8.0, 0.02), (8.0, 0.5), (40.0, 0.5), (200.0, 0.3), (8.0, 1.5)] {
            let (mut estimate, mut divergences) = (Estimate::default(), Vec::new());
            for position in 0..256 {
                let logits = Vec::from_iter(noise(position).map(|it| spread * it.powi(9)));
                let strayed = Vec::from_iter(logits.iter().zip(noise(position + 999)).map(|(it, by)| it + error * by));
                let expected = summarize(&logits);
                let probes = choose(&expected, position, |_| true);
                assert!(probes.len() <= PROBES);
                let scores = Vec::from_iter(probes.iter().map(|it| likelihood(&strayed, it.token).unwrap() as f32));
                estimate.add(&expected, &probes, &scores);
                divergences.push(divergence(&expected, &strayed));
            }
            let ratio = estimate.kl() / mean(&divergences);
            assert!((0.9..1.1).contains(&ratio), "{spread} {error}: {ratio}");
        }
    }
}
