//! Questions to the Hub that fetch no checkpoint.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use modelcut_io::Error;
use modelcut_io::progress::{Progress, Silent};
use modelcut_manifests::Digest;
use modelcut_manifests::manifest::HubModel;

use super::Hub;
use super::api::Api;
use super::snapshot::listing;
use super::store::Store;
use crate::checkpoint::CARD;
use crate::download::Checksum;

pub type RemoteFiles = BTreeMap<String, RemoteFile>;

/// A file of a repository, as its listing describes it.
pub struct RemoteFile {
    pub bytes: u64,
    checksum: Checksum,
}

impl RemoteFile {
    /// The Hub states it only for the large files of Git LFS.
    pub fn sha256(&self) -> Option<Digest> {
        if let Checksum::Sha256(sha256) = self.checksum { Some(sha256) } else { None }
    }

    pub fn is_copy_of(&self, path: &Path) -> Result<bool, Error> {
        Ok(self.checksum.recompute(path)? == self.checksum)
    }
}

impl Hub {
    /// Asks once, and briefly, whether the Hub shows us `model`.
    pub fn reach(&self, model: &HubModel) -> Result<(), Error> {
        let api = Api::new(self, model, &Silent)?;
        api.commit(true).map(drop).map_err(|failure| api.explain(failure))
    }

    pub fn files(&self, model: &HubModel, commit: &str, progress: &dyn Progress) -> Result<RemoteFiles, Error> {
        let api = Api::new(self, model, progress)?;
        let files = api.listing(commit, false).map_err(|failure| api.explain(failure))?.files.into_iter();
        Ok(files.map(|(name, entry)| (name, RemoteFile { bytes: entry.size, checksum: entry.checksum() })).collect())
    }

    /// The model's card at `commit`, in the cache, if it has one.
    pub fn card(&self, model: &HubModel, commit: &str) -> Result<Option<PathBuf>, Error> {
        let (api, store) = (Api::new(self, model, &Silent)?, Store::new(&self.cache, model));
        let card = store.snapshot(commit).join(CARD);
        if !card.is_file() {
            let listing = listing(&api, &store, commit)?;
            let Some(entry) = listing.files.get(CARD) else { return Ok(None) };
            store
                .ensure(commit, CARD, entry, &Silent, |partial| api.download(commit, CARD, entry, partial, &Silent))?;
        }
        Ok(Some(card))
    }
}
