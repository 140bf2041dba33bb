//! The result of auditing one target: what `verify` reports and `release.json` records.

mod display;

use std::collections::{BTreeMap, BTreeSet};

use jiff::civil::Date;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Digest;
use crate::ledger::{System, Waiver};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Audit {
    pub version: u32,
    pub status: Status,
    /// Each reason that it did not pass.
    pub objections: Vec<String>,
    pub target: TargetRecord,
    pub ledger: LedgerRecord,
    /// The checks that decided the status; if empty, all did.
    pub required: Vec<String>,
    /// Each check's worst verdict over the target, whether or not it is waived.
    pub checks: BTreeMap<String, Verdict>,
    /// What each check is for, and what it did to the status.
    pub rules: BTreeMap<String, Rule>,
    pub binaries: Vec<Binary>,
    pub models: Vec<ModelCheck>,
    pub gaps: Vec<Gap>,
    pub waivers: Vec<WaiverRecord>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub receipts: Vec<ReceiptRecord>,
}

impl Audit {
    pub const VERSION: u32 = 1;

    pub fn findings<'a>(&'a self, check: &'a str) -> impl Iterator<Item = (&'a Binary, &'a Finding)> {
        let all = self.binaries.iter().flat_map(|binary| binary.findings.iter().map(move |finding| (binary, finding)));
        all.filter(move |(_, finding)| finding.check == check)
    }
}

/// In order, so that the worst of several is their maximum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    NotApplicable,
    Present,
    Unknown,
    Missing,
}

impl Verdict {
    /// An absence counts only where the thing `would_show`.
    pub fn of(is_there: bool, would_show: bool) -> Self {
        let absent = if would_show { Self::Missing } else { Self::Unknown };
        if is_there { Self::Present } else { absent }
    }

    pub fn worst(verdicts: impl IntoIterator<Item = Self>) -> Self {
        verdicts.into_iter().max().unwrap_or(Self::NotApplicable)
    }
}

