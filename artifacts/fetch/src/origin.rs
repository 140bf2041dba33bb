//! Gets a checkpoint from where it is kept: a folder or the Hub.

use std::fs;
use std::path::Path;

use modelcut_io::progress::{Progress, Silent};
use modelcut_io::{AtPath, Error};
use modelcut_manifests::document::Document;
use modelcut_manifests::manifest::{HubModel, ModelSource};
use modelcut_manifests::release::Origin;

use super::checkpoint::{CARD, Checkpoint, select};
use super::{Freshness, Hub, license};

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

    /// The card is no input of an export, so it is fetched only here, and is not among the checkpoint's files.
    pub fn license(&self) -> Result<Option<String>, Error> {
        let card = match &self.origin {
            Origin::Hub { id, commit } => {
                let model: HubModel = id.parse().map_err(|cause| Error::new(id, cause, "check the id"))?;
                Hub::from_env()?.card(&model, commit)?
            }
            _ => Some(self.dir.join(CARD)).filter(|card| card.is_file()),
        };
        Ok(card.map(|card| Document::read(&card)).transpose()?.and_then(|card| license::declared(card.text())))
    }

    fn in_folder(dir: &Path) -> Result<Self, Error> {
        fs::read_dir(dir).at(dir)?;
        let files = select(&dir.display().to_string(), dir, |file| Ok(dir.join(file).is_file()))?;
        let files = files.into_iter().map(|file| (file, None)).collect();
        Ok(Self { dir: dir.to_owned(), origin: Origin::Folder, caveat: None, files })
    }
}
