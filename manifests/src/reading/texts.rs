//! A key that takes one text or several.

use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a text in quotes, or a list of them")]
pub enum Texts {
    One(String),
    Several(Vec<String>),
}

impl Texts {
    pub fn to_vec(&self) -> Vec<String> {
        match self {
            Self::One(text) => vec![text.clone()],
            Self::Several(texts) => texts.clone(),
        }
    }

    /// As what an answer must hold: at least one text, and a letter or a digit in each.
    pub fn phrases(&self) -> Option<Vec<String>> {
        Some(self.to_vec()).filter(|all| !all.is_empty() && all.iter().all(|it| it.contains(char::is_alphanumeric)))
    }
}
