//! What the smoke test of one artifact found.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Floors, GpuResult, Limits};
use crate::export::Interface;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SmokeResult {
    /// The implementation that the artifact was compared with.
    pub reference: String,
    /// The floors that were applied, built-in ones included.
    pub floors: Floors,
    /// The limits that the manifest set, and a GPU's deadline for the first token.
    pub limits: Limits,
    pub checks: Vec<Check>,
    /// Absent if the artifact did not get far enough to be measured.
    pub quality: Option<Quality>,
    pub cost: Option<Cost>,
    /// Only for an artifact that uses a GPU.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu: Option<GpuResult>,
    /// Whether all of this is from an earlier run of the very same test on the same machine.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub reused: bool,
}

impl SmokeResult {
    /// Whether the artifact was measured, passed some check and failed none.
    pub fn passed(&self) -> bool {
        self.quality.is_some() && self.with(Outcome::Pass).next().is_some() && !self.failed()
    }

    /// Whether it also passed each check that no artifact of this task is spared.
    pub fn passed_as(&self, interface: &Interface) -> bool {
        let has_passed = |name: &&str| self.with(Outcome::Pass).any(|check| check.name == *name);
        self.passed() && ["interface", "label"].iter().chain(required_checks(interface)).all(has_passed)
    }

    pub fn failed(&self) -> bool {
        self.with(Outcome::Fail).next().is_some()
    }

    pub fn with(&self, outcome: Outcome) -> impl Iterator<Item = &Check> {
        self.checks.iter().filter(move |check| check.outcome == outcome)
    }
}

/// Released bundles are held to this too, so a name can be added only if all of them have that check.
fn required_checks(interface: &Interface) -> &'static [&'static str] {
    match interface {
        Interface::TextEmbedding { .. } => &["tokenizer", "outputs", "cosine", "contrast", "magnitude", "repeatable"],
        Interface::ImageEmbedding { .. } | Interface::ImageClassification { .. } => {
            &["preprocessor", "outputs", "cosine", "contrast", "magnitude", "repeatable"]
        }
        Interface::TextGeneration { .. } => &["tokenizer", "divergence"],
        Interface::VisionLanguage { .. } => {
            &["tokenizer", "divergence", "preprocessor", "image-prompt", "image-divergence", "image-repeatable"]
        }
        Interface::SpeechToText { .. } => &["prompt", "divergence", "repeatable"],
        Interface::Prebuilt { .. } => &["outputs"],
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Check {
    pub name: String,
    pub outcome: Outcome,
    /// What was measured, what went wrong, or why the check was not run.
    pub detail: String,
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.name, self.detail)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Pass,
    Fail,
    NotRun,
}

/// How close an artifact came to its reference.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Quality {
    Cosine {
        mean: f64,
        min: f64,
    },
    Divergence {
        kl: f64,
        top1: Option<f64>,
    },
    /// Of a prebuilt file whose cases expect only words or whole numbers.
    Answers {
        right: usize,
        asked: usize,
    },
}

impl Quality {
    /// Its first figure alone.
    pub fn headline(self) -> String {
        self.to_string().split(", ").next().unwrap_or_default().to_owned()
    }
}

impl fmt::Display for Quality {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&match *self {
            Self::Cosine { mean, min } => format!("cosine {mean:.6}, min {min:.6}"),
            Self::Divergence { kl, top1: Some(top1) } => format!("KL {kl:.4}, top-1 {:.0}%", top1 * 100.0),
            Self::Answers { right, asked } => format!("{right} of {asked} answers"),
            Self::Divergence { kl, top1: None } => format!("KL {kl:.4}"),
        })
    }
}

/// What running an artifact took on the machine that tested it. It is never a gate.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Cost {
    pub load_ms: f64,
    /// The median time of one call with `tokens` tokens: an embedder's input, a decoder's single step, or 0 for an image.
    pub latency_ms: f64,
    pub tokens: usize,
    pub threads: usize,
    pub peak_memory_bytes: u64,
}

impl fmt::Display for Cost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&match self.tokens {
            0 => format!("{:.1} ms/call", self.latency_ms),
            1 => format!("{:.1} ms/token", self.latency_ms),
            tokens => format!("{:.1} ms/{tokens} tokens", self.latency_ms),
        })
    }
}
