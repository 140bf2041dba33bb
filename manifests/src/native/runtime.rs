//! Which runtime a release is tested on: the manifest's pin of the ExecuTorch SDK, and the record of what was built.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::manifest::is_commit;
use crate::reading::vocabulary::vocabulary;
use crate::terms::location::download_url;
use crate::{Digest, RuntimeKind};

const STOCK_VERSION: &str = "1.6.0";
const STOCK_COMMIT: &str = "4776f71b6f0daa5dfc7d758d5836fc1cc0d40154";
const STOCK_WHEELS: [(Platform, &str); 3] = [
    (Platform::LinuxX64, "b63361e9d0b4702f4ff9a4e01471595f3913aa40e05160ae164ad7594dccc72f"),
    (Platform::LinuxArm64, "74ab544352a6c8034fac51f16855c9b07d50c48ea3c2fb9953e49c4991d4a11f"),
    (Platform::MacosArm64, "2cca78ecb6454ebe710a2499de7cc960a5403ad5e03870bb8e7b618a412c9e78"),
];

// What a record has in place of an SDK's version.
const FROM_SOURCE: &str = "from source";
const NOT_BUILT: &str = "not built";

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

/// The manifest's `[runtime]` table, with whatever it leaves out taken from the stock SDK.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "WrittenPin")]
pub struct RuntimePin {
    pub version: String,
    /// The commit that the SDK must say it was built from.
    pub commit: String,
    pub sdk: BTreeMap<Platform, Wheel>,
}

/// The Python wheel that holds one platform's headers and libraries.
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

impl RuntimePin {
    /// What a release records in place of an SDK. `commit` may be an archive's digest.
    pub fn of_source(commit: String) -> Self {
        Self { version: FROM_SOURCE.to_owned(), commit, sdk: BTreeMap::new() }
    }

    /// Makes paths relative to `folder`, which holds the manifest.
    pub fn resolve_paths(&mut self, folder: &Path) {
        for wheel in self.sdk.values_mut() {
            if let WheelSource::Path(path) = &mut wheel.source {
                *path = folder.join(&path);
            }
        }
    }

    /// The same pin, with every wheel to come through pip.
    pub fn without_sources(&self) -> Self {
        let mut pin = self.clone();
        pin.sdk.values_mut().for_each(|wheel| wheel.source = WheelSource::Pip);
        pin
    }
}

impl Default for RuntimePin {
    fn default() -> Self {
        let wheel = |sha256: &str| Some(Wheel { sha256: sha256.parse().ok()?, source: WheelSource::Pip });
        let sdk = STOCK_WHEELS.iter().filter_map(|&(platform, sha256)| Some((platform, wheel(sha256)?))).collect();
        Self { version: STOCK_VERSION.to_owned(), commit: STOCK_COMMIT.to_owned(), sdk }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct WrittenPin {
    version: Option<String>,
    commit: Option<String>,
    #[serde(default)]
    sdk: BTreeMap<Platform, WrittenWheel>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct WrittenWheel {
    sha256: Option<Digest>,
    path: Option<PathBuf>,
    url: Option<String>,
}

impl TryFrom<WrittenPin> for RuntimePin {
    type Error = String;

    fn try_from(written: WrittenPin) -> Result<Self, String> {
        let version = written.version.as_deref().map_or(STOCK_VERSION, str::trim).to_owned();
        let in_version = |c: char| c.is_ascii_alphanumeric() || ".+".contains(c);
        if !version.starts_with(|c: char| c.is_ascii_digit()) || !version.chars().all(in_version) {
            return Err(format!("{version:?} is not an exact version, such as \"{STOCK_VERSION}\""));
        }
        let commit = match written.commit {
            Some(commit) => commit.trim().to_ascii_lowercase(),
            None if version == STOCK_VERSION => STOCK_COMMIT.to_owned(),
            None => return Err(format!("ExecuTorch {version} needs its `commit`; only {STOCK_VERSION} is built in")),
        };
        if !is_commit(&commit) {
            return Err(format!("{commit:?} is not a full commit of 40 hexadecimal digits"));
        }

        let mut sdk = if version == STOCK_VERSION { Self::default().sdk } else { BTreeMap::new() };
        for (platform, wheel) in written.sdk {
            let source = match (wheel.path, wheel.url) {
                (None, None) => WheelSource::Pip,
                (Some(path), None) => WheelSource::Path(path),
                (None, Some(url)) => WheelSource::Url(
                    download_url(&url).map_err(|_| format!("`sdk.{platform}.url` is not an http or https URL"))?,
                ),
                (Some(_), Some(_)) => return Err(format!("`sdk.{platform}` takes a `path` or a `url`, not both")),
            };
            let sha256 = wheel.sha256.or(sdk.get(&platform).map(|stock| stock.sha256));
            let sha256 = sha256.ok_or_else(|| format!("`sdk.{platform}` needs the wheel's `sha256`"))?;
            sdk.insert(platform, Wheel { sha256, source });
        }
        if sdk.is_empty() {
            return Err(format!("ExecuTorch {version} needs a wheel's digest, as in `sdk.linux-x86_64.sha256`"));
        }
        Ok(Self { version, commit, sdk })
    }
}

/// The runtime that a release was smoke-tested on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RuntimeRecord {
    /// ExecuTorch, unless every variant is a GGUF file.
    pub name: RuntimeKind,
    #[serde(flatten, deserialize_with = "recorded_pin")]
    pub pin: RuntimePin,
    /// If it was built from source, a digest of that build's outputs. Its receipt is among the release's `builds`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub build: Option<Digest>,
    pub platform: Platform,
    /// The first line of `--version` from the compiler that built the runner.
    pub compiler: String,
    /// The user's own libraries, which the runner loaded beside the SDK's.
    #[serde(default)]
    pub backend_libraries: Vec<LibraryRecord>,
}

impl RuntimeRecord {
    /// Of a release whose GGUF files are all untested, and which so has no runtime.
    pub fn not_built(platform: Platform) -> Self {
        let pin = RuntimePin { version: NOT_BUILT.to_owned(), commit: String::new(), sdk: BTreeMap::new() };
        Self {
            name: RuntimeKind::LlamaCpp,
            pin,
            build: None,
            platform,
            compiler: String::new(),
            backend_libraries: Vec::new(),
        }
    }

    pub fn is_built(&self) -> bool {
        self.pin.version != NOT_BUILT
    }
}

/// As in `ExecuTorch 1.6.0 (4776f71b6f)`.
impl fmt::Display for RuntimeRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.is_built() {
            true => write!(f, "{} {} ({:.10})", self.name.title(), self.pin.version, self.pin.commit),
            false => f.write_str("no runtime"),
        }
    }
}

