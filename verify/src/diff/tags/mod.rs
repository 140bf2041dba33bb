//! What changed between two tags, and which of the changes are regressions.

mod interface;
mod speed;

use std::collections::{BTreeMap, BTreeSet};

use modelcut_manifests::audit::Verdict;
use modelcut_manifests::fleet::bench::Bench;
use modelcut_manifests::fleet::{Band, table};
use modelcut_manifests::release::{Release, Standing, VariantRecord};
use modelcut_manifests::smoke::{Cost, Quality};
use schemars::JsonSchema;
use serde::Serialize;

pub use self::speed::{Timing, check_benches};
use super::Change;

/// An error that grows by less than this is within the rounding of another CPU.
const NEGLIGIBLE_ERROR: f64 = 1e-5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Aspect {
    Size,
    Quality,
    Speed,
    Interface,
    Fixes,
}

#[derive(Clone, Copy)]
pub struct Tolerances {
    /// As shares of the old value.
    pub growth: f64,
    pub error_growth: f64,
    pub slowdown: Band,
}

#[derive(Serialize, JsonSchema)]
pub struct TagDiff {
    pub tags: Change<String>,
    /// Those of the old tag in its order, and then the new ones.
    pub variants: Vec<VariantDiff>,
    /// Empty without a bench of each tag.
    pub timings: Vec<Timing>,
    /// What differs and is no regression.
    pub changes: Vec<String>,
    pub regressions: Vec<Finding>,
    /// What may have regressed, for all that the records show.
    pub unproved: Vec<Finding>,
}

#[derive(Serialize, JsonSchema)]
pub struct Finding {
    pub aspect: Aspect,
    pub detail: String,
}

/// A side is `None` where the tag lacks the variant, or did not measure it.
#[derive(Serialize, JsonSchema)]
pub struct VariantDiff {
    pub name: String,
    pub same_bytes: bool,
    pub bytes: Change<Option<u64>>,
    pub quality: Change<Option<Quality>>,
    /// From the smoke tests, which may have run on different machines.
    pub cost: Change<Option<Cost>>,
}

/// How far an artifact is from its reference: 0 for none, and more for worse.
pub fn error_of(quality: Quality) -> f64 {
    match quality {
        Quality::Cosine { mean, .. } => 1.0 - mean,
        Quality::Divergence { kl, .. } => kl,
        Quality::Answers { right, asked } => 1.0 - right as f64 / asked.max(1) as f64,
    }
}

impl TagDiff {
    /// `benches` must have passed [`check_benches`].
    pub fn between(releases: &Change<&Release>, benches: Option<&Change<Bench>>, tolerances: Tolerances) -> Self {
        let Change { old, new } = *releases;
        let mut diff = Self {
            tags: Change { old: old.tag.clone(), new: new.tag.clone() },
            variants: Vec::new(),
            timings: Vec::new(),
            changes: Vec::new(),
            regressions: Vec::new(),
            unproved: Vec::new(),
        };
        let (before, after) = (named_variants(old), named_variants(new));
        let added = after.iter().filter(|(name, _)| before.iter().all(|(other, _)| other != name));
        for (name, _) in before.iter().chain(added) {
            let find = |all: &[(String, _)]| all.iter().find(|(other, _)| other == name).map(|(_, variant)| *variant);
            diff.variant(name, Change { old: find(&before), new: find(&after) }, tolerances);
        }
        diff.speed(releases, benches, tolerances.slowdown);
        diff.surroundings(old, new);
        diff
    }

    fn regress(&mut self, aspect: Aspect, detail: String) {
        self.regressions.push(Finding { aspect, detail });
    }

