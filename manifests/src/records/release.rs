//! `release.json`: what a bundle holds, where it came from, and what it was shown to do.

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::audit::Audit;
use crate::export::ExportRecord;
use crate::receipt::Receipt;
use crate::runtime::{LibraryRecord, RuntimeRecord};
use crate::smoke::SmokeResult;
pub use crate::terms::file::FileRecord;
pub use crate::terms::space::EmbeddingSpace;
use crate::{Digest, Precision, RuntimeKind, Target};

/// Raised only by a change that an older reader would misread; readers skip keys that they do not know.
pub const VERSION: u32 = 1;

pub const FILE_NAME: &str = "release.json";

// Beside it, the release in others' formats.
pub const BOM: &str = "bom.cdx.json";
pub const PROVENANCE: &str = "provenance.intoto.json";
pub const SUMS: &str = "SHA256SUMS";
pub const SIGNATURE: &str = "model.sig";
/// react-native-executorch's. There is also one in each backend's folder.
pub const CONFIG: &str = "config.json";

/// The files that `publish` sends in place of those with private text.
pub const PUBLIC_EDITION: &str = "public.json";

// And for people.
pub const REPORT: &str = "report.html";
pub const CARD: &str = "README.md";

// The files in each model's folder.
pub const TOKENIZER: &str = "tokenizer.json";
pub const TOKENIZER_CONFIG: &str = "tokenizer_config.json";
pub const SMOKE_CASES: &str = "smoke.json";

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Release {
    pub version: u32,
    pub tag: String,
    /// The name and version of what made the release.
    pub tool: String,
    /// The digest of the program that exported it, since two builds can have one version.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub program: Option<Digest>,
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub created: Timestamp,
    /// The digest of the manifest's text.
    pub manifest: Digest,
    pub runtime: RuntimeRecord,
    /// The runtimes in the packages that ship, on which the files were run too where that could be done.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub shipped: Vec<ShippedRecord>,
    /// Each target that was built from source.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub builds: Vec<BuildRecord>,
    pub models: Vec<ModelRecord>,
    /// The runtime, and then each package that ships.
    pub audits: Vec<Audit>,
    /// Every other file of the bundle but its signature, by its path there.
    pub files: BTreeMap<String, FileRecord>,
}

impl Release {
    pub fn variants(&self) -> impl Iterator<Item = &VariantRecord> + Clone {
        self.models.iter().flat_map(|model| &model.variants)
    }

    /// Of the runtime, of each package that ships, and of each source build.
    pub fn all_audits(&self) -> impl Iterator<Item = &Audit> {
        self.audits.iter().chain(self.builds.iter().map(|build| &build.audit))
    }

    /// Without the first, which is of the runtime that the tests ran on. No device has that one.
    pub fn shipped_audits(&self) -> &[Audit] {
        self.audits.get(1..).unwrap_or_default()
    }

    /// Of the source builds that were not audited as the runtime or as a package too.
    pub fn other_build_audits(&self) -> impl Iterator<Item = &Audit> {
        let is_new = |audit: &&Audit| self.audits.iter().all(|other| other.target.sha256 != audit.target.sha256);
        self.builds.iter().map(|build| &build.audit).filter(is_new)
    }

    /// The build that its smoke tests ran on, of this kind.
    pub fn smoke_build(&self, kind: RuntimeKind) -> Option<&BuildRecord> {
        self.builds.iter().find(|build| build.receipt.smoke == Some(kind))
    }
}

/// One ABI's runtime in a package that ships.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ShippedRecord {
    /// What runs call it.
    pub name: String,
    /// As its audit calls it.
    pub package: String,
    /// Absent if the package holds no runtime.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub abi: Option<String>,
    /// The core, and then the backends that lie apart from it.
    pub libraries: Vec<LibraryRecord>,
    /// Whether texts went through a tokenizer of its own.
    pub own_tokenizer: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub emulator: Option<String>,
    /// Why no file was run on it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub not_hosted: Option<String>,
}

