//! The files that follow from a release's record, each of which lists those before it.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use modelcut_io::{AtPath, Error};
use modelcut_manifests::release::{self, FileRecord, Release};

use crate::files::read_defaults;
use crate::sign::{self, SigningKey};
use crate::{app_configs, attest, checksum};

/// Those that must be made again if any other file changes.
pub(super) const NAMES: [&str; 3] = [release::BOM, release::PROVENANCE, release::SUMS];

pub(super) struct Derived {
    pub texts: BTreeMap<String, String>,
    release: Release,
}

impl Derived {
    /// `release` lists all the other files, which lie under `root`.
    pub fn of(release: Release, root: &Path) -> Result<Self, Error> {
        let mut this = Self { texts: BTreeMap::new(), release };
        if !this.release.files.contains_key(release::CONFIG) {
            let configs = app_configs::configs(&this.release, &read_defaults(root)?, root);
            configs.into_iter().for_each(|(name, text)| this.add(&name, text));
        }
        this.add(release::BOM, format!("{:#}\n", attest::bill_of_materials(&this.release)));
        this.add(release::PROVENANCE, format!("{:#}\n", attest::provenance(&this.release)));
        this.add(release::SUMS, attest::sums(&this.release.files));
        this.add(release::FILE_NAME, checksum::text(&this.release).map_err(io::Error::from).at(release::FILE_NAME)?);
        Ok(this)
    }

    /// Over every file.
    pub fn signature(&self, key: &SigningKey) -> String {
        let digests = self.release.files.iter().map(|(name, file)| (name.clone(), file.sha256)).collect();
        sign::sign(&self.release.tag, &digests, key)
    }

    fn add(&mut self, name: &str, text: String) {
        self.release.files.insert(name.to_owned(), FileRecord::of(&text));
        self.texts.insert(name.to_owned(), text);
    }
}
