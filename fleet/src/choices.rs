//! A model's ordered rows: what each measured device prefers, and then what any device may have.

use std::collections::BTreeSet;

use modelcut_manifests::fleet::table::Choice;
use modelcut_manifests::fleet::{Band, Engine, Test, When, fact};

use crate::audits::AS_AUDITED;
use crate::device::Device;
use crate::evidence::ModelResults;
use crate::fallback;
use crate::limits::settle;
use crate::offer::{Model, Offer};
use crate::ranking::{Entry, Trial, rank};
use crate::rules::{Rule, Rules};

pub fn of(results: &ModelResults, devices: &[Device], rules: &Rules, band: Band) -> Vec<Choice> {
    let offers = &results.model.offers;
    let general = fallback::order(results, band);
    let (mut preferred, mut last_resorts) = (Vec::new(), Vec::new());
    for (&device, trials) in &results.trials {
        let tested = |trial: &Trial| Trial {
            length: trial.length,
            entries: trial.entries.iter().copied().filter(|entry| offers[entry.offer].untested.is_none()).collect(),
        };
        let mut trials = Vec::from_iter(trials.iter().map(tested));
        // A length whose rows were all set aside is still one that no other can speak for.
        let tried = results.lengths.range((device, 0)..(device + 1, 0)).map(|&(_, length)| Some(length));
        trials.extend(tried.map(|length| Trial { length, entries: Vec::new() }));
        trials.sort_by_key(|trial| trial.length);
        trials.dedup_by_key(|trial| trial.length);

        let rows = Rows { offers, general: &general, device: &devices[device], band };
        preferred.extend(rows.by_length(&trials));
        preferred.extend(rows.at_other_lengths(&trials));
        preferred.extend(rows.at_any_length(&trials));
        last_resorts.extend(rows.unpaired(&trials));
    }
    preferred.extend(rules.rules.iter().flat_map(|rule| instead(rule, &results.model, &general)));
    let why = |reason| format!("no measurement on this device favours another, and {reason}");
    let general = general.iter().map(|(offer, reason)| offer.choice(When::default(), why(reason)));
    preferred.into_iter().chain(general).chain(last_resorts).collect()
}

/// Where a rule is known to apply, the runtime that it names comes before the others.
///
/// What the rule denies need not be in the release: it may be what the app has used so far.
fn instead(rule: &Rule, model: &Model, general: &[(&Offer, String)]) -> Vec<Choice> {
    let mut choices = Vec::new();
    for (offer, _) in general.iter().filter(|(offer, _)| Some(offer.engine.runtime) == rule.instead.as_deref()) {
        let mut of_the_model = rule.clone();
        of_the_model
            .when
            .0
            .retain(|name, _| ![fact::RUNTIME, fact::BACKEND, fact::PROCESSOR, fact::PRECISION].contains(&&**name));
        let Some((when, _)) = settle(&of_the_model, &model.facts(offer)) else { continue };
        // An audit may find a runtime, and not its version. That counts as affected.
        let versions = Engine::ALL.iter().map(|it| fact::version_of(it.runtime)).filter(|it| when.0.contains_key(it));
        let unread = versions.fold(when.clone(), |when, version| when.and(&version, Test::is([AS_AUDITED])));
        let why =
            format!("the rule {} applies here, and names {} in place of what it denies", rule.id, offer.engine.runtime);
        choices.extend(BTreeSet::from([when, unread]).into_iter().map(|when| offer.choice(when, why.clone())));
    }
    choices
}

struct Rows<'a> {
    offers: &'a [Offer],
    general: &'a [(&'a Offer, String)],
    device: &'a Device,
    band: Band,
}

