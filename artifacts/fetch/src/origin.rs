//! Gets a checkpoint from where it is kept: a folder or the Hub.

use std::fs;
use std::path::Path;

use modelcut_io::progress::{Progress, Silent};
use modelcut_io::{AtPath, Error};
use modelcut_manifests::manifest::ModelSource;
use modelcut_manifests::release::Origin;

use super::checkpoint::{Checkpoint, select};
use super::{Freshness, Hub};

impl Checkpoint {
    /// Gets the files that an export needs, from a folder or from the Hub that the environment names.
    pub fn fetch(source: &ModelSource, freshness: Freshness, progress: &dyn Progress) -> Result<Self, Error> {
        match source {
            ModelSource::Folder(dir) => Self::in_folder(dir),
            ModelSource::Hub(model) => Hub::from_env()?.fetch(model, freshness, progress),
        }
    }

    /// As `fetch`, but `None` where that would need the network.
    pub fn at_hand(source: &ModelSource) -> Result<Option<Self>, Error> {
        match source {
            ModelSource::Folder(dir) => Self::in_folder(dir).map(Some),
            ModelSource::Hub(model) => {
                Ok(Hub { offline: true, ..Hub::from_env()? }.fetch(model, Freshness::Recent, &Silent).ok())
            }
        }
    }

    fn in_folder(dir: &Path) -> Result<Self, Error> {
        fs::read_dir(dir).at(dir)?;
        let files = select(&dir.display().to_string(), dir, |file| Ok(dir.join(file).is_file()))?;
        let files = files.into_iter().map(|file| (file, None)).collect();
        Ok(Self { dir: dir.to_owned(), origin: Origin::Folder, caveat: None, files })
    }
}
