//! What changed between two tags, and which of the changes are regressions.

mod contents;
mod defaults;
mod findings;
mod fixes;
mod interface;
mod quality;
mod space;
mod speed;
mod variants;

use std::collections::BTreeSet;

use modelcut_bundle::Bundle;
use modelcut_io::Error;
use modelcut_manifests::fleet::bench::Bench;
use modelcut_manifests::fleet::table;
use modelcut_manifests::release::{ModelRecord, Release};

pub use self::findings::{Aspect, Finding, TagDiff, Timing, Tolerances, VariantDiff};
pub use self::speed::check_benches;
use self::variants::Download;
use super::Change;

impl TagDiff {
    /// `benches` must have passed [`check_benches`].
    pub fn between(
        bundles: &Change<&Bundle>,
        benches: Option<&Change<Bench>>,
        tolerances: Tolerances,
    ) -> Result<Self, Error> {
        let releases = &bundles.map(|bundle| bundle.release());
        let Change { old, new } = *releases;
        let mut diff = Self { tags: releases.map(|release| release.tag.clone()), ..Self::default() };
        let downloads = releases.map(|release| Download::all(release));
        let added = downloads.new.iter().filter(|new| downloads.old.iter().all(|old| old.name != new.name));
        for Download { name, .. } in downloads.old.iter().chain(added) {
            diff.variant(name, downloads.map(|side| side.iter().find(|it| it.name == *name)), tolerances);
        }
        for models in kept_models(old, new) {
            let sides = Change { old: (bundles.old, models.old), new: (bundles.new, models.new) };
            diff.space(&sides)?;
            diff.contents(&sides)?;
        }
        diff.speed(releases, benches, tolerances.slowdown);
        diff.surroundings(old, new);
        diff.defaults(&bundles.try_map(|bundle| bundle.defaults())?, &downloads, tolerances);
        diff.fixes(releases);
        Ok(diff)
    }

    /// The runtime, the checkpoints, and the files beside the artifacts.
    fn surroundings(&mut self, old: &Release, new: &Release) {
        if (&old.runtime.pin.commit, &old.runtime.litert_lm) != (&new.runtime.pin.commit, &new.runtime.litert_lm) {
            self.changes.push(format!("{} -> {}", old.runtime, new.runtime));
        }
        for receipt in new.builds.iter().map(|build| &build.receipt) {
            if old.builds.iter().all(|earlier| earlier.receipt.outputs != receipt.outputs) {
                let (name, target) = (&receipt.name, &receipt.target);
                self.changes.push(format!("the build of {name} for {target} is new, or has other binaries"));
            }
        }
        let mut shared = BTreeSet::from([table::FILE_NAME]);
        for Change { old: earlier, new: model } in kept_models(old, new) {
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
                _ if holds_labels(path) => {
                    self.regress(Aspect::Interface, format!("{path} differs, so a class may mean something else"));
                }
                _ => self.changes.push(format!("{path} differs")),
            }
        }
    }
}

/// The models that both tags have.
fn kept_models<'a>(old: &'a Release, new: &'a Release) -> impl Iterator<Item = Change<&'a ModelRecord>> {
    new.models.iter().filter_map(|new| Some(Change { old: old.models.iter().find(|old| old.name == new.name)?, new }))
}

/// Whether a file has the names of classes, as `labels.json` does. A prebuilt model's files have any names.
fn holds_labels(path: &str) -> bool {
    let name = path.split_once('/').unwrap_or_default().1.to_lowercase();
    ["label", "class", "synset"].iter().any(|word| name.contains(word))
}
