//! How to build a runtime from source: the manifest's `[[builds]]`, once they have been checked.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::reading::vocabulary::vocabulary;
use crate::{Digest, Invalid, Location, RuntimeKind};

/// The name of the target that is built for this machine.
pub const HOST: &str = "host";

/// What the patterns of outputs begin with.
pub const SOURCE_FOLDER: &str = "source/";
pub const BUILD_FOLDER: &str = "build/";

#[derive(Clone, Debug)]
pub struct Recipe {
    pub name: String,
    pub source: Source,
    /// Where the project is within the source. Patches, outputs and the ledger's files are relative to it.
    pub folder: Option<String>,
    pub patches: Vec<PathBuf>,
    /// Fixes that it must hold, besides those that the manifest requires of everything.
    pub required: Vec<String>,
    /// Variables that the build gets beyond the usual few.
    pub environment: Vec<String>,
    /// The runtime that its `host` target is in smoke tests.
    pub smoke: Option<RuntimeKind>,
    pub pack: Option<Layout>,
    pub targets: Vec<BuildTarget>,
}

vocabulary! {
    /// How a consumer downloads its native libraries.
    Layout, "layout" {
        ReactNativeExecutorch = "react-native-executorch",
    }
}

#[derive(Clone, Debug)]
pub enum Source {
    Git(Git),
    Archive { location: ArchiveLocation, sha256: Digest },
}

#[derive(Clone, Debug)]
pub struct Git {
    pub repository: Location,
    pub commit: String,
    /// The paths of the submodules to check out, or `None` for all of them, at any depth.
    pub submodules: Option<Vec<String>>,
    /// Where a submodule is, by its path, in place of what `.gitmodules` says.
    pub mirrors: BTreeMap<String, Location>,
}

#[derive(Clone, Debug)]
pub enum ArchiveLocation {
    File(Location),
    Package(Package),
}

/// Source that a registry serves.
#[derive(Clone, Debug)]
pub struct Package {
    pub registry: Registry,
    pub name: String,
    pub version: String,
}

#[derive(Clone, Copy, Debug)]
pub enum Registry {
    Pypi,
    Npm,
    Crates,
}

#[derive(Clone, Debug)]
pub struct BuildTarget {
    pub name: String,
    /// May begin with `$VARIABLE`, which is read when the target is built.
    pub toolchain: Option<PathBuf>,
    pub settings: Settings,
    /// The patterns of the files to keep, by where they go. A place that ends in `/` is a folder.
    pub outputs: BTreeMap<String, Vec<String>>,
}

/// What CMake is told.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Settings {
    pub preset: Option<String>,
    pub options: BTreeMap<String, String>,
    /// CMake's targets. With none, it builds its default.
    pub build: Vec<String>,
}

impl Layout {
    /// The targets that the consumer asks for.
    pub fn targets(self) -> &'static [&'static str] {
        match self {
            Self::ReactNativeExecutorch => &["android-arm64-v8a", "android-x86_64", "ios"],
        }
    }
}

impl FromStr for Package {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (scheme, rest) = text.trim().split_once(':').unwrap_or_default();
        let (registry, parts) = match scheme.to_lowercase().as_str() {
            "pypi" => (Registry::Pypi, rest.split_once("==")),
            "npm" => (Registry::Npm, rest.rsplit_once('@')),
            "crate" => (Registry::Crates, rest.rsplit_once('@')),
            _ => (Registry::Pypi, None),
        };
        let hint = "write pypi:NAME==VERSION, npm:NAME@VERSION or crate:NAME@VERSION";
        match parts.map(|(name, version)| (name.trim().to_owned(), version.trim().to_owned())) {
            Some((name, version)) if !name.is_empty() && !version.is_empty() => Ok(Self { registry, name, version }),
            _ => Err((format!("`{text}` does not name one version of a package"), hint).into()),
        }
    }
}

impl fmt::Display for Package {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, version, .. } = self;
        match self.registry {
            Registry::Pypi => write!(f, "pypi:{name}=={version}"),
            Registry::Npm => write!(f, "npm:{name}@{version}"),
            Registry::Crates => write!(f, "crate:{name}@{version}"),
        }
    }
}

/// Where it is, without a URL's password or query.
impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Git(Git { repository: location, .. })
            | Self::Archive { location: ArchiveLocation::File(location), .. } => location.fmt(f),
            Self::Archive { location: ArchiveLocation::Package(package), .. } => package.fmt(f),
        }
    }
}

/// Whether a `/`-separated path or pattern names something inside the folder that it is joined to.
pub fn is_within(path: &str) -> bool {
    path.split('/').all(|part| !matches!(part, "" | "." | ".."))
        && !path.contains(|c: char| c == '\\' || c.is_control())
}
