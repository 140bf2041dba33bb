//! Resolves a revision to a commit, and completes that commit's snapshot in the cache.

use std::time::Duration;

use modelcut_formats::settings::{CONFIG, GENERATION, PREPROCESSOR, PROCESSOR, json};
use modelcut_io::Error;
use modelcut_io::progress::{Progress, Silent};
use modelcut_manifests::manifest::HubModel;
use modelcut_manifests::release::{Origin, TOKENIZER};

use super::Hub;
use super::api::Api;
use super::store::{Listing, Store};
use crate::checkpoint::{self, Checkpoint, MODULES, SENTENCE_CONFIG};

/// How old an answer to "where does this branch point?" may be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Freshness {
    /// Ask the Hub.
    Current,
    /// Reuse an answer from the last ten minutes, since asking can take longer than an export.
    Recent,
}

const RECENT: Duration = Duration::from_secs(600);

/// The commit that a revision names, and how that is known.
enum Resolution {
    Pinned(String),
    Asked(String),
    Remembered { commit: String, reason: String },
}

impl Resolution {
    fn commit(&self) -> &str {
        let (Self::Pinned(commit) | Self::Asked(commit) | Self::Remembered { commit, .. }) = self;
        commit
    }
}

impl Hub {
    pub fn fetch(&self, model: &HubModel, freshness: Freshness, progress: &dyn Progress) -> Result<Checkpoint, Error> {
        let (api, store) = (Api::new(self, model, progress)?, Store::new(&self.cache, model));
        let resolution = self.resolve(model, freshness, &api, &store)?;
        let commit = resolution.commit();
        let dir = store.snapshot(commit);

        let files = match listing(&api, &store, commit) {
            Ok(listing) => {
                let obtain = |file: &str| {
                    let Some(entry) = listing.files.get(file) else { return Ok(false) };
                    store.ensure(commit, file, entry, progress, |partial| {
                        api.download(commit, file, entry, partial, progress)
                    })?;
                    Ok(true)
                };
                let files = checkpoint::select(model.id(), &dir, obtain)?.into_iter();
                files.map(|file| (file.clone(), listing.files.get(&file).map(|entry| entry.checksum()))).collect()
            }
            Err(error) => whole_snapshot(&store, commit).ok_or(error)?.into_iter().map(|file| (file, None)).collect(),
        };

        // Only now, so that the branch never points at a snapshot that cannot be used offline.
        if let Resolution::Asked(commit) = &resolution {
            store.remember(model.revision(), commit);
        }
        let caveat = match &resolution {
            Resolution::Remembered { reason, .. } => Some(format!("{model} is taken to be {commit:.12}: {reason}")),
            _ => None,
        };
        Ok(Checkpoint {
            dir,
            origin: Origin::Hub { id: model.id().to_owned(), commit: commit.to_owned() },
            caveat,
            files,
        })
    }

    /// The same model at the commit that its revision now names.
    pub fn pin(&self, model: &HubModel) -> Result<HubModel, Error> {
        let store = Store::new(&self.cache, model);
        let resolution = self.resolve(model, Freshness::Current, &Api::new(self, model, &Silent)?, &store)?;
        model.at(resolution.commit()).map_err(|cause| Error::new(model, cause, "check HF_ENDPOINT"))
    }

    fn resolve(&self, model: &HubModel, freshness: Freshness, api: &Api, store: &Store) -> Result<Resolution, Error> {
        if model.is_pinned() {
            return Ok(Resolution::Pinned(model.revision().to_lowercase()));
        }
        let Some((commit, age)) = store.recall(model.revision()) else {
            return api.commit(false).map(Resolution::Asked).map_err(|failure| api.explain(failure));
        };
        let reason = if self.offline {
            "HF_HUB_OFFLINE is set".to_owned()
        } else if freshness == Freshness::Recent && age < RECENT {
            format!("the Hub said so {} s ago", age.as_secs())
        } else {
            match api.commit(true) {
                Ok(commit) => return Ok(Resolution::Asked(commit)),
                Err(failure) if failure.is_not_found() => return Err(api.explain(failure)),
                Err(failure) => format!("the Hub could not be asked ({failure})"),
            }
        };
        Ok(Resolution::Remembered { commit, reason })
    }
}

pub(super) fn listing(api: &Api, store: &Store, commit: &str) -> Result<Listing, Error> {
    if let Some(listing) = store.listing(commit) {
        return Ok(listing);
    }
    let hurried = whole_snapshot(store, commit).is_some();
    let listing = api.listing(commit, hurried).map_err(|failure| api.explain(failure))?;
    store.keep_listing(commit, &listing);
    Ok(listing)
}

/// The files of a snapshot that another client left without a listing, if nothing that matters can be missing.
///
/// `transformers` downloads an embedder without the files that say how to pool, and an export of that would be wrong.
/// So would that of an image model without its preprocessor.
fn whole_snapshot(store: &Store, commit: &str) -> Option<Vec<String>> {
    let dir = store.snapshot(commit);
    let files = checkpoint::select("", &dir, |file| Ok(dir.join(file).is_file())).ok()?;
    let settled = |file: &str| files.contains(file) || store.known_absent(commit, file);
    let config: serde_json::Value = json(&dir, CONFIG).ok()?;
    let sees = config.get("image_size").or(config.get("vision_config")).is_some();
    if sees && !files.contains(PROCESSOR) && !settled(PREPROCESSOR) {
        return None;
    }
    let whole = match files.contains(MODULES) {
        true => settled(SENTENCE_CONFIG),
        false => files.contains(GENERATION) || settled(MODULES),
    };
    (config.get("image_size").is_some() || whole && settled(TOKENIZER)).then(|| files.into_iter().collect())
}
