//! Facts about a device, and the tests that rules and `defaults.json` put to them.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::fold;

/// Each value is text, so that one comparison serves sizes and versions alike.
pub type Facts = BTreeMap<String, String>;

/// The names of facts.
pub mod fact {
    pub const DEVICE: &str = "device";
    pub const PLATFORM: &str = "platform";
    pub const GPU: &str = "gpu";
    pub const GPU_FAMILY: &str = "gpu_family";
    pub const DRIVER: &str = "driver";
    pub const SUBGROUP_SIZE: &str = "subgroup_size";
    pub const MEMORY: &str = "memory_mb";
    pub const INPUT: &str = "input";
    pub const LENGTH: &str = "length";
    /// Those that only the app knows, besides its runtimes' versions and fixes.
    pub const OF_A_DEVICE: [&str; 9] =
        [DEVICE, PLATFORM, GPU, GPU_FAMILY, DRIVER, SUBGROUP_SIZE, MEMORY, INPUT, LENGTH];

    pub const MODEL: &str = "model";
    pub const TASK: &str = "task";
    pub const ARCHITECTURE: &str = "architecture";
    pub const RUNTIME: &str = "runtime";
    pub const BACKEND: &str = "backend";
    pub const PROCESSOR: &str = "processor";
    pub const PRECISION: &str = "precision";
    pub const OPERATORS: &str = "operators";
    pub const LINEAR_ROWS: &str = "linear_rows";
    /// Those that only a Vulkan file tells. A rule that asks for one concerns no variant that lacks it.
    pub const OF_A_GRAPH: [&str; 2] = [OPERATORS, LINEAR_ROWS];
    /// Those that a release knows, and so never leaves for the app to test.
    pub const OF_A_VARIANT: [&str; 9] =
        [MODEL, TASK, ARCHITECTURE, RUNTIME, BACKEND, PROCESSOR, PRECISION, OPERATORS, LINEAR_ROWS];

    /// The version of a runtime that the app does not have.
    pub const NO_RUNTIME: &str = "none";

    pub fn version_of(runtime: &str) -> String {
        format!("{}_version", runtime.replace('-', "_"))
    }

    /// Its value is the audit's verdict.
    pub fn fix(id: &str) -> String {
        format!("fix:{id}")
    }
}

/// Tests by the name of their fact. It holds if all of them pass.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct When(pub BTreeMap<String, Test>);

/// Every part that is given must pass. Text is compared in Unicode's form NFKD and in one letter case, without white
/// space, dashes, `_`, accents and invisible characters.
/// A fact is unknown if it is absent, empty or "unknown", or if it must be a number and is none.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Test {
    /// The value is one of these.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub is: Vec<String>,
    /// The value is none of these.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub not: Vec<String>,
    /// The value holds one of these.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub contains: Vec<String>,
    /// The value is at least this. Both are whole numbers joined by `.` or `@`, and are compared part by part.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    /// The value is less than this, compared as for `from`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub below: Option<String>,
    /// An unknown fact fails this test, even in a limit.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub known: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Truth<'a> {
    Yes,
    /// Nothing fails, but these facts are unknown.
    Unknown(Vec<&'a str>),
    No,
}

impl When {
    pub fn of(fact: &str, test: Test) -> Self {
        Self::default().and(fact, test)
    }

    pub fn and(mut self, fact: &str, test: Test) -> Self {
        self.0.insert(fact.to_owned(), test);
        self
    }

    pub fn judge(&self, facts: &Facts) -> Truth<'_> {
        let mut unknown = Vec::new();
        for (fact, test) in &self.0 {
            match facts.get(fact).and_then(|value| test.passes(value)) {
                Some(true) => {}
                None if !test.known => unknown.push(fact.as_str()),
                _ => return Truth::No,
            }
        }
        if unknown.is_empty() { Truth::Yes } else { Truth::Unknown(unknown) }
    }
}

impl fmt::Display for When {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let clause = |(fact, test): (&String, &Test)| {
            let lists = [("is", &test.is), ("is not", &test.not), ("has", &test.contains)];
            let lists = lists.into_iter().filter(|(_, values)| !values.is_empty());
            let bounds = [("is at least", &test.from), ("is below", &test.below)];
            let bounds =
                bounds.into_iter().filter_map(|(verb, bound)| Some((verb, bound.clone().filter(|it| it != "0")?)));
            let parts = lists.map(|(verb, values)| (verb, values.join(" or "))).chain(bounds);
            let parts = parts.map(|(verb, value)| format!("{verb} {value}")).reduce(|a, b| format!("{a} and {b}"));
            format!("{} {}", fact.trim_start_matches("fix:"), parts.as_deref().unwrap_or("is given"))
        };
        f.pad(self.0.iter().map(clause).reduce(|a, b| format!("{a}, {b}")).as_deref().unwrap_or("always"))
    }
}

impl Test {
    pub fn is<T: ToString>(values: impl IntoIterator<Item = T>) -> Self {
        Self { is: values.into_iter().map(|value| value.to_string()).collect(), ..Self::default() }
    }

    pub fn range(from: Option<impl ToString>, below: Option<impl ToString>) -> Self {
        Self { from: from.map(|it| it.to_string()), below: below.map(|it| it.to_string()), ..Self::default() }
    }

    /// `None` if the value does not tell.
    pub fn passes(&self, value: &str) -> Option<bool> {
        let text = Some(fold(value)).filter(|text| !text.is_empty() && text != "unknown")?;
        let is_among = |values: &[String]| values.iter().any(|value| fold(value) == text);
        if !(self.is.is_empty() || is_among(&self.is))
            || is_among(&self.not)
            || !(self.contains.is_empty() || self.contains.iter().any(|part| text.contains(&fold(part))))
        {
            return Some(false);
        }
        let is_below = |bound: &str| Some(numeral(value)? < numeral(bound)?);
        let reaches = self.from.as_deref().map_or(Some(false), is_below).map(|is_short| !is_short)?;
        Some(reaches && self.below.as_deref().map_or(Some(true), is_below)?)
    }
}

/// The parts of `16`, `v0.28.0` or `25.3@6908880`, without trailing zeros so that `0.28` equals `0.28.0`.
pub fn numeral(text: &str) -> Option<Vec<u64>> {
    // JavaScript counts exactly up to 15 digits.
    let is_part = |part: &&str| part.len() <= 15 && part.bytes().all(|byte| byte.is_ascii_digit());
    let parts = text.strip_prefix('v').unwrap_or(text).split(['.', '@']);
    let mut parts: Vec<u64> = parts.map(|part| Some(part).filter(is_part)?.parse().ok()).collect::<Option<_>>()?;
    while parts.pop_if(|part| *part == 0).is_some() {}
    Some(parts)
}