fn recorded_pin<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<RuntimePin, D::Error> {
    match WrittenPin::deserialize(deserializer)? {
        WrittenPin { version: Some(version), commit: Some(commit), .. }
            if [FROM_SOURCE, NOT_BUILT].contains(&version.as_str()) =>
        {
            Ok(RuntimePin { version, commit, sdk: BTreeMap::new() })
        }
        written => written.try_into().map_err(serde::de::Error::custom),
    }
}

/// As with a wheel, where it came from is left out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LibraryRecord {
    pub name: String,
    pub sha256: Digest,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(text: &str) -> String {
        toml::from_str::<RuntimePin>(text).unwrap_err().to_string()
    }

    #[test]
    fn an_empty_table_pins_the_stock_sdk_on_three_platforms() {
        let pin: RuntimePin = toml::from_str("").unwrap();
        assert_eq!(pin, RuntimePin::default());
        assert_eq!(pin.sdk.len(), 3);
    }

    #[test]
    fn another_version_inherits_nothing() {
        assert!(refusal("version = '1.7.0'").contains("needs its `commit`"));
        let moved = format!("version = '1.7.0'\ncommit = '{STOCK_COMMIT}'\n");
        assert!(refusal(&moved).contains("needs a wheel's digest"));
        assert!(refusal(&format!("{moved}sdk.macos-arm64.path = 'a.whl'")).contains("`sdk.macos-arm64` needs"));
    }

    #[test]
    fn loose_pins_are_refused() {
        assert!(refusal("version = '>=1.6'").contains("not an exact version"));
        assert!(refusal("commit = 'main'").contains("not a full commit"));
        assert!(refusal("sdk.linux-arm64 = { path = 'a', url = 'b' }").contains("not both"));
        assert!(refusal("sdk.linux-arm64.url = 'a.whl'").contains("not an http or https URL"));
    }

    #[test]
    fn a_record_keeps_digests_and_no_url() {
        let pin = toml::from_str("sdk.linux-arm64.url = 'https://example.com/a.whl?token=secret'").unwrap();
        let (platform, compiler) = (Platform::LinuxArm64, "c++".to_owned());
        let record = RuntimeRecord {
            name: RuntimeKind::Executorch,
            pin,
            build: None,
            platform,
            compiler,
            backend_libraries: Vec::new(),
        };
        let json = serde_json::to_string(&record).unwrap();
        assert!(!json.contains("example.com"), "{json}");
        assert_eq!(serde_json::from_str::<RuntimeRecord>(&json).unwrap().pin, RuntimePin::default());
    }
}