/// What a gate or a command comes to, from the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    Pass,
    Undecided,
    Fail,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TargetRecord {
    pub name: String,
    /// Of the file; for a folder, of the paths and digests of what was read in it.
    pub sha256: Digest,
    /// What the target pins, which was fetched and audited with it.
    pub followed: Vec<Followed>,
    /// What was left unread by design, and why.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub skipped: Vec<String>,
    /// Of a project, the files that pin its packages.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub locks: Vec<LockRecord>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LockRecord {
    /// From the target's folder.
    pub file: String,
    /// How many of its packages the target can ship.
    pub packages: usize,
    /// Those of them that are a runtime's, hold a binary or could not be read.
    pub pins: Vec<PinRecord>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PinRecord {
    pub package: String,
    pub line: usize,
    /// What the paths of its files begin with.
    pub paths: Vec<String>,
}

impl PinRecord {
    /// How much of `path` is this package's own, if it lies in the package. One package may lie in another.
    pub fn depth_of(&self, path: &str) -> Option<usize> {
        let holds = |prefix: &&String| path.starts_with(*prefix) || prefix.strip_suffix('!') == Some(path);
        self.paths.iter().filter(holds).map(String::len).max()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Followed {
    pub name: String,
    pub sha256: Digest,
}

/// A build's receipt that was taken as evidence.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ReceiptRecord {
    pub name: String,
    pub sha256: Digest,
    /// How many of the target's binaries have a digest that it records.
    pub binaries: usize,
    /// The checks whose verdict on one of those is the receipt's.
    pub settled: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LedgerRecord {
    pub sha256: Digest,
    pub entries: usize,
    /// The date of its newest entry.
    #[schemars(with = "Option<String>")]
    pub reviewed: Option<Date>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Rule {
    pub title: String,
    pub upstream: Option<String>,
    pub symptom: String,
    pub devices: Vec<String>,
    /// `None` for a check that had no say in the status.
    pub outcome: Option<Status>,
    /// Why it had none, though the manifest names it: its lack cannot hurt the release's files.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub harmless: Option<String>,
    /// The ABIs whose binaries had no say, since the release is not for their system or the fault does not occur on it.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub spared_abis: BTreeSet<String>,
}

/// A library, program or static archive; for a fat file, one architecture of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Binary {
    /// `!` leads into an archive.
    pub path: String,
    pub sha256: Digest,
    pub bytes: u64,
    pub format: String,
    pub abi: String,
    /// The runtimes that it is part of, each with its version or "unknown".
    pub components: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub commits: BTreeMap<String, String>,
    /// As `component/backend`.
    pub backends: Vec<String>,
    pub findings: Vec<Finding>,
}

impl Binary {
    /// The version of a component that does not give one.
    pub const UNKNOWN: &str = "unknown";

    /// One of its components with as much as is known of it, as in `ggml 0.29.0 fe3e594`.
    pub fn release_of(&self, component: &str) -> String {
        let known = [&self.components, &self.commits].into_iter().filter_map(|values| values.get(component));
        known
            .filter(|value| *value != Self::UNKNOWN)
            .fold(component.to_owned(), |text, value| format!("{text} {value}"))
    }

    pub fn backends_of<'a>(&'a self, component: &'a str) -> impl Iterator<Item = &'a str> {
        self.backends.iter().filter_map(move |backend| backend.strip_prefix(component)?.strip_prefix('/'))
    }

    pub fn releases(&self) -> impl Iterator<Item = String> {
        self.components.keys().map(|component| self.release_of(component))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    pub check: String,
    pub verdict: Verdict,
    pub reason: String,
    pub evidence: Vec<Observation>,
    pub waived: bool,
}

impl Finding {
    pub fn new(check: &str, verdict: Verdict, reason: impl Into<String>) -> Self {
        Self { check: check.to_owned(), verdict, reason: reason.into(), evidence: Vec::new(), waived: false }
    }
}

/// One thing that was looked for, which a reader can look for again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Observation {
    pub role: EvidenceKind,
    pub probe: String,
    /// The first match, or the value that was read.
    pub found: Option<String>,
    /// How many strings match. Symbols are not counted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub count: Option<usize>,
    /// Where the first match is, in bytes from the start of the binary's file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub offset: Option<u64>,
}

impl Observation {
    pub fn new(role: EvidenceKind, probe: impl ToString, found: Option<String>) -> Self {
        Self { role, probe: probe.to_string(), found, count: None, offset: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum EvidenceKind {
    AddedByFix,
    RemovedByFix,
    Control,
    FaultyCode,
    Measured,
    Receipt,
}

/// A part of the target that could not be read, and might hold anything.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Gap {
    pub path: String,
    pub cause: String,
    /// The one runtime that it stands for, if that is known.
    pub component: Option<String>,
    /// The one system that it ships to, if that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub system: Option<System>,
}

impl Gap {
    pub fn new(path: impl Into<String>, cause: impl Into<String>, component: Option<&str>) -> Self {
        let cause = cause.into().replace('\n', " ");
        Self { path: path.into(), cause, component: component.map(str::to_owned), system: None }
    }

    /// Whether it could hold a binary of `component` or, without one, any binary at all.
    pub fn may_hide(&self, component: Option<&str>) -> bool {
        self.component.as_deref().zip(component).is_none_or(|(own, other)| own == other)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ModelCheck {
    pub path: String,
    pub sha256: Digest,
    pub verdict: Verdict,
    pub runtimes: Vec<RuntimeCheck>,
}

/// A model against one copy of the runtime.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RuntimeCheck {
    pub abi: String,
    /// The binary with the runtime's core, if the ABI has one.
    pub path: Option<String>,
    /// Not applicable where the model's backend is not there and need not be.
    pub verdict: Verdict,
    pub missing: Vec<Need>,
    pub unknown: Vec<Need>,
}

/// What a model needs its runtime to have.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Need {
    pub kind: NeedKind,
    pub name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum NeedKind {
    Runtime,
    Backend,
    Kernel,
    VulkanOperator,
    XnnpackNode,
    Shader,
    Architecture,
    PreTokenizer,
    TokenizerStep,
    PostProcessor,
    SplitBehavior,
    /// A GGUF's kind of tokenizer.
    Tokenizer,
    Projector,
    Tensor,
    TensorType,
    /// A form of file that not every build reads.
    Feature,
    /// One that none does.
    Flaw,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct WaiverRecord {
    pub waiver: Waiver,
    pub state: WaiverState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum WaiverState {
    Used,
    Unused,
    Expired,
}
