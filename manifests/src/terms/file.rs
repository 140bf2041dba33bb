//! What a record says of a file.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Digest;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct FileRecord {
    pub sha256: Digest,
    pub bytes: u64,
}

impl FileRecord {
    pub fn of(contents: impl AsRef<[u8]>) -> Self {
        Self { sha256: Digest::of(&contents), bytes: contents.as_ref().len() as u64 }
    }
}
