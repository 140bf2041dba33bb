//! The files that a publication consists of.

use std::path::{Path, PathBuf};
use std::{env, fs};

use modelcut_io::disk::{self, Scratch};
use modelcut_io::progress::Silent;
use modelcut_io::{AtPath, Error};
use modelcut_manifests::Digest;
use modelcut_manifests::manifest::Tag;
use modelcut_manifests::release::{self, FileRecord};

use crate::Bundle;

pub struct Tree {
    pub(super) tag: String,
    pub(super) files: Vec<File>,
    _bundle: Bundle,
    _added: Scratch,
}

pub struct File {
    pub(super) name: String,
    pub(super) source: PathBuf,
    pub(super) sha256: Digest,
    pub(super) bytes: u64,
}

impl Tree {
    /// A bundle's files and, if it was made before bundles held them, the `config.json` files.
    pub fn of(bundle: Bundle) -> Result<Self, Error> {
        // The tag becomes part of a path or of a URL.
        let tag = bundle.release().tag.parse::<Tag>();
        let tag = tag.map_err(|cause| Error::new(release::FILE_NAME, cause, "do not trust it"))?.to_string();
        let file = |name: String, root: &Path, FileRecord { sha256, bytes }| File {
            source: root.join(&name),
            name,
            sha256,
            bytes,
        };
        let mut files: Vec<File> = bundle.files().into_iter().map(|(name, it)| file(name, bundle.root(), it)).collect();

        let added = Scratch::within(&env::temp_dir())?;
        for (name, text) in bundle.later_configs() {
            let config = file(name, added.path(), FileRecord::of(&text));
            disk::create_parent(&config.source)?;
            fs::write(&config.source, text).at(&config.source)?;
            files.push(config);
        }
        files.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(Self { tag, files, _bundle: bundle, _added: added })
    }

    pub(super) fn file(&self, name: &str) -> Option<&File> {
        self.files.iter().find(|file| file.name == name)
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.file(name).is_some()
    }

    /// From the folder that holds the tags.
    pub(super) fn path_of(&self, file: &File) -> String {
        format!("{}/{}", self.tag, file.name)
    }

    /// Of every file's name and bytes.
    pub(super) fn digest(&self) -> Digest {
        Digest::of(String::from_iter(self.files.iter().map(|file| format!("{}  {}\n", file.sha256, file.name))))
    }

    pub(super) fn bytes(&self) -> u64 {
        self.files.iter().map(|file| file.bytes).sum()
    }
}

impl File {
    pub(super) fn require_unchanged(&self) -> Result<(), Error> {
        if disk::sha256(&self.source, &Silent)? == self.sha256 { Ok(()) } else { Err(self.changed()) }
    }

    pub(super) fn changed(&self) -> Error {
        Error::new(self.source.display(), "changed while it was being published", "verify the bundle, and run again")
    }
}
