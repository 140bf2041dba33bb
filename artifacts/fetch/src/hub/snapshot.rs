//! Resolves a revision to a commit, and completes that commit's snapshot in the cache.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use modelcut_formats::settings::{CONFIG, GENERATION, PREPROCESSOR, PROCESSOR, json};
use modelcut_io::Error;
use modelcut_io::progress::{Progress, Silent};
use modelcut_manifests::manifest::HubModel;
use modelcut_manifests::release::{Origin, TOKENIZER};

use super::store::{Listing, Store};
use super::{Hub, HubClient};
use crate::checkpoint::{self, CARD, Checkpoint, MODULES, SENTENCE_CONFIG};
use crate::download::Checksum;
use crate::graphs;

/// How old an answer to "where does this branch point?" may be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Freshness {
    /// Ask the Hub.
    Current,
    /// Reuse an answer from the last ten minutes, since asking can take longer than an export.
    Recent,
}

const RECENT: Duration = Duration::from_secs(600);

/// How it is known which commit a revision names.
enum Resolution {
    Pinned,
    Asked,
    Remembered { reason: String },
}

impl Hub {
    pub fn fetch(&self, model: &HubModel, freshness: Freshness, progress: &dyn Progress) -> Result<Checkpoint, Error> {
        self.fetch_graphs(model, &BTreeMap::new(), freshness, progress)
    }

    /// These ONNX graphs of a repository by their roles, or its checkpoint if there are none.
    pub fn fetch_graphs(
        &self,
        model: &HubModel,
        graphs: &BTreeMap<String, PathBuf>,
        freshness: Freshness,
        progress: &dyn Progress,
    ) -> Result<Checkpoint, Error> {
        let (client, store) = (HubClient::new(self, model, progress)?, Store::new(&self.cache, model));
        let (commit, resolution) = resolve(&client, &store, freshness)?;
        let dir = store.snapshot(&commit);

        let files = match listing(&client, &store, &commit) {
            Ok(listing) => {
                let obtain = |file: &str| obtain(&client, &store, &commit, &listing, file);
                let all = listing.files.keys();
                let files = match graphs.is_empty() {
                    true => checkpoint::select(model.id(), &dir, obtain)
                        .map(Vec::from_iter)
                        .map_err(|error| graphs::pointing_to_graphs(error, model.id(), all.cloned()))?,
                    false => graphs::select(model.id(), graphs, all, obtain)?,
                };
                files
                    .into_iter()
                    .map(|file| (file.clone(), listing.files.get(&file).map(|entry| entry.checksum())))
                    .collect()
            }
            Err(error) if !graphs.is_empty() => return Err(error),
            Err(error) => whole_snapshot(&store, &commit).ok_or(error)?.into_iter().map(|file| (file, None)).collect(),
        };

        let mut caveat = None;
        match resolution {
            Resolution::Pinned => {}
            // Only now, so that the branch never points at a snapshot that cannot be used offline.
            Resolution::Asked => store.remember(model.revision(), &commit),
            Resolution::Remembered { reason } => {
                caveat = Some(format!("{model} is taken to be {commit:.12}: {reason}"))
            }
        }
        let graphs = graphs.iter().map(|(role, file)| (role.clone(), graphs::text(file))).collect();
        Ok(Checkpoint {
            caveat,
            graphs,
            ..Checkpoint::new(dir, Origin::Hub { id: model.id().to_owned(), commit }, files)
        })
    }

    /// Puts one more file of `commit` in its snapshot, and gives its checksum if there is such a file.
    pub(crate) fn file(
        &self,
        (model, commit): (&HubModel, &str),
        file: &str,
        progress: &dyn Progress,
    ) -> Result<Option<Checksum>, Error> {
        let (client, store) = (HubClient::new(self, model, progress)?, Store::new(&self.cache, model));
        let listing = listing(&client, &store, commit)?;
        obtain(&client, &store, commit, &listing, file)?;
        Ok(listing.files.get(file).map(|entry| entry.checksum()))
    }

    /// The same model at the commit that its revision now names.
    pub fn pin(&self, model: &HubModel) -> Result<HubModel, Error> {
        let (client, store) = (HubClient::new(self, model, &Silent)?, Store::new(&self.cache, model));
        let (commit, _) = resolve(&client, &store, Freshness::Current)?;
        model.at(&commit).map_err(|cause| Error::new(model, cause, "check HF_ENDPOINT"))
    }

    /// Asks once, and briefly, whether the Hub shows us `model`.
    pub fn reach(&self, model: &HubModel) -> Result<(), Error> {
        let client = HubClient::new(self, model, &Silent)?;
        client.commit(true).map(drop).map_err(|failure| client.explain(failure))
    }

    /// The model's card at `commit`, in the cache, if it has one.
    pub(crate) fn card(&self, model: &HubModel, commit: &str) -> Result<Option<PathBuf>, Error> {
        let card = Store::new(&self.cache, model).snapshot(commit).join(CARD);
        let exists = card.is_file() || self.file((model, commit), CARD, &Silent)?.is_some();
        Ok(exists.then_some(card))
    }
}

/// The commit that the model's revision names.
fn resolve(client: &HubClient, store: &Store, freshness: Freshness) -> Result<(String, Resolution), Error> {
    if client.model.is_pinned() {
        return Ok((client.model.revision().to_lowercase(), Resolution::Pinned));
    }
    let Some((commit, age)) = store.recall(client.model.revision()) else {
        return Ok((client.commit(false).map_err(|failure| client.explain(failure))?, Resolution::Asked));
    };
    let reason = if client.hub.offline {
        "HF_HUB_OFFLINE is set".to_owned()
    } else if freshness == Freshness::Recent && age < RECENT {
        format!("the Hub said so {} s ago", age.as_secs())
    } else {
        match client.commit(true) {
            Ok(commit) => return Ok((commit, Resolution::Asked)),
            Err(failure) if failure.is_not_found() => return Err(client.explain(failure)),
            Err(failure) => format!("the Hub could not be asked ({failure})"),
        }
    };
    Ok((commit, Resolution::Remembered { reason }))
}

fn listing(client: &HubClient, store: &Store, commit: &str) -> Result<Listing, Error> {
    if let Some(listing) = store.listing(commit) {
        return Ok(listing);
    }
    let hurried = whole_snapshot(store, commit).is_some();
    let listing = client.listing(commit, hurried).map_err(|failure| client.explain(failure))?;
    store.keep_listing(commit, &listing);
    Ok(listing)
}

/// Puts `file` in the snapshot, and returns whether the commit has such a file.
fn obtain(client: &HubClient, store: &Store, commit: &str, listing: &Listing, file: &str) -> Result<bool, Error> {
    let Some(entry) = listing.files.get(file) else { return Ok(false) };
    store.ensure(commit, file, entry, client.progress, |partial| client.download(commit, file, entry, partial))?;
    Ok(true)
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
