//! Changes in speed. Two smoke tests may have run on different machines, so only two benches on one are evidence.

use modelcut_manifests::fleet::Band;
use modelcut_manifests::fleet::bench::{Bench, Outcome, Run};
use modelcut_manifests::release::Release;
use schemars::JsonSchema;
use serde::Serialize;

use super::{Aspect, Change, Finding, TagDiff};

#[derive(Serialize, JsonSchema)]
pub struct Timing {
    pub name: String,
    pub length: Option<u64>,
    pub median_ms: Change<f64>,
}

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
    Ok(())
}

impl TagDiff {
    pub(super) fn speed(&mut self, releases: &Change<&Release>, benches: Option<&Change<Bench>>, band: Band) {
        let mut settled = Vec::new();
        for (old, new) in benches.into_iter().flat_map(pairs) {
            let (name, at) = (name(new), new.length.map(|length| format!(" at {length} tokens")).unwrap_or_default());
            match (&old.outcome, &new.outcome) {
                (Outcome::Ok(_), Outcome::Error { error }) => {
                    self.regress(Aspect::Speed, format!("{name} now fails{at}: {error}"))
                }
                (Outcome::Ok(was), Outcome::Ok(is))
                    if was.threads == is.threads && was.is_steady() && is.is_steady() =>
                {
                    if is.median_ms > was.median_ms && !band.ties(was.median_ms, is.median_ms) {
                        self.regress(
                            Aspect::Speed,
                            format!("{name} takes {:.2}x the time{at}", is.median_ms / was.median_ms),
                        );
                    }
                    let median_ms = Change { old: was.median_ms, new: is.median_ms };
                    self.timings.push(Timing { name: name.clone(), length: new.length, median_ms });
                }
                _ => continue,
            }
            settled.push(name);
        }
        // The same bytes on the same code need no clock.
        let code = releases.map(|release| {
            let tested_on = release.builds.iter().map(|build| &build.receipt).filter(|receipt| receipt.smoke.is_some());
            (
                &release.runtime.pin,
                &release.runtime.backend_libraries,
                Vec::from_iter(tested_on.map(|receipt| &receipt.outputs)),
            )
        });
        let in_both = self.variants.iter().filter(|variant| variant.bytes.old.and(variant.bytes.new).is_some());
        let in_doubt =
            in_both.filter(|variant| !(settled.contains(&variant.name) || variant.same_bytes && code.old == code.new));
        let detail =
            |name| format!("{name} has other bytes or another runtime, and no steady time from a bench of each tag");
        self.unproved.extend(in_doubt.map(|variant| Finding { aspect: Aspect::Speed, detail: detail(&variant.name) }));
    }
}

/// The runs that did the same work.
fn pairs(benches: &Change<Bench>) -> impl Iterator<Item = (&Run, &Run)> {
    let key = |run: &Run| (name(run), run.length, run.work.clone());
    benches
        .new
        .runs
        .iter()
        .filter_map(move |new| Some((benches.old.runs.iter().find(|old| key(old) == key(new))?, new)))
}

fn name(run: &Run) -> String {
    format!("{} {} {}", run.model, run.backend, run.precision)
}
