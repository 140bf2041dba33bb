//! A model's source on this machine: a checkpoint's folder, or ONNX graphs and the files beside them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use modelcut_io::Error;

/// The role of a graph that is a source by itself.
pub const ONLY_ROLE: &str = "forward";

/// What `transformers` saves, and reads from one folder.
const CHECKPOINT_FILES: [&str; 3] = ["config.json", "tokenizer.json", "preprocessor_config.json"];

/// With those and `GRAPH.json`, all that is fetched and pinned with a graph, and so all that may be read.
const SIDE_FILES: &[&str] = &[
    "tokenizer_config.json",
    "special_tokens_map.json",
    "labels.json",
    "charset.json",
    "unicode_indexer.json",
    "tts.json",
    "am.mvn",
];

/// The voices that Supertonic is published with.
pub(super) const VOICE_STYLES: [&str; 10] = [
    "voice_styles/F1.json",
    "voice_styles/F2.json",
    "voice_styles/F3.json",
    "voice_styles/F4.json",
    "voice_styles/F5.json",
    "voice_styles/M1.json",
    "voice_styles/M2.json",
    "voice_styles/M3.json",
    "voice_styles/M4.json",
    "voice_styles/M5.json",
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceFiles {
    /// A checkpoint's folder, or the first graph.
    pub path: PathBuf,
    /// By role. A checkpoint has none.
    pub graphs: BTreeMap<String, PathBuf>,
}

impl<P: AsRef<Path>> From<P> for SourceFiles {
    fn from(path: P) -> Self {
        match path.as_ref() {
            graph if is_onnx(graph) => Self::of_graphs([(ONLY_ROLE, graph)]),
            folder => Self { path: folder.to_owned(), graphs: BTreeMap::new() },
        }
    }
}

impl SourceFiles {
    pub fn of_graphs(graphs: impl IntoIterator<Item = (impl Into<String>, impl Into<PathBuf>)>) -> Self {
        let graphs = BTreeMap::from_iter(graphs.into_iter().map(|(role, path)| (role.into(), path.into())));
        Self { path: graphs.values().next().cloned().unwrap_or_default(), graphs }
    }

    pub fn has_graphs(&self) -> bool {
        !self.graphs.is_empty()
    }

    pub fn only_graph(&self) -> Result<&Path, Error> {
        if self.graphs.len() == 1 {
            return Ok(&self.path);
        }
        let cause = format!("is one of {} graphs, and this task takes one", self.graphs.len());
        Err(Error::new(self.path.display(), cause, "name one graph, or the task that joins them"))
    }

    /// The graph in each of these roles, which must be all that there are.
    pub fn roles<const N: usize>(&self, roles: [&str; N]) -> Result<[&Path; N], Error> {
        let found = Vec::from_iter(roles.iter().filter_map(|role| Some(self.graphs.get(*role)?.as_path())));
        found.try_into().ok().filter(|_| self.graphs.len() == N).ok_or_else(|| {
            let cause = format!("this task takes one graph in each of the roles {}", roles.join(", "));
            let arguments = roles.map(|role| format!("{role}=FILE.onnx")).join(" ");
            Error::new(self.path.display(), cause, format!("write {arguments}, or list them in a manifest's `graphs`"))
        })
    }

    /// The side file of this name, if any graph has one.
    pub fn beside(&self, name: &str) -> Option<PathBuf> {
        let mut places = self.graphs.values().flat_map(|graph| side_files(graph));
        places.find(|place| place.ends_with(name) && place.is_file())
    }

    pub fn require(&self, name: &str) -> Result<PathBuf, Error> {
        let hint = "put the file that was published with the model there";
        self.beside(name).ok_or_else(|| Error::new(self.path.display(), format!("has no {name} beside it"), hint))
    }

    /// Where the tokenizer and the configuration are.
    pub fn folder(&self) -> &Path {
        let has_settings = |folder: &&Path| CHECKPOINT_FILES.iter().any(|name| folder.join(name).is_file());
        let mut folders = self.graphs.values().flat_map(|graph| side_folders(graph));
        folders.clone().find(has_settings).or(folders.next()).unwrap_or(&self.path)
    }
}

/// By its name. A folder may have such a name too, and is none.
pub fn is_onnx(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("onnx")) && !path.is_dir()
}

/// Every place at which a file that belongs with `graph` may lie, the nearest first.
pub fn side_files(graph: &Path) -> impl Iterator<Item = PathBuf> {
    let names = || CHECKPOINT_FILES.iter().chain(SIDE_FILES).chain(&VOICE_STYLES);
    let shared = side_folders(graph).flat_map(move |folder| names().map(|name| folder.join(name)));
    [graph.with_added_extension("json")].into_iter().chain(shared)
}

/// Its own, and the one above if its own is called `onnx`, as on the Hub. Any other above it is someone else's.
pub fn side_folders(graph: &Path) -> impl Iterator<Item = &Path> + Clone {
    let own = graph.parent();
    let is_onnx_folder = |folder: &&Path| folder.file_name().is_some_and(|name| name.eq_ignore_ascii_case("onnx"));
    own.into_iter().chain(own.filter(is_onnx_folder).and_then(Path::parent))
}
