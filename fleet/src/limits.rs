//! What holds a model's variants back: no test, a failed run, or a rule. What a release knows is settled here, and
//! only what depends on the device is left for the app.

use std::collections::{BTreeMap, BTreeSet};

use modelcut_manifests::audit::Verdict;
use modelcut_manifests::fleet::table::{Effect, FAILED_RUN, Limit, UNTESTED};
use modelcut_manifests::fleet::{Facts, Test, Truth, When, fact};
use modelcut_manifests::ledger::Evidence;

use crate::device::Device;
use crate::evidence::ModelResults;
use crate::ranking::Trial;
use crate::rules::{Allowance, Rule, Rules};

pub fn of(results: &ModelResults, devices: &[Device], rules: &Rules) -> Vec<Limit> {
    let offers = &results.model.offers;
    let denial = |rule: &str, offer: usize, when, why| Limit {
        rule: rule.to_owned(),
        variants: vec![offers[offer].id()],
        when,
        effect: Effect { deny: true, ..Effect::default() },
        why,
        source: None,
    };
    let untested = offers.iter().enumerate().filter_map(|(index, offer)| {
        let why = format!("it was released untested: {}", offer.untested.as_ref()?);
        Some(denial(UNTESTED, index, When::default(), why))
    });
    let failed = results.failures.iter().map(|(&(device, offer), error)| {
        denial(FAILED_RUN, offer, devices[device].by_name(), format!("it failed on {}: {error}", devices[device].name))
    });
    let memory = Memory::new(results, devices);
    let mut limits =
        Vec::from_iter(untested.chain(failed).chain(rules.rules.iter().flat_map(|rule| by_rule(rule, &memory))));
    // Only the same rule can say the same again, and not even that of a peak which is no longer among the results.
    let is_estimate = |limit: &Limit, allowance: Allowance| {
        let mut estimates =
            offers.iter().filter(|it| limit.variants.contains(&it.id())).filter_map(|it| it.estimate_mb);
        let needed = limit.when.0.get(fact::MEMORY).and_then(|test| test.below.as_ref()?.parse().ok());
        estimates.any(|peak_mb| Some(allowance.device_mb(peak_mb)) == needed)
    };
    let restates = |rule: &Rule, it: &Limit| rule.id == it.rule && rule.memory.is_none_or(|by| is_estimate(it, by));
    let stated = BTreeSet::from_iter(limits.iter().filter(|_| !results.model.earlier_limits.is_empty()));
    let is_lost = |limit: &&Limit| !stated.contains(limit) && !rules.rules.iter().any(|rule| restates(rule, limit));
    let kept = Vec::from_iter(results.model.earlier_limits.iter().filter(is_lost).cloned());
    limits.extend(kept);
    limits
}

/// One limit for all the variants that the rule treats alike.
fn by_rule(rule: &Rule, memory: &Memory) -> Vec<Limit> {
    let model = &memory.results.model;
    let mut variants: BTreeMap<(String, When), Vec<String>> = BTreeMap::new();
    for (index, offer) in model.offers.iter().enumerate() {
        let Some((when, caveat)) = settle(rule, &model.facts(offer)) else { continue };
        let cases = match rule.memory {
            Some(allowance) => memory.shortages(index, allowance),
            None => vec![(When::default(), String::new())],
        };
        for (more, detail) in cases {
            let when = When(when.0.clone().into_iter().chain(more.0).collect());
            variants.entry((format!("{}{detail}{caveat}", rule.why), when)).or_default().push(offer.id());
        }
    }
    let limit = |((why, when), variants)| Limit {
        rule: rule.id.clone(),
        variants,
        when,
        effect: rule.effect.clone(),
        why,
        source: Some(rule.source.clone()),
    };
    variants.into_iter().map(limit).collect()
}

