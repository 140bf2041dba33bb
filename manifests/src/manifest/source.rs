//! Where a checkpoint comes from.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ModelSource {
    Hub(HubModel),
    Folder(PathBuf),
}

/// As typed on a command line: a folder if there is one of that name, else `org/name[@revision]`.
impl FromStr for ModelSource {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let path = Path::new(text);
        if path.is_dir() {
            Ok(Self::Folder(path.to_owned()))
        } else if path.exists() {
            Err(format!("`{text}` is a file; name the checkpoint's folder, which holds config.json"))
        } else if path.is_absolute() || text.starts_with('.') {
            Err(format!("there is no folder `{text}`"))
        } else {
            text.parse().map(Self::Hub).map_err(|cause| format!("there is no such folder, and {cause}"))
        }
    }
}

impl fmt::Display for ModelSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Hub(model) => model.fmt(f),
            Self::Folder(folder) => folder.display().fmt(f),
        }
    }
}

/// A model on the Hugging Face Hub. Both parts are safe in a path and in a URL.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HubModel {
    id: String,
    revision: Option<String>,
}

impl HubModel {
    pub fn id(&self) -> &str {
        &self.id
    }

    /// A commit, a branch or a tag.
    pub fn revision(&self) -> &str {
        self.revision.as_deref().unwrap_or("main")
    }

    /// Whether the revision can never come to mean other files.
    pub fn is_pinned(&self) -> bool {
        is_hub_id(self.revision())
    }

    /// The same model at another revision.
    pub fn at(&self, revision: &str) -> Result<Self, String> {
        if !revision.split('/').all(is_segment) {
            return Err(format!("`{revision}` is not a commit, a branch or a tag"));
        }
        Ok(Self { id: self.id.clone(), revision: Some(revision.to_owned()) })
    }
}

impl FromStr for HubModel {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim().trim_start_matches("https://huggingface.co/").trim_end_matches('/');
        let (id, revision) = text.split_once('@').map_or((text, None), |(id, revision)| (id, Some(revision)));
        // The cache writes the slash as `--`.
        if id.contains("--") || !id.split_once('/').is_some_and(|(org, name)| is_segment(org) && is_segment(name)) {
            return Err(format!("`{id}` is not a Hugging Face id of the form org/name"));
        }
        let model = Self { id: id.to_owned(), revision: None };
        revision.map_or(Ok(model.clone()), |revision| model.at(revision))
    }
}

impl fmt::Display for HubModel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.id, self.revision())
    }
}

/// Whether `text` is a whole git object name.
pub fn is_commit(text: &str) -> bool {
    text.len() == 40 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// The same for the Hub, whose repositories name their objects by SHA-1 or by SHA-256.
pub fn is_hub_id(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Whether `text` is one portable, visible part of a path.
pub(super) fn is_segment(text: &str) -> bool {
    (1..=128).contains(&text.len()) && !text.starts_with(['.', '-', '+']) && text.chars().all(in_segment)
}

fn in_segment(c: char) -> bool {
    c.is_ascii_alphanumeric() || "._-+".contains(c)
}

/// The last part of the id or the path, in lower case and fit to name a folder.
pub(super) fn default_name(source: &ModelSource) -> String {
    let path = match source {
        ModelSource::Hub(model) => PathBuf::from(model.id()),
        ModelSource::Folder(folder) if folder.file_name().is_none() => folder.canonicalize().unwrap_or_default(),
        ModelSource::Folder(folder) => folder.clone(),
    };
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let name = name.replace(|c| !in_segment(c), "-").trim_matches(['.', '-', '+']).to_owned();
    if is_segment(&name) { name } else { "model".to_owned() }
}