impl ShippedRecord {
    pub fn of(package: &str, abi: Option<String>) -> Self {
        let name = abi.as_ref().map_or_else(|| package.to_owned(), |abi| format!("{package} {abi}"));
        let package = package.to_owned();
        Self { name, package, abi, libraries: Vec::new(), own_tokenizer: false, emulator: None, not_hosted: None }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BuildRecord {
    pub receipt: Receipt,
    pub audit: Audit,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ModelRecord {
    /// Also the name of its folder in the bundle.
    pub name: String,
    pub source: SourceRecord,
    /// As the manifest or else the checkpoint's card declares it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub license: Option<String>,
    /// Only for an embedder.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub embedding_space: Option<EmbeddingSpace>,
    pub variants: Vec<VariantRecord>,
}

impl ModelRecord {
    /// As in `minilm xnnpack int8`.
    pub fn label(&self, variant: &VariantRecord) -> String {
        format!("{} {}", self.name, variant.id())
    }

    /// The path in the bundle of a file that the model's variants share.
    pub fn file(&self, name: &str) -> String {
        format!("{}/{name}", self.name)
    }

    /// Whether an app needs this file of the bundle beside any of the model's variants, as it does a tokenizer.
    pub fn needs(&self, path: &str) -> bool {
        path.strip_prefix(&self.file("")).is_some_and(|name| !name.contains('/') && !name.starts_with("smoke."))
    }

    pub fn has_artifact(&self, path: &str) -> bool {
        self.variants.iter().any(|variant| variant.file == path)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SourceRecord {
    #[serde(flatten)]
    pub origin: Origin,
    /// The files of the checkpoint that the export could read, or those that came with a prebuilt model.
    pub files: BTreeMap<String, FileRecord>,
    /// Only an adapter has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base: Option<BaseRecord>,
}

/// The model that an adapter was merged into.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct BaseRecord {
    #[serde(flatten)]
    pub origin: Origin,
    /// Which of the source's files are its own.
    pub files: Vec<String>,
}

impl SourceRecord {
    /// The source itself, and then any base: where each came from, and its files.
    pub fn parts(&self) -> impl Iterator<Item = (&Origin, Vec<(&String, &FileRecord)>)> {
        let is_of_base = |name: &String| self.base.as_ref().is_some_and(|base| base.files.contains(name));
        let (of_base, own) = self.files.iter().partition(|(name, _)| is_of_base(name));
        [(&self.origin, own)].into_iter().chain(self.base.as_ref().map(|base| (&base.origin, of_base)))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Origin {
    Hub {
        id: String,
        commit: String,
    },
    /// Its path is left out: it would say nothing to a reader, and may be private.
    Folder,
    /// There is no checkpoint: the artifacts were exported elsewhere.
    #[serde(rename = "brought")]
    Prebuilt,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct VariantRecord {
    pub backend: Target,
    pub precision: Precision,
    /// The artifact's path in the bundle.
    pub file: String,
    pub sha256: Digest,
    pub bytes: u64,
    pub export: ExportRecord,
    /// Why it was released without being run. Such a variant must never be anyone's default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub untested: Option<String>,
    /// The result of its first run, or what its file alone shows if it had none. `None` if the test was not reached.
    pub smoke: Option<SmokeResult>,
    /// One for the release's own runtime, and then for each shipped one that was hosted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub runs: Vec<RunRecord>,
}

/// A variant's test on one runtime. It has either a result, or a reason.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RunRecord {
    pub runtime: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub smoke: Option<SmokeResult>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub not_run: Option<String>,
}

impl RunRecord {
    pub fn standing(&self) -> Standing {
        match &self.smoke {
            None => Standing::NotReached,
            Some(smoke) if smoke.passed() => Standing::Passed,
            Some(_) => Standing::Failed,
        }
    }
}

/// What a variant's smoke test comes to, from the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    Passed,
    /// It was not run, for a stated reason, and nothing is known against it.
    Untested,
    NotReached,
    Failed,
}

impl VariantRecord {
    /// The other files that an app loads with it, by their names, each with its path in the bundle.
    pub fn parts(&self) -> impl Iterator<Item = (&'static str, String)> + use<> {
        let parts = self.export.interface.parts(self.backend.format(), &self.file);
        parts.into_iter().map(|(name, path)| (name, path.display().to_string()))
    }

    /// As `defaults.json` calls it: `xnnpack int8`.
    pub fn id(&self) -> String {
        format!("{} {}", self.backend, self.precision)
    }

    pub fn standing(&self) -> Standing {
        let has_passed = |result: &SmokeResult| result.passed_as(&self.export.interface);
        match &self.smoke {
            None => Standing::NotReached,
            Some(_) if !self.runs.iter().flat_map(|run| &run.smoke).all(has_passed) => Standing::Failed,
            Some(smoke) if has_passed(smoke) => Standing::Passed,
            Some(smoke) if self.untested.is_some() && !smoke.failed() => Standing::Untested,
            Some(smoke) if self.was_run_nowhere() && !smoke.failed() => Standing::NotReached,
            Some(_) => Standing::Failed,
        }
    }

    fn was_run_nowhere(&self) -> bool {
        !self.runs.is_empty() && self.runs.iter().all(|run| run.smoke.is_none())
    }
}

/// Whether this is the `config.json` that describes the artifacts beside it.
fn is_backend_config(path: &str) -> bool {
    matches!(Vec::from_iter(path.split('/'))[..], [_model, _backend, CONFIG])
}

/// Whether the same inputs must give this file of a bundle again, byte for byte.
///
/// The files at the root give an account of one run. Expected outputs are sums of floats, which CPUs round differently.
pub fn is_payload(path: &str) -> bool {
    !is_backend_config(path) && path.rsplit_once('/').is_some_and(|(_, name)| name != SMOKE_CASES)
}

/// The path in a bundle of one variant's artifact.
pub fn artifact_path(model: &str, backend: Target, precision: Precision) -> String {
    format!("{model}/{backend}/{model}_{backend}_{precision}.{}", backend.format().extension())
}
