//! Next-token distributions, cut down to what a bundle can store, and the distance to them.

use std::path::Path;

use modelcut_io::Error;
use modelcut_manifests::smoke::TOKEN_LEAD;
use modelcut_reference::best_token;
use serde::{Deserialize, Serialize};

/// The tokens that keep a probability of their own.
const KEPT: usize = 64;

/// The head of a distribution over the next token.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Prediction {
    /// The likeliest tokens with their log-probabilities, best first.
    pub(super) top: Vec<(u32, f32)>,
    /// The log-probability of all other tokens together.
    rest: f32,
}

pub fn summarize(logits: &[f32]) -> Prediction {
    let total = log_sum(logits.iter().copied());
    // Four decimals keep the file small. Since `divergence` renormalizes, they move its result by about 1e-9.
    let stored = |log_mass: f64| (((log_mass - total) * 1e4).round() / 1e4) as f32;
    let mut ranked: Vec<(u32, f32)> = (0..).zip(logits.iter().copied()).collect();
    let order = |a: &(u32, f32), b: &(u32, f32)| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0));
    let kept = KEPT.min(ranked.len().saturating_sub(1));
    if kept > 0 {
        ranked.select_nth_unstable_by(kept, order).0.sort_by(order);
    }
    let (top, rest) = ranked.split_at(kept);
    Prediction {
        top: top.iter().map(|&(token, logit)| (token, stored(logit.into()))).collect(),
        rest: stored(log_sum(rest.iter().map(|&(_, logit)| logit))),
    }
}

/// KL(expected || logits) in nats, with the tokens that `expected` does not list as one outcome.
/// That is a lower bound of the divergence over the whole vocabulary.
pub fn divergence(expected: &Prediction, logits: &[f32]) -> f64 {
    let mut others = logits.to_vec();
    let mut take =
        |token: u32| others.get_mut(token as usize).map_or(f32::MIN, |logit| std::mem::replace(logit, f32::MIN));
    let mut pairs: Vec<(f32, f64)> = expected.top.iter().map(|&(token, log_p)| (log_p, take(token).into())).collect();
    pairs.push((expected.rest, log_sum(others.iter().copied())));

    let (p_total, q_total) = (log_sum(pairs.iter().map(|pair| pair.0)), log_sum(logits.iter().copied()));
    let terms = pairs.iter().map(|&(p, q)| (f64::from(p) - p_total, q - q_total)).map(|(p, q)| p.exp() * (p - q));
    terms.sum::<f64>().abs()
}

/// Whether the reference expects the same of several inputs. An export can be true to a checkpoint that is itself broken.
pub fn are_alike<'a>(mut expected: impl Iterator<Item = &'a Prediction>) -> bool {
    let (first, second) = (expected.next(), expected.next());
    second.is_some() && first == second && expected.all(|other| Some(other) == first)
}

/// The mean divergence of a model to which all tokens are alike.
pub fn kl_of_guessing<'a>(expected: impl Iterator<Item = &'a Prediction>, vocabulary: usize) -> f64 {
    let blind = vec![0.0; vocabulary];
    mean(&Vec::from_iter(expected.map(|expected| divergence(expected, &blind))))
}

/// Whether `logits` pick the reference's favourite, if it has a clear one.
pub fn agreement(expected: &Prediction, logits: &[f32]) -> Option<bool> {
    clear_favourite(expected).map(|favourite| best_token(logits) == favourite)
}

pub fn clear_favourite(expected: &Prediction) -> Option<u32> {
    let [(favourite, first), (_, second), ..] = expected.top[..] else { return None };
    (first - second >= TOKEN_LEAD).then_some(favourite)
}

/// The log-probability that `logits` give to `token`.
pub fn likelihood(logits: &[f32], token: u32) -> Option<f64> {
    Some(f64::from(*logits.get(token as usize)?) - log_sum(logits.iter().copied()))
}

pub fn softmax(logits: &[f32]) -> Vec<f32> {
    let total = log_sum(logits.iter().copied());
    logits.iter().map(|&logit| (f64::from(logit) - total).exp() as f32).collect()
}

/// NaN for no values, which meets no floor.
pub fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

pub fn nats(kl: f64) -> String {
    if kl < 1e-3 { format!("{kl:.1e}") } else { format!("{kl:.3}") }
}

/// Refuses what the reference made of `input` if nothing could be compared with it.
pub fn require_finite(values: &[f32], checkpoint: &Path, input: &str) -> Result<(), Error> {
    if values.iter().all(|value| value.is_finite()) {
        return Ok(());
    }
    let cause = format!("the model itself gives a NaN or an infinity for {input}");
    Err(Error::new(checkpoint.display(), cause, "check the checkpoint's weights"))
}

fn log_sum(logs: impl Iterator<Item = f32> + Clone) -> f64 {
    let peak = f64::from(logs.clone().fold(f32::MIN, f32::max));
    peak + logs.map(|log| (f64::from(log) - peak).exp()).sum::<f64>().ln()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wave(length: usize, frequency: f32) -> Vec<f32> {
        (0..length).map(|index| 4.0 * (index as f32 * frequency).sin()).collect()
    }

    fn whole_divergence(p: &[f32], q: &[f32]) -> f64 {
        let term = |token| {
            let (p, q) = (likelihood(p, token).unwrap(), likelihood(q, token).unwrap());
            p.exp() * (p - q)
        };
        (0..p.len() as u32).map(term).sum()
    }

    #[test]
    fn shifted_logits_do_not_diverge() {
        let logits = wave(500, 1.0);
        let shifted: Vec<f32> = logits.iter().map(|logit| logit + 3.0).collect();
        assert!(divergence(&summarize(&logits), &shifted) < 1e-8);
    }

    #[test]
    fn the_divergence_is_exact_for_a_small_vocabulary_and_a_lower_bound_for_a_large_one() {
        let (p, q) = (wave(40, 1.0), wave(40, 1.1));
        assert!((divergence(&summarize(&p), &q) - whole_divergence(&p, &q)).abs() < 1e-3);
        let (p, q) = (wave(500, 1.0), wave(500, 1.1));
        assert!((0.5..whole_divergence(&p, &q)).contains(&divergence(&summarize(&p), &q)));
    }

    #[test]
    fn a_spike_on_an_unlisted_token_is_seen() {
        let mut logits = wave(500, 1.0);
        let expected = summarize(&logits);
        logits[0] = 30.0;
        assert!(divergence(&expected, &logits) > 5.0);
    }

    #[test]
    fn a_near_tie_is_not_scored() {
        assert_eq!(agreement(&summarize(&[1.0, 0.9, 0.0]), &[0.9, 1.0, 0.0]), None);
        assert_eq!(agreement(&summarize(&[2.0, 0.9, 0.0]), &[0.9, 1.0, 0.0]), Some(false));
    }
}
