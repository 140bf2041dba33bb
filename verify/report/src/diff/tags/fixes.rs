//! Changes in the audits' verdicts, package by package, so that one package neither hides nor excuses another.

use std::collections::{BTreeMap, BTreeSet};

use modelcut_manifests::audit::{Audit, Verdict};
use modelcut_manifests::release::Release;

use super::{Aspect, Change, TagDiff};

impl TagDiff {
    pub(super) fn fixes(&mut self, releases: &Change<&Release>) {
        let mut rest = releases.map(|it| Vec::from_iter(it.shipped_audits().iter().chain(it.other_build_audits())));
        self.verdicts(&releases.map(|release| Vec::from_iter(release.audits.first())), true);
        // A package keeps its name, or else all of it but the version.
        for key in [str::to_owned, stem] {
            for old in std::mem::take(&mut rest.old) {
                match rest.new.iter().position(|new| key(&new.target.name) == key(&old.target.name)) {
                    Some(place) => self.verdicts(&Change { old: vec![old], new: vec![rest.new.remove(place)] }, true),
                    None => rest.old.push(old),
                }
            }
        }

        // Those that are left may have been renamed, so they are judged together.
        let is_fewer = rest.new.len() < rest.old.len();
        if is_fewer {
            let replaced = (!rest.new.is_empty()).then(|| format!("replaced by {}", names(&rest.new)));
            let verb = replaced.as_deref().unwrap_or("no longer audited");
            self.doubt(Aspect::Fixes, format!("{}: {verb}, which proves no fix", names(&rest.old)));
        } else if rest.old.is_empty() && !rest.new.is_empty() {
            self.changes.push(format!("{}: newly audited", names(&rest.new)));
        }
        if !rest.new.is_empty() {
            self.verdicts(&rest, !is_fewer);
        }
    }

    /// What `is_whole` lacks no package that the old side had.
    fn verdicts(&mut self, audits: &Change<Vec<&Audit>>, mut is_whole: bool) {
        let (subject, parts) = (names(&audits.new), audits.map(|side| parts(side)));
        if is_whole && parts.new.len() < parts.old.len() {
            let dropped =
                Vec::from_iter(parts.old.iter().filter(|(stem, _)| !parts.new.contains_key(*stem)).map(|it| *it.1));
            self.doubt(Aspect::Fixes, format!("{subject} no longer holds {}, which proves no fix", dropped.join(", ")));
            is_whole = false;
        }
        let checks = audits.old.iter().chain(&audits.new).flat_map(|audit| audit.checks.keys());
        for check in BTreeSet::from_iter(checks) {
            let verdicts = audits.map(|side| side.iter().filter_map(|audit| audit.checks.get(check).copied()).max());
            let is = verdicts.new.unwrap_or(Verdict::NotApplicable);
            let Some(was) = verdicts.old else {
                if is > Verdict::Present {
                    let detail = format!("{subject}: {check} is {is}, and the old tag was not judged on it");
                    self.doubt(Aspect::Fixes, detail);
                }
                continue;
            };
            let abis = audits.map(|side| by_abi(side, check));
            let worse = abis.new.iter().filter_map(|(abi, &is)| {
                let was = abis.old.get(abi).copied().unwrap_or(Verdict::NotApplicable);
                is_worse(was, is).then(|| format!("{subject} on {abi}: {check}: {was} -> {is}"))
            });
            let dropped = abis.old.iter().find(|(abi, was)| **was > Verdict::Present && !abis.new.contains_key(*abi));
            let is_lost = |(abi, was): &(&&str, &Verdict)| **was == Verdict::Present && !abis.new.contains_key(*abi);
            // With no ABI in common, it is the test runtime of another kind of machine.
            let lost = abis.old.iter().find(is_lost).filter(|_| abis.old.keys().any(|abi| abis.new.contains_key(abi)));
            let (detail, worse) = (format!("{subject}: {check}: {was} -> {is}"), Vec::from_iter(worse));
            let gone = |abi, was| format!("{subject}: {check} no longer applies on {abi}, where it was {was}");
            match dropped {
                _ if is_worse(was, is) => self.regress(Aspect::Fixes, detail),
                _ if !worse.is_empty() => worse.into_iter().for_each(|detail| self.regress(Aspect::Fixes, detail)),
                // Its backend may have been dropped, or may no longer be recognised.
                _ if (was, is) == (Verdict::Present, Verdict::NotApplicable) => self.doubt(Aspect::Fixes, detail),
                _ if let Some((abi, _)) = lost => self.doubt(Aspect::Fixes, gone(abi, Verdict::Present)),
                _ if was == is || !is_whole => {}
                Some((abi, _)) => self.changes.push(gone(abi, was)),
                None => self.changes.push(detail),
            }
        }
    }
}

fn is_worse(was: Verdict, is: Verdict) -> bool {
    is > was.max(Verdict::Present)
}

/// A package's name without its version.
pub(super) fn stem(name: &str) -> String {
    name.split(|c: char| !c.is_alphanumeric())
        .filter(|word| !word.trim_start_matches('v').starts_with(char::is_numeric))
        .collect()
}

/// The packages that a project pins, by their stems.
fn parts<'a>(audits: &[&'a Audit]) -> BTreeMap<String, &'a str> {
    let pins = audits.iter().flat_map(|audit| &audit.target.locks).flat_map(|lock| &lock.pins);
    pins.map(|pin| (stem(&pin.package), &*pin.package)).collect()
}

fn names(audits: &[&Audit]) -> String {
    Vec::from_iter(audits.iter().map(|audit| &*audit.target.name)).join(", ")
}

/// The worst verdict on each ABI to which the check applies.
fn by_abi<'a>(audits: &[&'a Audit], check: &'a str) -> BTreeMap<&'a str, Verdict> {
    let mut worst = BTreeMap::new();
    let findings = audits.iter().flat_map(|audit| audit.findings(check));
    for (binary, finding) in findings.filter(|(_, finding)| finding.verdict != Verdict::NotApplicable) {
        let known = worst.entry(&*binary.abi).or_insert(finding.verdict);
        *known = finding.verdict.max(*known);
    }
    worst
}
