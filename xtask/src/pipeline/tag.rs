//! Where a release goes, and the rule that a tag once made is never changed.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::{Context, Result};
use modelcut_artifacts::bundle::{Bundle, Draft, Sealed};
use modelcut_artifacts::progress::Progress;
use modelcut_manifests::Digest;
use modelcut_manifests::manifest::Tag;
use modelcut_manifests::release::{FileRecord, SMOKE_CASES};
use serde::Serialize;

#[derive(Clone, Serialize)]
pub struct Destination {
    pub tag: Tag,
    #[serde(skip)]
    pub out: PathBuf,
    pub folder: PathBuf,
    pub zip: PathBuf,
}

/// The forms of a tag that are on disk: the folder, the zip, or both.
pub struct Existing {
    forms: Vec<(PathBuf, Bundle)>,
}

impl Destination {
    pub fn new(out: PathBuf, tag: Tag) -> Self {
        Self { folder: out.join(tag.to_string()), zip: out.join(format!("{tag}.zip")), tag, out }
    }

    pub fn is_taken(&self) -> bool {
        self.folder.exists() || self.zip.exists()
    }

    /// Fails if the name is taken by anything but an intact bundle.
    pub fn existing(&self, progress: &dyn Progress) -> Result<Option<Existing>> {
        let mut forms = Vec::new();
        for path in [&self.folder, &self.zip].into_iter().filter(|path| path.exists()) {
            let refusal = || format!("the tag {} is taken, and a tag is never overwritten", self.tag);
            forms.push((path.clone(), Bundle::open(path, progress).with_context(refusal)?));
        }
        Ok((!forms.is_empty()).then_some(Existing { forms }))
    }

    /// The folder's rename makes the tag. Returns `false`, having changed nothing, if another release got there first.
    pub fn create(&self, sealed: &Sealed) -> Result<bool> {
        let created = !self.is_taken() && sealed.place_folder(&self.folder)?;
        if created {
            // If the name is taken, a rerun has just packed this same folder.
            sealed.place_zip(&self.zip)?;
        }
        Ok(created)
    }

    /// Makes whichever form is absent from the one that is there, as after a kill between the two renames.
    pub fn complete(&self, existing: &Existing, progress: &dyn Progress) -> Result<()> {
        if let [(_, bundle)] = existing.forms.as_slice() {
            let sealed = Draft::reseal(bundle, &self.out, progress)?;
            sealed.place_folder(&self.folder)?;
            sealed.place_zip(&self.zip)?;
        }
        Ok(())
    }
}

impl Existing {
    pub fn was_cut_from(&self, manifest: Digest) -> bool {
        self.forms.iter().all(|(_, bundle)| bundle.release().manifest == manifest)
    }

    /// How the files that an app would load differ from `files`; empty if they are the same.
    pub fn differences(&self, files: &BTreeMap<String, FileRecord>) -> Vec<String> {
        let mut differences = BTreeMap::new();
        for (path, bundle) in &self.forms {
            let tagged = &bundle.release().files;
            let names: BTreeSet<&String> = tagged.keys().chain(files.keys()).collect();
            // Expected outputs are sums of floats, which another CPU rounds differently.
            for name in names.into_iter().filter(|name| name.rsplit('/').next() != Some(SMOKE_CASES)) {
                let change = match (tagged.get(name), files.get(name)) {
                    (old, new) if old == new => continue,
                    (None, _) => "lacks",
                    (_, None) => "also holds",
                    _ => "holds other bytes for",
                };
                differences.entry(name).or_insert_with(|| format!("{} {change} {name}", path.display()));
            }
        }
        differences.into_values().collect()
    }
}
