//! Which files go with ONNX graphs, and what to tell someone who named their folder or repository instead.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use modelcut_io::{AtPath, Error, one_line};
use modelcut_manifests::export::{ONLY_ROLE, SourceFiles, is_onnx, side_files, side_folders};
use modelcut_manifests::release::Origin;

use crate::checkpoint::Checkpoint;

const MOST_NAMED: usize = 8;

impl Checkpoint {
    /// A file is named from its graph's folder on, and after the graph's role if it has one.
    pub(super) fn of_local_graphs(graphs: &BTreeMap<String, PathBuf>) -> Result<Self, Error> {
        let mut this = Self::new(SourceFiles::of_graphs(graphs).folder().to_owned(), Origin::Folder, BTreeMap::new());
        for (role, graph) in graphs {
            fs::File::open(graph).at(graph)?;
            let (root, prefix) = (side_folders(graph).last(), Path::new(if role == ONLY_ROLE { "" } else { role }));
            let name =
                |path: &Path| text(&prefix.join(root.and_then(|root| path.strip_prefix(root).ok()).unwrap_or(path)));
            this.graphs.insert(role.clone(), name(graph));
            let files = side_files(graph).filter(|file| file.is_file()).chain([graph.clone()]);
            this.elsewhere.extend(files.map(|path| (name(&path), path)));
        }
        this.files.extend(this.elsewhere.keys().map(|name| (name.clone(), None)));
        Ok(this)
    }
}

/// Asks `obtain` for each graph of a repository and for what may lie beside it, and lists those that it has.
pub(super) fn select<'a>(
    repository: &str,
    graphs: &BTreeMap<String, PathBuf>,
    all: impl Iterator<Item = &'a String> + Clone,
    obtain: impl Fn(&str) -> Result<bool, Error>,
) -> Result<Vec<String>, Error> {
    let mut files = Vec::new();
    for graph in graphs.values() {
        if !obtain(&text(graph))? {
            let hint = offer(repository, all.cloned()).unwrap_or("it has no .onnx file at this revision".to_owned());
            return Err(Error::new(repository, format!("has no {}", graph.display()), hint));
        }
        files.push(text(graph));
        for file in side_files(graph).map(|file| text(&file)) {
            files.extend(obtain(&file)?.then_some(file));
        }
    }
    Ok(files)
}

/// `error` is why `place` is no checkpoint. If its only weights are ONNX graphs, the hint names them.
pub(super) fn pointing_to_graphs(mut error: Error, place: &str, files: impl Iterator<Item = String>) -> Error {
    let files = Vec::from_iter(files);
    if !files.iter().any(|file| file.ends_with(".safetensors")) {
        error.hint = offer(place, files.into_iter()).unwrap_or(error.hint);
    }
    error
}

fn offer(place: &str, files: impl Iterator<Item = String>) -> Option<String> {
    let graphs = files.map(|file| Path::new(place).join(file)).filter(|file| is_onnx(file));
    let mut graphs = Vec::from_iter(graphs.map(|graph| one_line(&text(&graph))));
    graphs.sort();
    let more = graphs.len().checked_sub(MOST_NAMED + 1).map(|more| format!(" and {} more", more + 1));
    graphs.truncate(MOST_NAMED);
    (!graphs.is_empty())
        .then(|| format!("name one of its ONNX graphs: {}{}", graphs.join(", "), more.unwrap_or_default()))
}

pub(super) fn text(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}
