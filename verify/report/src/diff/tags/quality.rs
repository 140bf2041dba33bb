//! Changes in quality, on each runtime. A file's first run says nothing of the library that an app ships.

use modelcut_manifests::release::{Release, RunRecord, ShippedRecord, Standing, VariantRecord};
use modelcut_manifests::smoke::Quality;

use super::fixes::stem;
use super::{Aspect, Change, TagDiff};

/// An error that grows by less than this is within the rounding of another CPU.
const NEGLIGIBLE_ERROR: f64 = 1e-5;

/// A mean can hide one input that has gone wrong, so the worst counts too. It is one sample, and so has more room.
pub fn has_worsened(was: Quality, is: Quality, growth: f64) -> bool {
    let exceeds = |was: f64, is: f64, growth: f64| is > was * (1.0 + growth) + NEGLIGIBLE_ERROR;
    let (was, is) = (was.score(), is.score());
    let has_worse_input = was.worst_error.zip(is.worst_error).is_some_and(|(was, is)| exceeds(was, is, 4.0 * growth));
    was.name == is.name && (has_worse_input || exceeds(was.error, is.error, growth))
}

impl TagDiff {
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
                Some(later) => {
                    let worse =
                        quality(run).zip(quality(later)).filter(|&(was, is)| has_worsened(was, is, error_growth));
                    // Its own runtime's result is the variant's, and has been judged.
                    if let Some((was, is)) = worse.filter(|_| earlier.is_some()) {
                        self.regress(Aspect::Quality, format!("{name} on {} went from {was} to {is}", later.runtime));
                    }
                }
                // A tag of 0.1.0 had one run, on its own runtime.
                None if is.runs.is_empty() && earlier.is_none() => {}
                None => {
                    let unhosted =
                        new.shipped.iter().filter(|later| earlier.is_some_and(|it| succeeds(later, it, old)));
                    let reasons = heirs.map(|later| &later.not_run).chain(unhosted.map(|later| &later.not_hosted));
                    let reason = reasons.flatten().next().map_or("the new tag has no such runtime", String::as_str);
                    self.regress(
                        Aspect::Quality,
                        format!("{name} ran on {}, and no longer does: {reason}", run.runtime),
                    );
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
