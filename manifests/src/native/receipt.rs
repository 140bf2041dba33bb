//! `receipt.json`: what one target of a source build was made from, and the digests of what came out.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::Path;

use modelcut_io::Error;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::audit::Verdict;
use crate::document::Document;
use crate::recipe::Settings;
use crate::terms::file::FileRecord;
use crate::{Digest, RuntimeKind};

pub const FILE_NAME: &str = "receipt.json";

/// It holds no date and no path of the build, so the same build gives the same receipt.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Receipt {
    pub version: u32,
    pub name: String,
    pub target: String,
    /// The smoke runtime that it is.
    pub smoke: Option<RuntimeKind>,
    pub source: SourceRecord,
    pub folder: Option<String>,
    pub patches: Vec<NamedFile>,
    pub toolchain: Toolchain,
    #[serde(flatten)]
    pub settings: Settings,
    /// What the patched source showed of each fix that concerns it.
    pub fixes: BTreeMap<String, Proof>,
    pub outputs: BTreeMap<String, FileRecord>,
    /// The outputs that no target of the build made. No fix in its code has reached a library that was copied in.
    #[serde(default)]
    pub copied: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum SourceRecord {
    Git {
        /// Without credentials. A path is left out: it would say nothing to a reader, and may be private.
        repository: Option<String>,
        commit: String,
        /// The commit of each submodule that was checked out, by its path.
        submodules: BTreeMap<String, String>,
    },
    Archive(NamedFile),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct NamedFile {
    pub name: String,
    pub sha256: Digest,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Toolchain {
    /// The first line of `--version`, as for the compilers.
    pub cmake: String,
    /// By language.
    pub compilers: BTreeMap<String, String>,
    pub file: Option<NamedFile>,
}

/// Whether a source holds one fix.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Proof {
    pub verdict: Verdict,
    /// Only for a fix that is present.
    pub basis: Option<Basis>,
    pub reason: String,
    /// The ledger entry's link: another ledger may use the same id for another fix.
    pub upstream: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Basis {
    Ancestry,
    CherryPick,
    Patch,
    SourceEvidence,
}

impl Receipt {
    pub const VERSION: u32 = 1;

    pub fn read(path: &Path) -> Result<Self, Error> {
        let hint = format!("name the {FILE_NAME} that `modelcut runtime build` wrote");
        Document::read(path)?.parse_versioned_json(Self::VERSION, &hint)
    }

    pub fn to_json(&self) -> String {
        // Text, numbers and maps with text for keys always serialize.
        serde_json::to_string_pretty(self).unwrap_or_default() + "\n"
    }

    /// That of its file, as modelcut writes it.
    pub fn digest(&self) -> Digest {
        Digest::of(self.to_json())
    }

    /// Whether an output that was compiled has this digest.
    pub fn records(&self, sha256: Digest) -> bool {
        self.outputs.iter().any(|(name, output)| output.sha256 == sha256 && !self.copied.contains(name))
    }

    pub fn label(&self) -> String {
        format!("{} for {}", self.name, self.target)
    }
}

impl SourceRecord {
    /// The commit, or the archive's digest.
    pub fn pin(&self) -> String {
        match self {
            Self::Git { commit, .. } => commit.clone(),
            Self::Archive(archive) => archive.sha256.to_string(),
        }
    }
}

impl fmt::Display for SourceRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Git { repository: Some(repository), commit, .. } => write!(f, "commit {commit:.12} of {repository}"),
            Self::Git { commit, .. } => write!(f, "commit {commit:.12}"),
            Self::Archive(NamedFile { name, sha256 }) => write!(f, "{name} (sha256 {sha256:.12})"),
        }
    }
}
