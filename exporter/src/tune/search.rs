//! Finds the best mix that keeps to the floors when it is measured, in few trials.

use modelcut_manifests::tuning::{Aim, Goal};

use super::menu::{Menu, Mix};
use super::trial::Quality;
use crate::error::Result;

/// Trials stop after so many once one has passed, and after twice as many in any case.
const TRIALS: usize = 3;
/// A trial that uses so much of the room is not worth improving on,
const CLOSE_ENOUGH: f64 = 0.8;
/// nor one from which a new mix would save less than this share.
const WORTH_A_TRIAL: f64 = 0.01;
/// The share of the room that the first trial aims at. Each miss lowers it by this factor again.
const AIM: f64 = 0.95;

#[derive(Clone, Debug, PartialEq)]
pub struct Trial {
    pub mix: Mix,
    /// Of the whole file.
    pub bytes: u64,
    pub quality: Quality,
    /// The share of the floors' room that it takes.
    pub strain: f64,
}

/// The best trial that passed, or else the one that came closest. `room` is the mean loss that the floors allow, and
/// `other_bytes` about what a file holds besides the menu's matrices.
pub fn run(
    menu: &Menu,
    goal: &Goal,
    (room, mut other_bytes): (f64, u64),
    mut try_out: impl FnMut(Mix) -> Result<Trial>,
) -> Result<Result<Trial, Trial>> {
    let (most_bytes, most_strain) = (goal.max_mb.map_or(u64::MAX, |it| (it * 1e6) as u64), 1.0 - goal.margin);
    let passes = |trial: &Trial| trial.strain <= most_strain && trial.bytes <= most_bytes;
    let price = |mix: &Mix| if goal.aim == Aim::Speed { menu.cost(mix).time } else { menu.cost(mix).bytes as f64 };
    let (mut trials, mut allowed) = (Vec::<Trial>::new(), room * most_strain * AIM);
    let most_loss = menu.cost(&menu.least(|cost| cost.bytes as f64)).loss;
    loop {
        let mix = nearest(menu, goal.aim, allowed, most_bytes.saturating_sub(other_bytes));
        // What held for wide forms says little of narrow ones, so room that is left is tried out.
        let has_room = trials.iter().all(|it| passes(it) && it.strain < most_strain / 2.0);
        if has_room && allowed < most_loss && trials.iter().any(|trial| trial.mix == mix) {
            allowed = (2.0 * allowed).max(most_loss * 1e-6);
            continue;
        }
        let best = trials.iter().filter(|it| passes(it)).min_by(|a, b| price(&a.mix).total_cmp(&price(&b.mix)));
        let is_stuck = trials.len() == 2 * TRIALS || trials.iter().any(|trial| trial.mix == mix);
        if let Some(best) = best {
            let is_good =
                best.strain > CLOSE_ENOUGH * most_strain || price(&mix) > price(&best.mix) * (1.0 - WORTH_A_TRIAL);
            if is_stuck || is_good || trials.len() >= TRIALS {
                return Ok(Ok(best.clone()));
            }
        }
        let closest = trials
            .iter()
            .min_by(|a, b| (a.bytes > most_bytes).cmp(&(b.bytes > most_bytes)).then(a.strain.total_cmp(&b.strain)));
        if let Some(closest) = closest.filter(|_| is_stuck) {
            return Ok(Err(closest.clone()));
        }

        let (predicted, trial) = (menu.cost(&mix), try_out(mix)?);
        // A graph grows a little with the forms that it pads for.
        other_bytes = trial.bytes.saturating_sub(predicted.bytes) + trial.bytes / 1000;
        let misses = trials.iter().chain([&trial]).filter(|it| it.strain > most_strain).count();
        allowed = predicted.loss * (most_strain / trial.strain).clamp(1e-3, 1e3) * AIM.powi(1 + misses as i32);
        trials.push(trial);
    }
}

/// The best within `loss`. If there is none, the most accurate that fits, or else the smallest: predictions can be wrong.
fn nearest(menu: &Menu, aim: Aim, loss: f64, bytes: u64) -> Mix {
    let (finest, smallest) = (menu.least(|cost| cost.loss), menu.least(|cost| cost.bytes as f64));
    let (mut low, mut high) = (loss.max(1e-12), 2.0 * menu.cost(&smallest).loss);
    if let Some(mix) = menu.best(aim, low, bytes) {
        return mix;
    }
    let mut found = smallest;
    while high > 1.01 * low && menu.cost(&finest).bytes > bytes {
        let middle = (low * high).sqrt();
        match menu.best(Aim::Size, middle, bytes) {
            Some(mix) => (found, high) = (mix, middle),
            None => low = middle,
        }
    }
    if menu.cost(&finest).bytes > bytes { found } else { finest }
}

#[cfg(test)]
mod tests {
    use modelcut_manifests::Precision;

    use super::*;
    use crate::tune::menu::Cost;

    /// Forty matrices of 1 MB that lose from 1 to 40, or of 2 MB that lose nothing. In truth they lose `factor` times that.
    fn search(factor: f64, max_mb: Option<f64>) -> (Result<Trial, Trial>, usize) {
        let form = |bytes, loss| (Precision::Int8, Cost { bytes, time: 1.0, loss });
        let menu = Menu((1..=40).map(|loss| vec![form(1_000_000, loss.into()), form(2_000_000, 0.0)]).collect());
        let (goal, mut count) = (Goal { aim: Aim::Size, max_mb, margin: 0.2, floors: Default::default() }, 0);
        let found = run(&menu, &goal, (200.0, 0), |mix| {
            let Cost { bytes, loss, .. } = menu.cost(&mix);
            count += 1;
            Ok(Trial { mix, bytes: bytes + 1_500_000, quality: Quality::default(), strain: loss * factor / 200.0 })
        });
        (found.unwrap(), count)
    }

    #[test]
    fn a_wrong_prediction_costs_one_more_trial_and_the_margin_is_kept() {
        for (factor, trials) in [(1.0, 1), (0.3, 2), (4.0, 2)] {
            let (found, count) = search(factor, None);
            assert!((0.6..=0.8).contains(&found.unwrap().strain) && count == trials, "{factor}: {count}");
        }
    }

    #[test]
    fn the_size_counts_the_whole_file_and_what_cannot_be_had_gives_the_closest() {
        assert_eq!(search(1.0, Some(65.0)).0.unwrap().bytes, 64_500_000);
        let closest = search(1.0, Some(60.0)).0.unwrap_err();
        assert!(closest.bytes == 59_500_000 && closest.strain > 0.8, "{closest:?}");
        assert_eq!(search(1.0, Some(10.0)).0.unwrap_err().bytes, 41_500_000);
    }
}
