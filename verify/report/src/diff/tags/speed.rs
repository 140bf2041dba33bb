//! Changes in speed. Two smoke tests may have run on different machines, so only two benches on one are evidence.

use std::collections::BTreeMap;

use modelcut_manifests::fleet::Band;
use modelcut_manifests::fleet::bench::{Bench, Outcome, Run};
use modelcut_manifests::release::Release;

use super::{Aspect, Change, Finding, TagDiff, Timing};

/// Each bench must be of its tag's files, and both must be of one machine.
pub fn check_benches(releases: &Change<&Release>, benches: &Change<Bench>) -> Result<(), String> {
    for (release, bench) in [(releases.old, &benches.old), (releases.new, &benches.new)] {
        let is_foreign = |run: &&Run| release.files.values().all(|file| file.sha256 != run.sha256);
        if let Some(run) = bench.runs.iter().find(is_foreign) {
            return Err(format!("{} has no {} with the digest that was timed", release.tag, name(run)));
        }
    }
    let machines =
        benches.map(|Bench { machine, .. }| format!("{} ({}, {} cores)", machine.name, machine.cpu, machine.cores));
    if machines.old != machines.new {
        return Err(format!("one was timed on {}, and the other on {}", machines.old, machines.new));
    }
    match (&benches.old.machine.gpu, &benches.new.machine.gpu) {
        (Some(old), Some(new)) if old != new => Err(format!("one was timed on {old}, and the other on {new}")),
        _ => Ok(()),
    }
}

impl TagDiff {
    pub(super) fn speed(&mut self, releases: &Change<&Release>, benches: Option<&Change<Bench>>, band: Band) {
        // A variant is settled if it was timed before, and each of those runs can be compared with a new one.
        let mut settled = BTreeMap::new();
        if let Some(Change { old: earlier, new: later }) = benches {
            for old in &earlier.runs {
                let is_compared = successor(old, later).is_some_and(|new| self.compare(old, new, band));
                *settled.entry(name(old)).or_insert(true) &= is_compared;
            }
        }
        // The same bytes on the same code need no clock.
        let code = releases.map(|release| {
            let tested_on = release.builds.iter().map(|build| &build.receipt).filter(|receipt| receipt.smoke.is_some());
            (
                (&release.runtime.pin, &release.runtime.litert_lm),
                &release.runtime.backend_libraries,
                Vec::from_iter(release.shipped.iter().flat_map(|it| &it.libraries).map(|library| library.sha256)),
                Vec::from_iter(tested_on.map(|receipt| &receipt.outputs)),
            )
        });
        let in_both = self.variants.iter().filter(|variant| variant.bytes.old.and(variant.bytes.new).is_some());
        let in_doubt = in_both.filter(|variant| {
            !(settled.get(&variant.name) == Some(&true) || variant.same_bytes && code.old == code.new)
        });
        let words = "has other bytes or another runtime, and no steady time at every length from a bench of each tag";
        self.unproved
            .extend(in_doubt.map(|it| Finding { aspect: Aspect::Speed, detail: format!("{} {words}", it.name) }));
    }

    /// Whether the two show how the time has changed.
    fn compare(&mut self, old: &Run, new: &Run, band: Band) -> bool {
        let (name, at) = (name(old), old.length.map(|length| format!(" at {length} tokens")).unwrap_or_default());
        match (&old.outcome, &new.outcome) {
            (Outcome::Ok(_), Outcome::Error { error }) => {
                self.regress(Aspect::Speed, format!("{name} now fails{at}: {error}"));
            }
            (Outcome::Ok(was), Outcome::Ok(is)) if was.threads == is.threads && was.is_steady() && is.is_steady() => {
                if is.median_ms > was.median_ms && !band.ties(was.median_ms, is.median_ms) {
                    let ratio = is.median_ms / was.median_ms;
                    self.regress(Aspect::Speed, format!("{name} takes {ratio:.2}x the time{at}"));
                }
                let median_ms = Change { old: was.median_ms, new: is.median_ms };
                self.timings.push(Timing { name, length: new.length, median_ms });
            }
            _ => return false,
        }
        true
    }
}

/// The run that did the same work, or else the failure after which its variant ran no more.
fn successor<'a>(old: &Run, bench: &'a Bench) -> Option<&'a Run> {
    let own = || bench.runs.iter().filter(|new| name(new) == name(old));
    let same_work = own().find(|new| (new.length, &new.work) == (old.length, &old.work));
    same_work.or_else(|| own().find(|new| matches!(new.outcome, Outcome::Error { .. })))
}

fn name(run: &Run) -> String {
    format!("{} {} {}", run.model, run.backend, run.precision)
}
