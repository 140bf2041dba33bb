//! What changed between two tags, and which of the changes are regressions.

mod defaults;
mod fixes;
mod interface;
mod runs;
mod space;
mod speed;

use std::collections::BTreeSet;
use std::mem::discriminant;

use modelcut_bundle::Bundle;
use modelcut_formats::gguf::projector_path;
use modelcut_formats::settings;
use modelcut_io::Error;
use modelcut_manifests::fleet::bench::Bench;
use modelcut_manifests::fleet::{Band, table};
use modelcut_manifests::release::{FileRecord, ModelRecord, Release, Standing, VariantRecord};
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

/// A variant, with the files that an app downloads for it.
struct Download<'a> {
    name: String,
    release: &'a Release,
    variant: &'a VariantRecord,
    projector: Option<FileRecord>,
    /// Of the tokenizer and the like.
    shared_bytes: u64,
}

impl<'a> Download<'a> {
    fn all(release: &'a Release) -> Vec<Self> {
        let of_model = |model: &'a ModelRecord| {
            let shared_bytes = release.files.iter().filter(|(path, _)| model.needs(path)).map(|(_, it)| it.bytes).sum();
            model.variants.iter().map(move |variant| {
                let projector = release.files.get(&*projector_path(variant.file.as_ref()).to_string_lossy()).copied();
                Self { name: model.label(variant), release, variant, projector, shared_bytes }
            })
        };
        release.models.iter().flat_map(of_model).collect()
    }

    fn bytes(&self) -> u64 {
        self.variant.bytes + self.projector.map_or(0, |file| file.bytes)
    }
}

impl TagDiff {
    /// `benches` must have passed [`check_benches`].
    pub fn between(
        bundles: &Change<&Bundle>,
        benches: Option<&Change<Bench>>,
        tolerances: Tolerances,
    ) -> Result<Self, Error> {
        let releases = &bundles.map(|bundle| bundle.release());
        let Change { old, new } = *releases;
        let mut diff = Self {
            tags: Change { old: old.tag.clone(), new: new.tag.clone() },
            variants: Vec::new(),
            timings: Vec::new(),
            changes: Vec::new(),
            regressions: Vec::new(),
            unproved: Vec::new(),
        };
        let downloads = releases.map(|release| Download::all(release));
        let added = downloads.new.iter().filter(|new| downloads.old.iter().all(|old| old.name != new.name));
        for Download { name, .. } in downloads.old.iter().chain(added) {
            diff.variant(name, downloads.map(|side| side.iter().find(|it| it.name == *name)), tolerances);
        }
        for model in &new.models {
            if let Some(earlier) = old.models.iter().find(|earlier| earlier.name == model.name) {
                diff.space(&Change { old: (bundles.old, earlier), new: (bundles.new, model) })?;
            }
        }
        diff.speed(releases, benches, tolerances.slowdown);
        diff.surroundings(old, new);
        diff.defaults(bundles)?;
        diff.fixes(releases);
        Ok(diff)
    }

    fn regress(&mut self, aspect: Aspect, detail: String) {
        self.regressions.push(Finding { aspect, detail });
    }

    fn doubt(&mut self, aspect: Aspect, detail: String) {
        self.unproved.push(Finding { aspect, detail });
    }

    fn variant(&mut self, name: &str, sides: Change<Option<&Download>>, tolerances: Tolerances) {
        let smoke = sides.map(|side| side.and_then(|it| it.variant.smoke.as_ref()));
        let same_bytes = sides.map(|side| side.map(|it| (it.variant.sha256, it.projector))).is_same();
        let quality = smoke.map(|smoke| smoke.and_then(|smoke| smoke.quality));
        match sides {
            Change { old: Some(old), new: Some(new) } => {
                self.size(name, &Change { old, new }, tolerances.growth);
                match (quality.old, quality.new) {
                    (Some(was), Some(is)) if has_worsened(was, is, tolerances.error_growth) => {
                        self.regress(Aspect::Quality, format!("{name} went from {was} to {is}"));
                    }
                    _ if old.variant.standing() == Standing::Passed && new.variant.standing() != Standing::Passed => {
                        self.regress(Aspect::Quality, format!("{name} had passed its test, and is now untested"));
                    }
                    (Some(was), Some(is)) if discriminant(&was) == discriminant(&is) => {}
                    _ if !same_bytes => {
                        self.doubt(
                            Aspect::Quality,
                            format!("{name} has other bytes, and was not measured alike in both tags"),
                        );
                    }
                    _ => {}
                }
                if [old, new].iter().all(|side| side.variant.standing() == Standing::Passed) {
                    self.runs(name, &Change { old, new }.map(|it| (it.release, it.variant)), tolerances.error_growth);
                }
                self.interface(name, &old.variant.export.interface, &new.variant.export.interface);
            }
            Change { new: None, .. } => self.regress(Aspect::Interface, format!("{name} is gone")),
            Change { old: None, .. } => self.changes.push(format!("{name} is new")),
        }
        let (bytes, cost) = (sides.map(|side| side.map(Download::bytes)), smoke.map(|it| it.and_then(|it| it.cost)));
        self.variants.push(VariantDiff { name: name.to_owned(), same_bytes, bytes, quality, cost });
    }

    fn size(&mut self, name: &str, sides: &Change<&Download>, tolerance: f64) {
        let sizes = [
            ("", sides.map(|it| it.bytes())),
            (", with the files beside it,", sides.map(|it| it.bytes() + it.shared_bytes)),
        ];
        let growths = sizes.map(|(what, Change { old, new })| (what, new as f64 / old as f64 - 1.0));
        if let Some((what, growth)) = growths.into_iter().find(|(_, growth)| *growth > tolerance) {
            self.regress(Aspect::Size, format!("{name}{what} grew by {:.1}%", 100.0 * growth));
        }
    }

    /// The runtime, the checkpoints, and the files beside the artifacts.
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
                self.changes.push(format!("{} is made from another checkpoint", model.name));
            }
            shared
                .extend(old.files.keys().chain(new.files.keys()).filter(|path| model.needs(path)).map(String::as_str));
        }
        for path in shared {
            match (old.files.get(path), new.files.get(path)) {
                (was, is) if was == is => {}
                (None, _) => self.changes.push(format!("{path} is new")),
                (_, None) => self.regress(Aspect::Interface, format!("{path} is gone")),
                _ if path.ends_with(&format!("/{}", settings::LABELS)) => {
                    self.regress(Aspect::Interface, format!("{path} differs, so a class may mean something else"));
                }
                _ => self.changes.push(format!("{path} differs")),
            }
        }
    }
}

/// A mean can hide one input that has gone wrong, so the worst counts too. It is one sample, and so has more room.
fn has_worsened(was: Quality, is: Quality, growth: f64) -> bool {
    let exceeds = |was: f64, is: f64, growth: f64| is > was * (1.0 + growth) + NEGLIGIBLE_ERROR;
    match (was, is) {
        (Quality::Cosine { min: was, .. }, Quality::Cosine { min: is, .. })
            if exceeds(1.0 - was, 1.0 - is, 4.0 * growth) =>
        {
            true
        }
        _ => discriminant(&was) == discriminant(&is) && exceeds(error_of(was), error_of(is), growth),
    }
}
