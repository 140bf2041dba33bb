//! A release's waivers. Every audit records each of them, and one that any audit needed was used.

use std::collections::{BTreeMap, BTreeSet};

use modelcut_manifests::audit::WaiverState;
use modelcut_manifests::release::Release;
use serde_json::{Value, json};

use super::audits;

/// Waivers that differ only in their fix are one group. Those that excused something in a package come first.
pub fn of(release: &Release) -> Vec<Value> {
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
    let groups = groups.into_iter().map(|((_, (expires, reason, path), packages, has_expired), fixes)| {
        json!({
            "fixes": fixes,
            "packages": packages,
            "path": path,
            "reason": reason,
            "expires": expires,
            "has_expired": has_expired,
        })
    });
    groups.collect()
}
