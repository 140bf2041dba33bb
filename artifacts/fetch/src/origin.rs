//! Gets a checkpoint or ONNX graphs from where they are kept: this machine or the Hub.

use std::fs;
use std::path::{Path, PathBuf};

use modelcut_io::progress::{Progress, Silent};
use modelcut_io::{AtPath, Error, disk};
use modelcut_manifests::document::Document;
use modelcut_manifests::manifest::{HubModel, ModelSource};
use modelcut_manifests::release::Origin;
use walkdir::WalkDir;

use super::checkpoint::{CARD, Checkpoint, select};
use super::graphs::{pointing_to_graphs, text};
use super::{Freshness, Hub, license};

/// Lists the files in which a graph keeps its weights, from its own folder on.
pub type DataFiles = fn(&Path) -> Result<Vec<PathBuf>, Error>;

impl Checkpoint {
    /// Gets the files that an export needs, from this machine or from the Hub that the environment names.
    ///
    /// ONNX graphs are whole only after [`Self::with_data`].
    pub fn fetch(source: &ModelSource, freshness: Freshness, progress: &dyn Progress) -> Result<Self, Error> {
        Self::fetch_from(Hub::from_env, source, freshness, progress)
    }

    /// As `fetch` and `with_data`, but `None` where those would need the network.
    pub fn at_hand(source: &ModelSource, data_files: DataFiles) -> Result<Option<Self>, Error> {
        let offline = || Ok(Hub { offline: true, ..Hub::from_env()? });
        let found = Self::fetch_from(offline, source, Freshness::Recent, &Silent)
            .and_then(|found| found.with_data_from(offline, data_files, &Silent));
        if source.hub().is_some() { Ok(found.ok()) } else { found.map(Some) }
    }

    /// Adds each graph's external data, which only the graph can name.
    pub fn with_data(self, data_files: DataFiles, progress: &dyn Progress) -> Result<Self, Error> {
        self.with_data_from(Hub::from_env, data_files, progress)
    }

    /// The card is no input of an export, so it is fetched only here, and is not among the checkpoint's files.
    /// An adapter is under that of its base too.
    pub fn license(&self) -> Result<Option<String>, Error> {
        if let Some(base) = &self.base {
            let mut both = Vec::from_iter([base.adapter.license()?, base.checkpoint.license()?].into_iter().flatten());
            both.dedup();
            return Ok((!both.is_empty()).then(|| both.join(", ")));
        }
        let card = match self.repository()? {
            Some((model, commit)) => Hub::from_env()?.card(&model, commit)?,
            None => Some(self.dir.join(CARD)).filter(|card| card.is_file()),
        };
        Ok(card.map(|card| Document::read(&card)).transpose()?.and_then(|card| license::declared(card.text())))
    }

    fn fetch_from(
        hub: fn() -> Result<Hub, Error>,
        source: &ModelSource,
        freshness: Freshness,
        progress: &dyn Progress,
    ) -> Result<Self, Error> {
        match source {
            ModelSource::Folder(dir) => Self::in_folder(dir),
            ModelSource::Hub(model) => hub()?.fetch(model, freshness, progress),
            ModelSource::Onnx { repository: None, graphs } => Self::of_local_graphs(graphs),
            ModelSource::Onnx { repository: Some(model), graphs } => {
                hub()?.fetch_graphs(model, graphs, freshness, progress)
            }
        }
    }

    fn with_data_from(
        mut self,
        hub: fn() -> Result<Hub, Error>,
        data_files: DataFiles,
        progress: &dyn Progress,
    ) -> Result<Self, Error> {
        for graph in self.graphs.clone().into_values() {
            let graph_path = self.path(&graph);
            for file in data_files(&graph_path)? {
                let file = text(&PathBuf::from_iter(file.iter().filter(|part| *part != ".")));
                let refuse =
                    |cause, hint| Error::new(graph_path.display(), format!("keeps weights in {file:?}, {cause}"), hint);
                if !disk::stays_inside(&file) {
                    return Err(refuse("which is outside its folder", "save it again with its data beside it"));
                }
                let (name, path) = (text(&Path::new(&graph).with_file_name(&file)), graph_path.with_file_name(&file));
                let checksum = match self.repository()? {
                    Some((model, commit)) => hub()?.file((&model, commit), &name, progress)?,
                    None => None,
                };
                if !path.is_file() {
                    return Err(refuse("which is not beside it", "get that file from where the graph came"));
                }
                self.files.insert(name.clone(), checksum);
                self.elsewhere.insert(name, path);
            }
        }
        Ok(self)
    }

    fn repository(&self) -> Result<Option<(HubModel, &str)>, Error> {
        let Origin::Hub { id, commit } = &self.origin else { return Ok(None) };
        Ok(Some((id.parse().map_err(|cause| Error::new(id, cause, "check the id"))?, commit)))
    }

    fn in_folder(dir: &Path) -> Result<Self, Error> {
        fs::read_dir(dir).at(dir)?;
        let name = dir.display().to_string();
        let files = select(&name, dir, |file| Ok(dir.join(file).is_file())).map_err(|error| {
            let near = WalkDir::new(dir).max_depth(2).into_iter().flatten();
            pointing_to_graphs(error, &name, near.filter_map(|entry| entry.path().strip_prefix(dir).ok().map(text)))
        })?;
        Ok(Self::new(dir.to_owned(), Origin::Folder, files.into_iter().map(|file| (file, None)).collect()))
    }
}
