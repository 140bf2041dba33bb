//! A repository of the Hugging Face Hub, and the names that are safe in a path.

use std::fmt;
use std::str::FromStr;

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

pub(super) fn in_segment(c: char) -> bool {
    c.is_ascii_alphanumeric() || "._-+".contains(c)
}
