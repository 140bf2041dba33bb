//! A runtime's pinned Python wheels, one for each platform.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::reading::vocabulary::vocabulary;
use crate::terms::location::download_url;
use crate::{Digest, RuntimeKind};

vocabulary! {
    /// A host for which upstream publishes the SDK.
    Platform, "platform" {
        LinuxX64 = "linux-x86_64",
        LinuxArm64 = "linux-arm64" | "linux-aarch64",
        MacosArm64 = "macos-arm64",
    }
}

impl Platform {
    pub fn host() -> Option<Self> {
        match (std::env::consts::OS, std::env::consts::ARCH) {
            ("linux", "x86_64") => Some(Self::LinuxX64),
            ("linux", "aarch64") => Some(Self::LinuxArm64),
            ("macos", "aarch64") => Some(Self::MacosArm64),
            _ => None,
        }
    }
}

pub type Wheels = BTreeMap<Platform, Wheel>;

/// The Python wheel that holds one platform's libraries.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Wheel {
    pub sha256: Digest,
    /// Never written out: a path or a URL may be private, and a bundle must not choose where code comes from.
    #[serde(skip)]
    pub source: WheelSource,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WheelSource {
    Pip,
    Path(PathBuf),
    Url(String),
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct WrittenWheel {
    sha256: Option<Digest>,
    path: Option<PathBuf>,
    url: Option<String>,
}

/// The wheels that are built in.
pub(super) struct Stock {
    pub runtime: RuntimeKind,
    pub version: &'static str,
    pub digests: [(Platform, &'static str); 3],
}

impl Stock {
    pub fn wheels(&self) -> Wheels {
        let wheel = |sha256: &str| Some(Wheel { sha256: sha256.parse().ok()?, source: WheelSource::Pip });
        self.digests.iter().filter_map(|&(platform, sha256)| Some((platform, wheel(sha256)?))).collect()
    }

    pub fn version(&self, written: Option<&str>) -> Result<String, String> {
        let version = written.map_or(self.version, str::trim).to_owned();
        let in_version = |c: char| c.is_ascii_alphanumeric() || ".+".contains(c);
        if !version.starts_with(|c: char| c.is_ascii_digit()) || !version.chars().all(in_version) {
            return Err(format!("{version:?} is not an exact version, such as {:?}", self.version));
        }
        Ok(version)
    }

    /// Another version inherits nothing.
    pub fn overridden(&self, version: &str, written: BTreeMap<Platform, WrittenWheel>) -> Result<Wheels, String> {
        let mut wheels = if version == self.version { self.wheels() } else { Wheels::new() };
        for (platform, wheel) in written {
            let source = match (wheel.path, wheel.url) {
                (None, None) => WheelSource::Pip,
                (Some(path), None) => WheelSource::Path(path),
                (None, Some(url)) => WheelSource::Url(
                    download_url(&url).map_err(|_| format!("`sdk.{platform}.url` is not an http or https URL"))?,
                ),
                (Some(_), Some(_)) => return Err(format!("`sdk.{platform}` takes a `path` or a `url`, not both")),
            };
            let sha256 = wheel.sha256.or(wheels.get(&platform).map(|stock| stock.sha256));
            let sha256 = sha256.ok_or_else(|| format!("`sdk.{platform}` needs the wheel's `sha256`"))?;
            wheels.insert(platform, Wheel { sha256, source });
        }
        if wheels.is_empty() {
            let runtime = self.runtime.title();
            return Err(format!("{runtime} {version} needs a wheel's digest, as in `sdk.linux-x86_64.sha256`"));
        }
        Ok(wheels)
    }
}

/// Makes paths relative to `folder`, which holds the manifest.
pub(crate) fn resolve_paths(wheels: &mut Wheels, folder: &Path) {
    for wheel in wheels.values_mut() {
        if let WheelSource::Path(path) = &mut wheel.source {
            *path = folder.join(&path);
        }
    }
}

/// The same wheels, all to come through pip.
pub(super) fn without_sources(wheels: &Wheels) -> Wheels {
    wheels
        .iter()
        .map(|(&platform, wheel)| (platform, Wheel { sha256: wheel.sha256, source: WheelSource::Pip }))
        .collect()
}