    fn variant(&mut self, name: &str, sides: Change<Option<&VariantRecord>>, tolerances: Tolerances) {
        let quality = sides.map(|side| side.and_then(|variant| variant.smoke.as_ref()?.quality));
        match sides {
            Change { old: Some(old), new: Some(new) } => {
                let growth = new.bytes as f64 / old.bytes as f64 - 1.0;
                if growth > tolerances.growth {
                    self.regress(Aspect::Size, format!("{name} grew by {:.1}%", 100.0 * growth));
                }
                match (quality.old, quality.new) {
                    (Some(was), Some(is))
                        if error_of(is) > error_of(was) * (1.0 + tolerances.error_growth) + NEGLIGIBLE_ERROR =>
                    {
                        self.regress(Aspect::Quality, format!("{name} went from {was} to {is}"));
                    }
                    _ if old.standing() == Standing::Passed && new.standing() != Standing::Passed => {
                        self.regress(Aspect::Quality, format!("{name} had passed its test, and is now untested"));
                    }
                    (None, _) | (_, None) if old.sha256 != new.sha256 => {
                        let detail = format!("{name} has other bytes, and was not measured in both tags");
                        self.unproved.push(Finding { aspect: Aspect::Quality, detail });
                    }
                    _ => {}
                }
                self.interface(name, &old.export.interface, &new.export.interface);
            }
            Change { new: None, .. } => self.regress(Aspect::Interface, format!("{name} is gone")),
            Change { old: None, .. } => self.changes.push(format!("{name} is new")),
        }
        self.variants.push(VariantDiff {
            name: name.to_owned(),
            same_bytes: sides.old.map(|variant| variant.sha256) == sides.new.map(|variant| variant.sha256),
            bytes: sides.map(|side| side.map(|variant| variant.bytes)),
            quality,
            cost: sides.map(|side| side.and_then(|variant| variant.smoke.as_ref()?.cost)),
        });
    }

    /// The runtime, the checkpoints, the files beside the artifacts, and the fixes.
    fn surroundings(&mut self, old: &Release, new: &Release) {
        if old.runtime.pin.commit != new.runtime.pin.commit {
            self.changes.push(format!("{} -> {}", old.runtime, new.runtime));
        }
        for receipt in new.builds.iter().map(|build| &build.receipt) {
            if old.builds.iter().all(|earlier| earlier.receipt.outputs != receipt.outputs) {
                self.changes.push(format!(
                    "the build of {} for {} is new, or has other binaries",
                    receipt.name, receipt.target
                ));
            }
        }
        let mut shared = BTreeSet::from([table::FILE_NAME]);
        for model in &new.models {
            let Some(earlier) = old.models.iter().find(|earlier| earlier.name == model.name) else { continue };
            if earlier.source.files != model.source.files {
                self.changes.push(format!(
                    "{} is made from another checkpoint, so its outputs may mean something else",
                    model.name
                ));
            }
            shared
                .extend(old.files.keys().chain(new.files.keys()).filter(|path| model.needs(path)).map(String::as_str));
        }
        for path in shared {
            match (old.files.get(path), new.files.get(path)) {
                (was, is) if was == is => {}
                (None, _) => self.changes.push(format!("{path} is new")),
                (_, None) => self.regress(Aspect::Interface, format!("{path} is gone")),
                _ => self.changes.push(format!("{path} differs")),
            }
        }

        let (before, after) = (verdicts(old), verdicts(new));
        for (check, &was) in &before {
            let is = after.get(check).copied().unwrap_or(Verdict::NotApplicable);
            let detail = format!("{check}: {was} -> {is}");
            if is > was.max(Verdict::Present) {
                self.regress(Aspect::Fixes, detail);
            } else if (was, is) == (Verdict::Present, Verdict::NotApplicable) {
                // Its backend may have been dropped, or may no longer be recognised.
                self.unproved.push(Finding { aspect: Aspect::Fixes, detail });
            } else if is != was {
                self.changes.push(detail);
            }
        }
        for (check, is) in after.iter().filter(|(check, is)| **is > Verdict::Present && !before.contains_key(*check)) {
            let detail = format!("{check} is {is}, and the old tag was not judged on it");
            self.unproved.push(Finding { aspect: Aspect::Fixes, detail });
        }
    }
}

fn named_variants(release: &Release) -> Vec<(String, &VariantRecord)> {
    let variants = release.models.iter().flat_map(|model| model.variants.iter().map(move |variant| (model, variant)));
    variants
        .map(|(model, variant)| (format!("{} {} {}", model.name, variant.backend, variant.precision), variant))
        .collect()
}

/// Each check's worst verdict over all packages, whose names change from tag to tag.
fn verdicts(release: &Release) -> BTreeMap<&String, Verdict> {
    let mut worst = BTreeMap::new();
    let audits = release.audits.iter().chain(release.builds.iter().map(|build| &build.audit));
    for (check, &verdict) in audits.flat_map(|audit| &audit.checks) {
        worst.entry(check).and_modify(|known: &mut Verdict| *known = verdict.max(*known)).or_insert(verdict);
    }
    worst
}
