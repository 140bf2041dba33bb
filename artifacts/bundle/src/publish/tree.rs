//! The files that a publication consists of.

use std::path::PathBuf;

use modelcut_io::progress::Silent;
use modelcut_io::{Error, disk};
use modelcut_manifests::Digest;
use modelcut_manifests::lock::Pin;
use modelcut_manifests::manifest::Tag;
use modelcut_manifests::release::{self, FileRecord};

use crate::Bundle;

pub struct Tree {
    pub(super) tag: String,
    pub(super) files: Vec<File>,
    _bundle: Bundle,
}

pub struct File {
    pub(super) name: String,
    pub(super) source: PathBuf,
    pub(super) sha256: Digest,
    pub(super) bytes: u64,
}

impl Tree {
    pub fn of(bundle: Bundle) -> Result<Self, Error> {
        // The tag becomes part of a path or of a URL.
        let tag = bundle.release().tag.parse::<Tag>();
        let tag = tag.map_err(|cause| Error::new(release::FILE_NAME, cause, "do not trust it"))?.to_string();
        let file =
            |(name, FileRecord { sha256, bytes })| File { source: bundle.root().join(&name), name, sha256, bytes };
        Ok(Self { tag, files: bundle.files().into_iter().map(file).collect(), _bundle: bundle })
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
        Pin::of_parts(self.files.iter().map(|file| (file.name.clone(), file.sha256))).sha256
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
