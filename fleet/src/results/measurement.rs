//! One row of benchmark results, whichever kind of file it came from.

use std::collections::BTreeMap;

use modelcut_manifests::document::Document;
use modelcut_manifests::fleet::{Engine, Facts, fold, tidy};
use modelcut_manifests::{Digest, Precision};
use schemars::JsonSchema;
use serde::Serialize;

#[derive(Clone, Debug, Default)]
pub struct Results {
    pub measurements: Vec<Measurement>,
    /// Rows that do not say what they measured.
    pub unread: Vec<SetAside>,
    /// What a person should know, such as a column that may be misspelt.
    pub notes: Vec<String>,
}

/// One variant on one device, at one length.
#[derive(Clone, Debug)]
pub struct Measurement {
    /// As `phones.csv:12`.
    pub origin: String,
    /// Whether a person may have typed its names.
    pub is_typed: bool,
    pub model: String,
    pub task: Option<String>,
    pub architecture: Option<String>,
    pub engine: Engine,
    /// Empty for a failure that does not say, which then counts against every precision.
    pub precision: String,
    pub device: String,
    /// What the file says of the device, besides its name.
    pub facts: Facts,
    pub length: Option<u64>,
    pub sha256: Option<Digest>,
    /// Of the download, which may count the tokenizer, and may be rounded.
    pub bytes: Option<f64>,
    /// What two runs must share for their times to be compared, by the words that name it.
    pub conditions: BTreeMap<String, String>,
    pub outcome: Outcome,
    /// Apart from the outcome, since heat and noise spoil a time and not a peak.
    pub peak_mb: Option<f64>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Timed(Timing),
    /// Evidence against the variant on this device, with the error.
    Failed(String),
    /// Evidence of nothing, with the reason.
    Void(String),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Timing {
    /// Above zero.
    pub median_ms: f64,
    pub iqr_ms: Option<f64>,
    pub load_ms: Option<f64>,
}

/// A row that decides nothing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct SetAside {
    pub origin: String,
    pub subject: String,
    pub why: String,
}

/// The name of the condition that says how much a run did.
pub const WORK: &str = "work";

pub const THROTTLED: &str = "the device was throttled";

impl Measurement {
    pub(super) fn tidied(mut self) -> Self {
        let names = [&mut self.model, &mut self.precision, &mut self.device].into_iter().chain(&mut self.architecture);
        for name in names.chain(self.facts.values_mut()).chain(self.conditions.values_mut()) {
            if !name.is_ascii() {
                *name = tidy(name);
            }
        }
        self
    }

    pub fn set_aside(&self, why: impl Into<String>) -> SetAside {
        let Self { origin, model, engine, precision, device, .. } = self;
        let subject = format!("{model} {engine} {precision} on {device}");
        SetAside { origin: origin.clone(), subject, why: why.into() }
    }
}

/// As [`fold`], and `int4` is `8da4w`. `q4_k_s` is brought as `q4_k`, and may be another file.
pub fn fold_precision(name: &str) -> String {
    match Precision::meant_by(name) {
        Some(Precision::Q4K | Precision::Q5K) | None => fold(name),
        Some(precision) => fold(precision.name()),
    }
}

/// The pairs that have a value.
pub fn stated<const N: usize>(pairs: [(&str, Option<String>); N]) -> BTreeMap<String, String> {
    pairs.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect()
}

/// Counts lines as a reader moves through a text, whichever way they end.
pub struct Lines<'a> {
    document: &'a Document,
    offset: usize,
    line: usize,
}

impl<'a> Lines<'a> {
    pub fn new(document: &'a Document) -> Self {
        Self { document, offset: 0, line: 1 }
    }

    /// Names the line of the first thing at or after `offset`, which never goes back.
    pub fn origin(&mut self, offset: usize) -> String {
        let text = self.document.text().as_bytes();
        while let Some(&byte) = text.get(self.offset).filter(|byte| self.offset < offset || b"\r\n ".contains(byte)) {
            self.offset += 1;
            self.line += usize::from(byte == b'\n' || (byte == b'\r' && text.get(self.offset) != Some(&b'\n')));
        }
        format!("{}:{}", self.document.name(), self.line)
    }
}
