//! What stands against a package that was refused, and the waivers that would let it through.

use std::collections::{BTreeMap, BTreeSet};

use jiff::ToSpan;
use modelcut_manifests::audit::{Audit, Rule, Status, Verdict};
use modelcut_manifests::ledger::Waiver;

use super::outline::{self, Check, Item};
use super::{Section, one_line, plain};

/// How many binaries, gaps or lines about one binary are shown. The rest are more of the same.
const SHOWN: usize = 6;
/// Long enough for a fixed package to appear, and short enough to be looked at again.
const WAIVER_DAYS: i32 = 90;

/// The evidence for the checks that object, and for no other.
pub fn evidence(audit: &Audit) -> String {
    let section = |check: &Check| {
        let item = |item: &Item| {
            let lines = few(item.lines.iter().cloned()).into_iter().map(|line| format!("    {line}"));
            Vec::from_iter([item.heading()].into_iter().chain(lines))
        };
        let items = Vec::from_iter(check.objecting());
        let more = (items.len() > SHOWN).then(|| format!("and {} more", items.len() - SHOWN));
        let lines = items.into_iter().take(SHOWN).flat_map(item).chain(more);
        Section::new(format!("{} in {}", check.id, audit.target.name), lines)
    };
    let gaps = Section::new(format!("Could not be read in {}", audit.target.name), few(outline::gaps(audit)));
    plain(&Vec::from_iter(outline::checks(audit).iter().map(section).chain([gaps])))
}

/// What each lack means, and then the text that waives them all, as tables named `table` for `file`.
///
/// Empty if no waiver would help.
pub fn remedy<'a>(audits: impl IntoIterator<Item = &'a Audit>, table: &str, file: &str) -> String {
    let mut lacks: BTreeMap<&str, (&Rule, Verdict, BTreeSet<&str>)> = BTreeMap::new();
    for check in audits.into_iter().filter(|audit| audit.status != Status::Pass).flat_map(outline::checks) {
        for item in check.objecting().filter(|_| check.rule.upstream.is_some()) {
            let (_, verdict, abis) = lacks.entry(check.id).or_insert((check.rule, item.verdict, BTreeSet::new()));
            *verdict = item.verdict.max(*verdict);
            abis.insert(item.abi);
        }
    }
    if lacks.is_empty() {
        return String::new();
    }
    let (mut sections, mut waivers) = (Vec::new(), String::new());
    let expires = Waiver::today().saturating_add(WAIVER_DAYS.days());
    for (id, (Rule { symptom, devices, upstream, .. }, verdict, abis)) in lacks {
        let lines = [symptom.clone(), format!("Devices: {}.", devices.join("; "))].into_iter().chain(upstream.clone());
        sections.push(Section::new(format!("{id} is {verdict} on {}", Vec::from_iter(abis).join(", ")), lines));
        let reason = format!("We accept this until a fixed version ships: {}", one_line(symptom));
        waivers += &format!("\n{}", Waiver { fix: id.to_owned(), reason, expires, path: None }.as_table(table));
    }
    let advice = format!("Move to a version that has what is missing. To ship without it, add this to {file}:");
    format!("{}\n{}\n{waivers}", plain(&sections), one_line(&advice))
}

fn few(lines: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut lines = Vec::from_iter(lines);
    let more = lines.drain(SHOWN.min(lines.len())..).count();
    lines.extend((more > 0).then(|| format!("and {more} more")));
    lines
}
