//! Where a model comes from: a checkpoint or ONNX graphs, on this machine or on the Hub.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use modelcut_io::disk::stays_inside;

use super::hub_model::{HubModel, in_segment, is_segment};
use crate::export::{ONLY_ROLE, is_onnx, side_folders};
use crate::redact;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ModelSource {
    Hub(HubModel),
    Folder(PathBuf),
    /// Each graph by its role, as a path within the repository or else on this machine.
    Onnx {
        repository: Option<HubModel>,
        graphs: BTreeMap<String, PathBuf>,
    },
}

impl ModelSource {
    pub fn hub(&self) -> Option<&HubModel> {
        match self {
            Self::Hub(model) => Some(model),
            Self::Folder(_) => None,
            Self::Onnx { repository, .. } => repository.as_ref(),
        }
    }

    pub fn is_onnx(&self) -> bool {
        matches!(self, Self::Onnx { .. })
    }

    /// The same files of another revision.
    pub fn at(&self, revision: HubModel) -> Self {
        match self {
            Self::Onnx { graphs, .. } => Self::Onnx { repository: Some(revision), graphs: graphs.clone() },
            _ => Self::Hub(revision),
        }
    }

    pub(super) fn graph(repository: Option<HubModel>, path: impl Into<PathBuf>) -> Self {
        Self::Onnx { repository, graphs: BTreeMap::from([(ONLY_ROLE.to_owned(), path.into())]) }
    }

    /// `org/name[@revision]`, `org/name/FILE.onnx[@revision]`, or the address of either's page.
    pub(super) fn on_hub(text: &str) -> Result<Self, String> {
        let address = redact(text.trim());
        let page = ["https://huggingface.co/", "https://hf.co/"].iter().find_map(|site| address.strip_prefix(site));
        let text = page.map_or_else(|| text.trim().to_owned(), |page| page.replace("%2F", "/").replace("%20", " "));
        let (place, revision) = text.split_once('@').map_or((&*text, None), |(place, it)| (place, Some(it)));
        let parts = Vec::from_iter(place.split('/'));
        let (id, revision, file) = match parts[..] {
            [_, _, _, ..] if !has_onnx_name(place) => {
                return Err(format!("`{}` is not of the form org/name or org/name/FILE.onnx", redact(place)));
            }
            [_, _, "blob" | "resolve", "refs", _, _, _, ..] => (&parts[..2], Some(parts[3..6].join("/")), &parts[6..]),
            [_, _, "blob" | "resolve", revision, _, ..] => (&parts[..2], Some(revision.to_owned()), &parts[4..]),
            [_, _, _, ..] => (&parts[..2], revision.map(str::to_owned), &parts[2..]),
            _ => return text.parse().map(Self::Hub),
        };
        let repository: HubModel = id.join("/").parse()?;
        let repository = revision.map_or(Ok(repository.clone()), |revision| repository.at(&revision))?;
        Ok(Self::graph(Some(repository), in_repository(&file.join("/"))?))
    }

    /// As typed on a command line: one source, or `ROLE=GRAPH` for each of several graphs.
    pub fn of_arguments(arguments: &[String]) -> Result<Self, String> {
        let with_role = |text: &str| {
            let (role, graph) =
                text.split_once('=').filter(|(role, _)| is_segment(role) && !Path::new(text).exists())?;
            Some((role.to_lowercase(), graph.to_owned()))
        };
        if let [only] = arguments
            && with_role(only).is_none()
        {
            return only.parse();
        }
        let (mut repositories, mut all) = (Vec::new(), BTreeMap::new());
        for argument in arguments {
            let unnamed = || format!("`{argument}` is one of several models; write each as ROLE=FILE.onnx");
            let (role, graph) = with_role(argument).ok_or_else(unnamed)?;
            let Self::Onnx { repository, mut graphs } = graph.parse()? else {
                return Err(format!("`{graph}` has a role, and is no .onnx file"));
            };
            if all.insert(role.clone(), graphs.remove(ONLY_ROLE).unwrap_or_default()).is_some() {
                return Err(format!("two graphs have the role `{role}`"));
            }
            repositories.push(repository);
        }
        repositories.dedup();
        match <[_; 1]>::try_from(repositories) {
            Ok([repository]) => Ok(Self::Onnx { repository, graphs: all }),
            Err(_) => Err("the graphs are not of one repository; download them, and name the files".to_owned()),
        }
    }
}

/// As typed on a command line: a folder or a graph if there is one of that name, else something on the Hub.
impl FromStr for ModelSource {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let path = Path::new(text);
        let is_here = path.is_absolute() || text.starts_with('.');
        let starts_here = || path.iter().next().is_some_and(|start| Path::new(start).exists());
        if path.is_dir() {
            Ok(Self::Folder(path.to_owned()))
        } else if path.exists() && is_onnx(path) {
            Ok(Self::graph(None, path))
        } else if path.exists() {
            Err(format!("`{text}` is a file; name a .onnx file, or the checkpoint's folder, which holds config.json"))
        } else if is_onnx(path) && (is_here || starts_here() || path.iter().count() < 3) {
            Err(format!("there is no file `{text}`"))
        } else if is_here {
            Err(format!("there is no folder `{text}`"))
        } else {
            Self::on_hub(text).map_err(|cause| format!("there is no such folder, and {cause}"))
        }
    }
}

impl fmt::Display for ModelSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Hub(model) => model.fmt(f),
            Self::Folder(folder) => folder.display().fmt(f),
            Self::Onnx { repository, graphs } => {
                let (id, revision) = repository
                    .as_ref()
                    .map(|it| (format!("{}/", it.id()), format!("@{}", it.revision())))
                    .unwrap_or_default();
                let graphs = graphs.iter().map(|(role, path)| {
                    let role = if role == ONLY_ROLE { String::new() } else { format!("{role}=") };
                    format!("{role}{id}{}{revision}", path.display())
                });
                f.write_str(&Vec::from_iter(graphs).join(" "))
            }
        }
    }
}

fn has_onnx_name(file: &str) -> bool {
    file.to_lowercase().ends_with(".onnx")
}

pub(super) fn in_repository(file: &str) -> Result<PathBuf, String> {
    let is_graph = stays_inside(file) && has_onnx_name(file);
    is_graph.then(|| file.into()).ok_or_else(|| format!("`{file}` is not the path of a .onnx file in a repository"))
}

/// The last part of the id or the path, in lower case and fit to name a folder.
pub(super) fn default_name(source: &ModelSource) -> String {
    let name = |path: &Path| match path.file_name() {
        Some(name) => name.to_owned(),
        None => path.canonicalize().unwrap_or_default().file_name().unwrap_or_default().to_owned(),
    };
    let name = match source {
        ModelSource::Hub(model) => name(model.id().as_ref()),
        ModelSource::Folder(folder) => name(folder),
        // Many a graph is called `model.onnx`, and known by its repository or its folder.
        ModelSource::Onnx { repository, graphs } => {
            let graph = graphs.values().next().map_or(Path::new(""), PathBuf::as_path);
            let stem = graph.file_stem().unwrap_or_default();
            match repository {
                _ if graphs.len() == 1 && !stem.to_string_lossy().starts_with("model") => stem.to_owned(),
                Some(model) => name(model.id().as_ref()),
                None => side_folders(graph).last().map(name).unwrap_or_default(),
            }
        }
    };
    let name = name.to_string_lossy().to_lowercase();
    let name = name.replace(|c| !in_segment(c), "-").trim_matches(['.', '-', '+']).to_owned();
    if is_segment(&name) { name } else { "model".to_owned() }
}
