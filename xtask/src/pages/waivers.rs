//! A release's waivers. Every audit records each of them, and one that any audit needed was used.

use std::collections::{BTreeMap, BTreeSet};

use modelcut_manifests::audit::{Rule, WaiverState};
use modelcut_manifests::release::Release;
use serde::Serialize;

use super::audits;

/// Waivers that differ only in their fix.
#[derive(Serialize)]
pub struct Group<'a> {
    /// Each with its ledger's entry, if an audit has that.
    pub fixes: BTreeMap<&'a str, Option<&'a Rule>>,
    /// Those that it excused something in. With none, it is idle.
    pub packages: BTreeSet<&'a str>,
    pub path: Option<&'a str>,
    pub reason: &'a str,
    pub expires: String,
    pub has_expired: bool,
}

/// Those that were used come first.
pub fn of(release: &Release) -> Vec<Group<'_>> {
    let mut uses: BTreeMap<_, (BTreeSet<&str>, bool)> = BTreeMap::new();
    for (audit, record) in audits::of(release).flat_map(|(audit, _)| audit.waivers.iter().map(move |it| (audit, it))) {
        let terms = (record.waiver.expires, &*record.waiver.reason, record.waiver.path.as_deref());
        let (packages, has_expired) = uses.entry((terms, &*record.waiver.fix)).or_default();
        packages.extend((record.state == WaiverState::Used).then_some(&*audit.target.name));
        *has_expired |= record.state == WaiverState::Expired;
    }
    let mut groups: BTreeMap<_, BTreeMap<_, _>> = BTreeMap::new();
    for ((terms, fix), (packages, has_expired)) in uses {
        let rule = audits::of(release).find_map(|(audit, _)| audit.rules.get(fix));
        groups.entry((packages.is_empty(), terms, packages, has_expired)).or_default().insert(fix, rule);
    }
    let groups = groups.into_iter().map(|((_, (expires, reason, path), packages, has_expired), fixes)| Group {
        fixes,
        packages,
        path,
        reason,
        expires: expires.to_string(),
        has_expired,
    });
    groups.collect()
}

/// How many fixes were waived somewhere.
pub fn count(groups: &[Group]) -> usize {
    BTreeSet::from_iter(groups.iter().filter(|group| !group.packages.is_empty()).flat_map(|group| group.fixes.keys()))
        .len()
}