/// The tests that are left for the device, and a remark on what was assumed. `None` if the variant is not concerned.
pub fn settle(rule: &Rule, facts: &Facts) -> Option<(When, String)> {
    let is_settled = |name: &String| fact::OF_A_VARIANT.contains(&name.as_str()) || facts.contains_key(name);
    let (settled, left) = rule.when.0.clone().into_iter().partition(|(name, _)| is_settled(name));
    let caveat = match When(settled).judge(facts) {
        Truth::No => return None,
        Truth::Yes => String::new(),
        Truth::Unknown(facts) => format!("; an unknown {} counts as affected", facts.join(" or ")),
    };
    let mut when = When(left);
    if let Some(fix) = &rule.lifted_by {
        when = when.and(&fact::fix(&fix.id), Test { not: vec![Verdict::Present.to_string()], ..Test::default() });
        // An app can read such a runtime's version for itself, and needs no audit.
        if let (Evidence::Version(threshold), Some(runtime)) = (&fix.binary, &fix.component) {
            when.0.entry(fact::version_of(runtime)).or_default().below.get_or_insert(threshold.fixed.to_string());
        }
    }
    Some((when, caveat))
}

/// How much memory each variant takes.
struct Memory<'a> {
    results: &'a ModelResults,
    devices: &'a [Device],
    /// Each offer's highest peak with its device: under each GPU family, and under `None` of all.
    highest: BTreeMap<(usize, Option<&'a String>), (f64, usize)>,
}

impl<'a> Memory<'a> {
    fn new(results: &'a ModelResults, devices: &'a [Device]) -> Self {
        let mut highest = BTreeMap::new();
        for (&(offer, device), &peak) in &results.peaks {
            for family in [None, devices[device].family()] {
                let known = highest.entry((offer, family)).or_insert((peak, device));
                if peak >= known.0 {
                    *known = (peak, device);
                }
            }
        }
        Self { results, devices, highest }
    }

    /// Where the variant does not fit, each with the figures.
    fn shortages(&self, offer: usize, allowance: Allowance) -> Vec<(When, String)> {
        let offers = &self.results.model.offers;
        // An unknown memory must leave an answer: the variant that is likeliest to fit.
        let fallbacks = (0..offers.len()).filter(|&offer| offers[offer].is_fallback());
        let lightest =
            fallbacks.filter_map(|offer| Some((offer, self.peak(offer, None)?.0))).min_by(|a, b| a.1.total_cmp(&b.1));
        let shortage = |device: Option<usize>| {
            let (peak_mb, basis) = self.peak(offer, device)?;
            let needed = allowance.device_mb(peak_mb);
            let known = needed <= allowance.smallest_device_mb.into()
                || lightest.is_some_and(|(lightest, _)| lightest == offer);
            let when = device.map(|device| self.devices[device].by_name()).unwrap_or_default();
            let test = Test { known, ..Test::range(None::<u64>, Some(needed)) };
            let detail = format!("; this one takes {peak_mb:.0} MB ({basis}), and so needs a device of {needed} MB");
            Some((when.and(fact::MEMORY, test), detail))
        };
        if !offers[offer].engine.is_gpu {
            return Vec::from_iter(shortage(None));
        }
        // Only a device that ran it can get it.
        let ran_it = |trials: &[Trial]| trials.iter().flat_map(|it| &it.entries).any(|entry| entry.offer == offer);
        let devices = self.results.trials.iter().filter(|(_, trials)| ran_it(trials));
        devices.filter_map(|(&device, _)| shortage(Some(device))).collect()
    }

    /// A CPU variant's highest peak serves every device. A GPU's serves `device`, and failing that, its vendor's others.
    fn peak(&self, offer: usize, device: Option<usize>) -> Option<(f64, String)> {
        let highest = |family| self.highest.get(&(offer, family)).copied();
        let measured = match device {
            Some(device) if let Some(&peak) = self.results.peaks.get(&(offer, device)) => Some((peak, device)),
            Some(device) => self.devices[device].family().and_then(|family| highest(Some(family))),
            None => highest(None),
        };
        let measured = measured.map(|(peak, device)| (peak, format!("measured on {}", self.devices[device].name)));
        measured.or_else(|| Some((self.results.model.offers[offer].estimate_mb?, "estimated from its file".to_owned())))
    }
}
