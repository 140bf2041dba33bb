//! What audits prove of the runtime on a device, which is how a rule lifts by itself.

use std::collections::{BTreeMap, BTreeSet};

use modelcut_manifests::audit::{Audit, Binary, Verdict};
use modelcut_manifests::fleet::table::Inference;
use modelcut_manifests::fleet::{Facts, Test, When, fact};

use crate::rules::Rules;

/// Stands for the audited runtime where it has no single version. No range of versions holds it.
pub(crate) const AS_AUDITED: &str = "as audited";

/// Each runtime's version, and each fix's worst verdict.
pub fn runtime_facts(audits: &[Audit]) -> Facts {
    let checks: BTreeSet<&String> = audits.iter().flat_map(|audit| audit.checks.keys()).collect();
    let fixes = checks.into_iter().map(|check| (fact::fix(check), verdict(audits, check).to_string()));
    versions(audits).iter().map(version_fact).chain(fixes).collect()
}

/// Says of each of `runtimes` that the audited packages lack, that the app has none.
pub fn absences<'a>(audits: &[Audit], runtimes: impl IntoIterator<Item = &'a str>) -> Facts {
    let is_absent = |runtime: &&str| {
        let may_hold = |audit: &Audit| {
            audit.binaries.iter().any(|binary| binary.components.contains_key(*runtime))
                || audit.gaps.iter().any(|gap| gap.may_hide(Some(runtime)))
        };
        !audits.is_empty() && !audits.iter().any(may_hold)
    };
    runtimes.into_iter().filter(is_absent).map(|it| (fact::version_of(it), fact::NO_RUNTIME.to_owned())).collect()
}

/// An app that says nothing has the audited runtime. One that states another version has none of its fixes.
pub(crate) fn inferences(audits: &[Audit], rules: &Rules, absent: Facts) -> Vec<Inference> {
    let versions = versions(audits);
    let then: Facts = versions.iter().map(version_fact).chain(absent).collect();
    let mut inferences = Vec::from_iter((!then.is_empty()).then(|| Inference { when: When::default(), then }));
    let fixes: BTreeMap<_, _> = rules.rules.iter().flat_map(|rule| &rule.lifted_by).map(|fix| (&fix.id, fix)).collect();
    for (id, fix) in fixes {
        let verdict = verdict(audits, id);
        let when = match fix.component.as_deref().map(|runtime| (runtime, versions.get(runtime))) {
            Some((_, None)) => continue,
            Some((runtime, Some(found))) => {
                let readable = found.iter().copied().filter(|version| *version != Binary::UNKNOWN);
                When::of(&fact::version_of(runtime), Test::is(readable.chain([AS_AUDITED])))
            }
            None => When::default(),
        };
        inferences.push(Inference { when, then: Facts::from([(fact::fix(id), verdict.to_string())]) });
    }
    inferences
}

/// An audit that did not look for the fix leaves it unknown.
fn verdict(audits: &[Audit], check: &str) -> Verdict {
    Verdict::worst(audits.iter().map(|audit| audit.checks.get(check).copied().unwrap_or(Verdict::Unknown)))
}

fn versions(audits: &[Audit]) -> BTreeMap<&str, BTreeSet<&str>> {
    let mut versions: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
    for (runtime, version) in audits.iter().flat_map(|audit| &audit.binaries).flat_map(|binary| &binary.components) {
        versions.entry(runtime).or_default().insert(version);
    }
    for (runtime, found) in &mut versions {
        let is_hidden = audits.iter().flat_map(|audit| &audit.gaps).any(|gap| gap.may_hide(Some(runtime)));
        found.extend(is_hidden.then_some(Binary::UNKNOWN));
    }
    versions
}

fn version_fact((runtime, versions): (&&str, &BTreeSet<&str>)) -> (String, String) {
    let only = versions.first().filter(|only| versions.len() == 1 && **only != Binary::UNKNOWN);
    (fact::version_of(runtime), only.map_or(AS_AUDITED, |only| only).to_owned())
}
