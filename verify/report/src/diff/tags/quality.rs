//! Changes in quality, on each runtime. A file's first run says nothing of the library that an app ships.

use modelcut_manifests::release::{Release, RunRecord, ShippedRecord, Standing, VariantRecord};
use modelcut_manifests::smoke::Quality;

use super::fixes::stem;
use super::{Aspect, Change, TagDiff};

/// An error that grows by less than this is within the rounding of another CPU.
const NEGLIGIBLE_ERROR: f64 = 1e-5;

impl TagDiff {
    /// A mean can hide one input that has gone wrong, so the worst counts too. It is one sample, and so has more room.
    pub(super) fn quality(&mut self, name: &str, old: Option<Quality>, new: Option<Quality>, growth: f64) {
        let Some((old, new)) = old.zip(new) else { return };
        let exceeds = |was: f64, is: f64, growth: f64| is > was * (1.0 + growth) + NEGLIGIBLE_ERROR;
        let (was, is) = (old.score(), new.score());
        let has_worse_input = was.worst_error.zip(is.worst_error).is_some_and(|(a, b)| exceeds(a, b, 4.0 * growth));
        if was.name == is.name && (has_worse_input || exceeds(was.error, is.error, growth)) {
            self.regress(Aspect::Quality, format!("{name} went from {old} to {new}"));
        }
    }

    /// Both variants have passed their tests.
    pub(super) fn runs(&mut self, name: &str, sides: &Change<(&Release, &VariantRecord)>, error_growth: f64) {
        let Change { old: (old, was), new: (new, is) } = *sides;
        for run in was.runs.iter().filter(|run| run.standing() == Standing::Passed) {
            let earlier = shipped(old, run);
            let heirs = is.runs.iter().filter(|later| match (earlier, shipped(new, later)) {
                (Some(earlier), Some(later)) => succeeds(later, earlier, old),
                (earlier, later) => earlier.is_none() && later.is_none(),
            });
            let quality = |run: &RunRecord| run.smoke.as_ref()?.quality;
            match heirs.clone().find(|later| later.standing() == Standing::Passed) {
                // Its own runtime's result is the variant's, and has been judged.
                Some(_) if earlier.is_none() => {}
                Some(it) => self.quality(&format!("{name} on {}", it.runtime), quality(run), quality(it), error_growth),
                // A tag of 0.1.0 had one run, on its own runtime.
                None if is.runs.is_empty() && earlier.is_none() => {}
                None => {
                    let unhosted =
                        new.shipped.iter().filter(|later| earlier.is_some_and(|it| succeeds(later, it, old)));
                    let reasons = heirs.map(|later| &later.not_run).chain(unhosted.map(|later| &later.not_hosted));
                    let reason = reasons.flatten().next().map_or("the new tag has no such runtime", String::as_str);
                    let detail = format!("{name} ran on {}, and no longer does: {reason}", run.runtime);
                    self.regress(Aspect::Quality, detail);
                }
            }
        }
    }
}

fn shipped<'a>(release: &'a Release, run: &RunRecord) -> Option<&'a ShippedRecord> {
    release.shipped.iter().find(|shipped| shipped.name == run.runtime)
}

/// The same ABI of the same package, in any version, or of one that is new since `old`.
fn succeeds(later: &ShippedRecord, earlier: &ShippedRecord, old: &Release) -> bool {
    let is_namesake = |other: &ShippedRecord| stem(&other.package) == stem(&later.package);
    later.abi.as_ref().is_none_or(|abi| Some(abi) == earlier.abi.as_ref())
        && (is_namesake(earlier) || !old.shipped.iter().any(is_namesake))
}
