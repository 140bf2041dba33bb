//! Changes in one variant.

use std::mem::discriminant;

use modelcut_manifests::release::{FileRecord, ModelRecord, Release, Standing, VariantRecord};

use super::{Aspect, Change, TagDiff, Tolerances, VariantDiff};

/// A variant, with the files that an app downloads for it.
pub struct Download<'a> {
    pub name: String,
    release: &'a Release,
    variant: &'a VariantRecord,
    parts: Vec<FileRecord>,
    /// Of the tokenizer and the like.
    shared_bytes: u64,
}

impl<'a> Download<'a> {
    pub fn all(release: &'a Release) -> Vec<Self> {
        let of_model = |model: &'a ModelRecord| {
            let shared_bytes = release.files.iter().filter(|(path, _)| model.needs(path)).map(|(_, it)| it.bytes).sum();
            model.variants.iter().map(move |variant| {
                let parts = variant.parts().filter_map(|(_, path)| release.files.get(&path).copied()).collect();
                Self { name: model.label(variant), release, variant, parts, shared_bytes }
            })
        };
        release.models.iter().flat_map(of_model).collect()
    }

    fn bytes(&self) -> u64 {
        self.variant.bytes + self.parts.iter().map(|file| file.bytes).sum::<u64>()
    }
}

impl TagDiff {
    pub(super) fn variant(&mut self, name: &str, sides: Change<Option<&Download>>, tolerances: Tolerances) {
        let smoke = sides.map(|side| side.and_then(|it| it.variant.smoke.as_ref()));
        let same_bytes = sides.map(|side| side.map(|it| (it.variant.sha256, &it.parts))).is_same();
        let quality = smoke.map(|smoke| smoke.and_then(|smoke| smoke.quality));
        match sides {
            Change { old: Some(old), new: Some(new) } => {
                self.replacement(name, &Change { old, new }, tolerances);
                let has_passed = Change { old, new }.map(|side| side.variant.standing() == Standing::Passed);
                let is_measured_alike =
                    quality.old.zip(quality.new).is_some_and(|(a, b)| discriminant(&a) == discriminant(&b));
                if has_passed.old && !has_passed.new {
                    self.regress(Aspect::Quality, format!("{name} had passed its test, and is now untested"));
                } else if !is_measured_alike && !same_bytes {
                    self.doubt(
                        Aspect::Quality,
                        format!("{name} has other bytes, and was not measured alike in both tags"),
                    );
                }
                if has_passed.old && has_passed.new {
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

    /// An app now downloads `new` where it downloaded `old`.
    pub(super) fn replacement(&mut self, name: &str, sides: &Change<&Download>, tolerances: Tolerances) {
        let quality = sides.map(|it| it.variant.smoke.as_ref()?.quality);
        self.quality(name, quality.old, quality.new, tolerances.error_growth);
        let sizes = [
            ("", sides.map(|it| it.bytes())),
            (", with the files beside it,", sides.map(|it| it.bytes() + it.shared_bytes)),
        ];
        let growths = sizes.map(|(what, Change { old, new })| (what, new as f64 / old as f64 - 1.0));
        if let Some((what, growth)) = growths.into_iter().find(|(_, growth)| *growth > tolerances.growth) {
            self.regress(Aspect::Size, format!("{name}{what} grew by {:.1}%", 100.0 * growth));
        }
    }
}