impl Rows<'_> {
    /// Each measured length speaks for those that are nearest to it, by ratio.
    fn by_length(&self, trials: &[Trial]) -> Vec<Choice> {
        let lengths = Vec::from_iter(trials.iter().filter_map(|trial| Some((trial.length?, trial))));
        let between = |a: u64, b: u64| ((a as f64 * b as f64).sqrt().ceil() as u64).max(a.min(b) + 1);
        let mut choices = Vec::new();
        let paired = lengths.iter().enumerate().filter(|(_, (_, trial))| self.is_paired(&trial.entries));
        for (index, &(length, trial)) in paired {
            let border = |other: Option<usize>| Some(between(length, lengths.get(other?)?.0));
            let (from, below) = (border(index.checked_sub(1)), border(Some(index + 1)));
            let is_flanked = lengths[..index].last().is_some_and(|(_, shorter)| self.is_paired(&shorter.entries));
            choices.extend(self.ranked(trial, |offer| {
                // A GPU's fixed costs weigh more as inputs shorten, so its win does not reach far below the shortest.
                let from = from.max((offer.engine.is_gpu && !is_flanked).then_some(length.div_ceil(2)));
                self.device.exactly().and(fact::LENGTH, Test::range(from.or(Some(0)), below))
            }));
        }
        choices
    }

    /// Keeps a stated length that no comparison speaks for from the rows that are for an app which states none.
    fn at_other_lengths(&self, trials: &[Trial]) -> Vec<Choice> {
        let is_needed = self.has_unproved_length(trials) && trials.iter().any(|trial| self.is_paired(&trial.entries));
        let name = &self.device.name;
        let why = || format!("on {name}, no comparison near this length favours another, so it gets a CPU variant");
        let when = || self.device.exactly().and(fact::LENGTH, Test::range(Some(0), None::<u64>));
        self.general.iter().filter(|_| is_needed).map(|(offer, _)| offer.choice(when(), why())).collect()
    }

    fn has_unproved_length(&self, trials: &[Trial]) -> bool {
        trials.iter().any(|trial| trial.length.is_some() && !self.is_paired(&trial.entries))
    }

    /// For an app that gives no length: results that state none, or else what loses least at its worst length.
    fn at_any_length(&self, trials: &[Trial]) -> Vec<Choice> {
        let paired = Vec::from_iter(trials.iter().filter(|trial| self.is_paired(&trial.entries)));
        let Some(first) = paired.first().filter(|first| first.length.is_none() || !self.has_unproved_length(trials))
        else {
            return Vec::new();
        };
        if first.length.is_none() || paired.len() == 1 {
            return self.ranked(first, |_| self.device.exactly());
        }
        let worst = |entry: &Entry| {
            paired.iter().try_fold(Entry { median_ms: 1.0, ..*entry }, |worst, trial| {
                let own = trial.entries.iter().find(|own| own.offer == entry.offer)?;
                let lag =
                    trial.entries.iter().map(|other| own.median_ms / other.median_ms).fold(worst.median_ms, f64::max);
                Some(Entry { median_ms: lag, peak_mb: own.peak_mb.zip(worst.peak_mb).map(|(a, b)| a.max(b)), ..worst })
            })
        };
        let lags = Vec::from_iter(first.entries.iter().filter_map(worst));
        let choice = |(Entry { offer, median_ms: lag, .. }, _): (Entry, _)| {
            let why =
                format!("on {}, at its worst length it takes {lag:.2}x the time of the fastest", self.device.name);
            self.offers[offer].choice(self.device.exactly(), why)
        };
        let ranked = rank(&lags, self.offers, self.band).into_iter().filter(|_| self.is_paired(&lags));
        ranked.map(choice).collect()
    }

    /// A GPU variant that ran, but beat nothing, is only for when the CPU's are all denied.
    fn unpaired(&self, trials: &[Trial]) -> Vec<Choice> {
        let alone = trials.iter().filter(|trial| !self.is_paired(&trial.entries));
        let mut offers = Vec::new();
        for (entry, _) in alone.flat_map(|trial| rank(&trial.entries, self.offers, self.band)) {
            if self.offers[entry.offer].engine.is_gpu && !offers.contains(&entry.offer) {
                offers.push(entry.offer);
            }
        }
        let why = format!("it ran on {}, and no CPU variant is left", self.device.name);
        offers.into_iter().map(|offer| self.offers[offer].choice(self.device.exactly(), why.clone())).collect()
    }

    fn ranked(&self, trial: &Trial, when: impl Fn(&Offer) -> When) -> Vec<Choice> {
        let at = trial.length.map(|length| format!(" at {length} tokens")).unwrap_or_default();
        let (mut choices, mut caveat) = (Vec::new(), String::new());
        for (entry, reason) in rank(&trial.entries, self.offers, self.band) {
            let offer = &self.offers[entry.offer];
            let why = format!("on {}{at}{caveat}: {reason}", self.device.name);
            choices.push(offer.choice(when(offer), why));
            let unproved =
                if offer.engine.is_gpu && trial.length.is_some() { " or unproved at this length" } else { "" };
            if caveat.is_empty() {
                caveat = format!(", the best that is left, since {} is denied{unproved}", offer.id());
            }
        }
        choices
    }

    /// A preference needs a rival, and the CPU among the two.
    fn is_paired(&self, entries: &[Entry]) -> bool {
        entries.len() > 1 && entries.iter().any(|entry| !self.offers[entry.offer].engine.is_gpu)
    }
}
