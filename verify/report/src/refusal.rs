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
const REASON: &str = "Accepted until a fixed version ships.";

/// The evidence for the checks that object, and for no other.
pub fn evidence(audit: &Audit) -> String {
    let section = |check: &Check| {
        let item = |item: &Item| item.outline(few(item.lines.clone()));
        let items = Vec::from_iter(check.objecting());
        let more = (items.len() > SHOWN).then(|| format!("and {} more", items.len() - SHOWN));
        let lines = items.into_iter().take(SHOWN).flat_map(item).chain(more);
        Section::new(format!("{} in {}", check.id, audit.target.name), lines)
    };
    plain(&Vec::from_iter(outline::checks(audit).iter().map(section)))
}

/// One fix that objects, over all the packages.
struct Lack<'a> {
    rule: &'a Rule,
    verdict: Verdict,
    abis: BTreeSet<&'a str>,
    /// The file names of the libraries that lack it. `None` stands for a part of a runtime.
    libraries: BTreeSet<Option<&'a str>>,
}

/// What each lack means, and then the text that waives them all, as tables named `table` for `file`.
///
/// Empty if it has nothing to add to the objections.
pub fn remedy<'a>(audits: impl IntoIterator<Item = &'a Audit>, table: &str, file: &str) -> String {
    let (mut lacks, mut sections) = (BTreeMap::<&str, Lack>::new(), Vec::new());
    for audit in audits.into_iter().filter(|audit| audit.status != Status::Pass) {
        for check in outline::checks(audit).iter().filter(|check| check.rule.upstream.is_some()) {
            for item in check.objecting() {
                let (rule, verdict, (abis, libraries)) = (check.rule, item.verdict, Default::default());
                let lack = lacks.entry(check.id).or_insert(Lack { rule, verdict, abis, libraries });
                let is_runtime = audit.binaries.iter().any(|it| it.path == item.path && !it.components.is_empty());
                lack.verdict = lack.verdict.max(item.verdict);
                lack.abis.insert(item.abi);
                lack.libraries.insert(item.path.rsplit(['/', '!']).next().filter(|_| !is_runtime));
            }
        }
        let title = format!("A part of {} could not be read, and no waiver covers that", audit.target.name);
        sections.push(Section::new(title, few(outline::gaps(audit))));
    }
    let (mut waivers, expires) = (String::new(), Waiver::today().saturating_add(WAIVER_DAYS.days()));
    for (id, Lack { rule, verdict, abis, libraries }) in lacks {
        let lines = [rule.symptom.clone(), format!("Devices: {}.", rule.devices.join("; "))];
        let title = format!("{id} is {verdict} on {}", Vec::from_iter(abis).join(", "));
        sections.push(Section::new(title, lines.into_iter().chain(rule.upstream.clone())));
        // Excusing one of an app's other libraries must not excuse the next one too.
        let is_narrow = !libraries.contains(&None) && libraries.len() <= SHOWN;
        for library in if is_narrow { libraries } else { BTreeSet::from([None]) } {
            let path = library.map(|name| format!("*{name}"));
            let waiver = Waiver { fix: id.to_owned(), reason: REASON.to_owned(), expires, path };
            waivers += &format!("\n{}", waiver.as_table(table));
        }
    }
    let advice = format!("Move to a version that has what is missing. To ship without it, add this to {file}:");
    let advice = if waivers.is_empty() { String::new() } else { format!("\n{}\n", one_line(&advice)) };
    format!("{}{advice}{waivers}", plain(&sections))
}

fn few(mut lines: Vec<String>) -> Vec<String> {
    let more = lines.drain(SHOWN.min(lines.len())..).count();
    lines.extend((more > 0).then(|| format!("and {more} more")));
    lines
}
