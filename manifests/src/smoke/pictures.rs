//! The pictures that a smoke test leaves for the report.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What the reference and the file made of one input.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SideBySide {
    pub title: String,
    pub reference: Picture,
    pub file: Picture,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Picture {
    /// What it shows, for those who cannot see it.
    pub alt: String,
    /// A PNG or JPEG file.
    pub base64: String,
}
