//! Which runtime a release is tested on: the manifest's pin of the ExecuTorch SDK, and the record of what was built.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use super::litert::LitertPin;
pub use super::wheels::{Platform, Wheel, WheelSource, Wheels};
use super::wheels::{Stock, WrittenWheel, without_sources};
use crate::manifest::is_commit;
use crate::{Digest, RuntimeKind};

const STOCK_COMMIT: &str = "4776f71b6f0daa5dfc7d758d5836fc1cc0d40154";
const STOCK: Stock = Stock {
    runtime: RuntimeKind::Executorch,
    version: "1.6.0",
    digests: [
        (Platform::LinuxX64, "b63361e9d0b4702f4ff9a4e01471595f3913aa40e05160ae164ad7594dccc72f"),
        (Platform::LinuxArm64, "74ab544352a6c8034fac51f16855c9b07d50c48ea3c2fb9953e49c4991d4a11f"),
        (Platform::MacosArm64, "2cca78ecb6454ebe710a2499de7cc960a5403ad5e03870bb8e7b618a412c9e78"),
    ],
};

// What a record has in place of an SDK's version.
const FROM_SOURCE: &str = "from source";
const NOT_BUILT: &str = "not built";

/// The manifest's `[runtime]` table, with whatever it leaves out taken from the stock SDK.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "WrittenPin")]
pub struct RuntimePin {
    pub version: String,
    /// The commit that the SDK must say it was built from.
    pub commit: String,
    pub sdk: Wheels,
}

impl RuntimePin {
    /// What a release records in place of an SDK. `commit` may be an archive's digest.
    pub fn of_source(commit: String) -> Self {
        Self { version: FROM_SOURCE.to_owned(), commit, sdk: BTreeMap::new() }
    }

    /// The name that pip knows it by.
    pub const DISTRIBUTION: &str = "executorch";

    /// The same pin, with every wheel to come through pip.
    pub fn without_sources(&self) -> Self {
        Self { sdk: without_sources(&self.sdk), ..self.clone() }
    }
}

impl Default for RuntimePin {
    fn default() -> Self {
        Self { version: STOCK.version.to_owned(), commit: STOCK_COMMIT.to_owned(), sdk: STOCK.wheels() }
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

impl TryFrom<WrittenPin> for RuntimePin {
    type Error = String;

    fn try_from(written: WrittenPin) -> Result<Self, String> {
        let version = STOCK.version(written.version.as_deref())?;
        let commit = match written.commit {
            Some(commit) => commit.trim().to_ascii_lowercase(),
            None if version == STOCK.version => STOCK_COMMIT.to_owned(),
            None => return Err(format!("ExecuTorch {version} needs its `commit`; only {} is built in", STOCK.version)),
        };
        if !is_commit(&commit) {
            return Err(format!("{commit:?} is not a full commit of 40 hexadecimal digits"));
        }
        Ok(Self { sdk: STOCK.overridden(&version, written.sdk)?, version, commit })
    }
}

/// The runtime that a release was smoke-tested on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RuntimeRecord {
    /// ExecuTorch, unless no variant is for it.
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
    /// What its `.litertlm` files ran on, if it has any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub litert_lm: Option<LitertPin>,
}

/// A wheel that files ran on.
pub struct UsedWheel<'a> {
    pub runtime: RuntimeKind,
    pub distribution: &'static str,
    pub version: &'a str,
    pub sha256: Digest,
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
            litert_lm: None,
        }
    }

    /// LiteRT-LM is the release's first runtime only if it has no other. Its wheel names no commit.
    pub fn with_litert(mut self, pin: &LitertPin, compiler: String) -> Self {
        if !self.is_built() {
            (self.name, self.pin.version, self.compiler) = (RuntimeKind::LitertLm, pin.version.clone(), compiler);
        }
        Self { litert_lm: Some(pin.without_sources()), ..self }
    }

    pub fn wheels(&self) -> impl Iterator<Item = UsedWheel<'_>> {
        let sdk = (RuntimeKind::Executorch, RuntimePin::DISTRIBUTION, &self.pin.version, &self.pin.sdk);
        let litert =
            self.litert_lm.iter().map(|it| (RuntimeKind::LitertLm, LitertPin::DISTRIBUTION, &it.version, &it.sdk));
        [sdk].into_iter().chain(litert).filter_map(|(runtime, distribution, version, wheels)| {
            Some(UsedWheel { runtime, distribution, version, sha256: wheels.get(&self.platform)?.sha256 })
        })
    }

    pub fn is_built(&self) -> bool {
        self.pin.version != NOT_BUILT
    }
}

/// As in `ExecuTorch 1.6.0 (4776f71b6f)`.
impl fmt::Display for RuntimeRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let RuntimePin { version, commit, .. } = &self.pin;
        let first = (!commit.is_empty()).then(|| format!("{} {version} ({commit:.10})", self.name.title()));
        let names = Vec::from_iter(first.into_iter().chain(self.litert_lm.iter().map(LitertPin::to_string)));
        if names.is_empty() { f.write_str("no runtime") } else { f.write_str(&names.join(" and ")) }
    }
}

fn recorded_pin<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<RuntimePin, D::Error> {
    match WrittenPin::deserialize(deserializer)? {
        WrittenPin { version: Some(version), commit: Some(commit), .. }
            if version == FROM_SOURCE || commit.is_empty() =>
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
            litert_lm: None,
        };
        let json = serde_json::to_string(&record).unwrap();
        assert!(!json.contains("example.com"), "{json}");
        assert_eq!(serde_json::from_str::<RuntimeRecord>(&json).unwrap().pin, RuntimePin::default());
    }
}
