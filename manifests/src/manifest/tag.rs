//! Tags.

use std::fmt::{self, Display};
use std::str::FromStr;

use super::hub_model::is_segment;
use crate::Invalid;

/// The name of a release, and so of its folder.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, schemars::JsonSchema)]
pub struct Tag(String);

impl FromStr for Tag {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if is_segment(text) && !text.to_lowercase().ends_with(".zip") {
            return Ok(Self(text.to_owned()));
        }
        Err((format!("`{text}` cannot name a folder and its zip"), "use letters, digits and . _ - +, as in v1.2.0")
            .into())
    }
}

impl Display for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
