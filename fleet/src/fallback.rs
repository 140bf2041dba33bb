//! The order of a model's CPU variants on a device that nobody has measured.

use std::collections::{BTreeMap, BTreeSet};

use modelcut_manifests::fleet::Band;
use modelcut_manifests::fleet::table::FAILED_RUN;

use crate::evidence::ModelResults;
use crate::offer::Offer;
use crate::ranking::{SAME_MEMORY, Trial};

/// The best first, each with its reason. What the measured devices show comes before what the files do.
pub fn order(results: &ModelResults, band: Band) -> Vec<(&Offer, String)> {
    let offers = &results.model.offers;
    let mut rest = Vec::from_iter((0..offers.len()).filter(|&offer| offers[offer].is_fallback()));
    // Another runtime is other code in the app, so a file's size does not choose between runtimes.
    let runtime = |offer: usize| offers.iter().position(|first| first.engine == offers[offer].engine);
    rest.sort_by_key(|&offer| (runtime(offer), offers[offer].merit_by_file()));

    let votes = |trials: &[Trial], a, b| trials.iter().filter(|trial| is_favoured(trial, a, b, band)).count();
    let mut wins = BTreeMap::new();
    for (&a, &b) in rest.iter().flat_map(|a| rest.iter().map(move |b| (a, b))) {
        let prefers_a = |trials: &&Vec<Trial>| votes(trials, a, b) > votes(trials, b, a);
        wins.insert((a, b), results.trials.values().filter(prefers_a).count());
    }
    let beats = |a: usize, b: usize| wins[&(a, b)] > wins[&(b, a)];
    let earlier = results.model.earlier_limits.iter().filter(|limit| limit.rule == FAILED_RUN);
    let earlier = earlier.flat_map(|limit| limit.variants.clone());
    let failed = BTreeSet::from_iter(results.failures.keys().map(|key| offers[key.1].id()).chain(earlier));
    let has_failed = |offer: usize| failed.contains(&offers[offer].id());

    let mut order = Vec::new();
    while let Some(&best) =
        rest.iter().min_by_key(|&&a| (has_failed(a), rest.iter().filter(|&&b| !has_failed(b) && beats(b, a)).count()))
    {
        let (first, offer) = (rest[0], &offers[best]);
        rest.retain(|&other| other != best);
        let reason = match rest.iter().find(|&&rival| beats(best, rival)) {
            _ if has_failed(first) && !has_failed(best) => {
                format!("unlike {}, it failed on no measured device", offers[first].id())
            }
            Some(&rival) => {
                let (won, lost) = (wins[&(best, rival)], wins[&(rival, best)]);
                format!("it beat {} on {won} of the {} devices that told them apart", offers[rival].id(), won + lost)
            }
            None if offer.is_faithful == Some(true) && !rest.is_empty() => {
                "it is the smallest CPU variant left whose outputs are all but the original's".to_owned()
            }
            None => "it is the first CPU variant that no limit denies".to_owned(),
        };
        order.push((offer, reason));
    }
    order
}

/// Whether `a` ran beside `b`, and was faster beyond the band, or else lighter.
fn is_favoured(trial: &Trial, a: usize, b: usize, band: Band) -> bool {
    let entry = |offer| trial.entries.iter().find(|entry| entry.offer == offer);
    entry(a).zip(entry(b)).is_some_and(|(a, b)| match band.ties(a.median_ms, b.median_ms) {
        true => a.peak_mb.zip(b.peak_mb).is_some_and(|(a, b)| b > a * SAME_MEMORY),
        false => a.median_ms < b.median_ms,
    })
}
