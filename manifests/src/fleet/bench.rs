//! What `modelcut bench` writes.

use jiff::Timestamp;
use modelcut_io::Error;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Engine;
use crate::Digest;
use crate::document::Document;
use crate::smoke::GpuDevice;

pub const VERSION: u32 = 1;

/// Tells the file from the other JSON that results come in.
pub const KIND: &str = "modelcut-bench";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Bench {
    pub kind: String,
    pub version: u32,
    pub tag: String,
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub started: Timestamp,
    pub machine: Machine,
    pub warmup: usize,
    pub runs: Vec<Run>,
    /// The variants that this machine could not run, each with the reason.
    pub skipped: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Machine {
    /// The device that the results speak for.
    pub name: String,
    pub platform: String,
    pub cpu: String,
    pub cores: usize,
    pub memory_mb: Option<u64>,
    /// Absent if no variant used one.
    pub gpu: Option<GpuDevice>,
}

/// One variant at one length.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Run {
    pub model: String,
    pub task: Option<String>,
    pub architecture: Option<String>,
    #[schemars(with = "String")]
    pub backend: Engine,
    pub precision: String,
    pub sha256: Digest,
    pub bytes: u64,
    /// The runtime, with its version or the digest of its build.
    pub runtime: String,
    /// Of the input, in tokens. Absent where the input has one size.
    pub length: Option<u64>,
    /// What one timed run does.
    pub work: String,
    #[serde(flatten)]
    pub outcome: Outcome,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "status", rename_all = "kebab-case")]
pub enum Outcome {
    Ok(Timed),
    /// It did not load, did not finish, or gave a wrong output.
    Error {
        error: String,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Timed {
    pub median_ms: f64,
    /// The interquartile range.
    pub iqr_ms: f64,
    /// In the order in which they were taken.
    pub samples_ms: Vec<f64>,
    pub load_ms: f64,
    /// The runner's resident memory up to this length, with an estimate of what it holds on a real GPU.
    pub peak_mb: f64,
    pub threads: usize,
    /// How the output was checked, and what that found.
    pub check: String,
}

impl Bench {
    pub fn parse(document: &Document) -> Result<Self, Error> {
        document.parse_versioned_json(VERSION, "write the file again with `modelcut bench -o FILE`")
    }
}

impl Timed {
    pub fn is_steady(&self) -> bool {
        is_steady(self.median_ms, self.iqr_ms)
    }
}

/// A spread of more than two fifths of the median could hide a win of the default band's size.
pub fn is_steady(median: f64, spread: f64) -> bool {
    spread <= 0.4 * median
}

/// The median and the interquartile range of at least one value.
pub fn median_and_spread(values: impl IntoIterator<Item = f64>) -> Option<(f64, f64)> {
    let mut sorted = Vec::from_iter(values);
    sorted.sort_by(f64::total_cmp);
    let quantile = |share: f64| {
        let place = share * sorted.len().checked_sub(1)? as f64;
        let (low, high) = (sorted.get(place.floor() as usize)?, sorted.get(place.ceil() as usize)?);
        Some(low + (high - low) * place.fract())
    };
    Some((quantile(0.5)?, quantile(0.75)? - quantile(0.25)?))
}
