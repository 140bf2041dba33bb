//! One entry of the ledger, and the checks that keep an entry from proving too much.

use std::collections::BTreeMap;

use jiff::civil::Date;
use modelcut_io::Error;
use semver::Version;
use serde::Deserialize;
use toml::Spanned;

use super::{Component, Hurts, SourceEvidence, Trace};
use crate::document::{CORRECT_IT, Document, suggest};
use crate::terms::location::is_web_address;

/// Of an entry, and of a file of waivers.
pub const VERSION: u32 = 1;

#[derive(Clone, Debug)]
pub struct Fix {
    pub id: String,
    pub title: String,
    /// Without one, the fix concerns any binary that holds its traces.
    pub component: Option<String>,
    /// Without one, the fix is in the component's core.
    pub backend: Option<String>,
    pub upstream: String,
    /// Where it was merged upstream.
    pub commit: Option<String>,
    pub symptom: String,
    pub devices: Vec<String>,
    pub reviewed: Date,
    pub hurts: Hurts,
    pub binary: Evidence,
    pub source: Option<SourceEvidence>,
}

/// How a binary shows whether it has the fix.
#[derive(Clone, Debug)]
pub enum Evidence {
    Traces(Traces),
    Version(Threshold),
    /// Every 64-bit Android binary must load on pages of this many bytes.
    AndroidPageSize(u64),
    /// It leaves no trace, so only the receipt of a source build can tell.
    Receipt,
}

#[derive(Clone, Debug)]
pub struct Traces {
    /// What the fix adds.
    pub present: Vec<Trace>,
    /// What the fix removes.
    pub absent: Vec<Trace>,
    /// What shows that the traces would be visible if they were there.
    pub control: Vec<Trace>,
    /// What shows that the binary has the faulty code at all.
    pub only_with: Vec<Trace>,
    /// The code is in a header, so any library may hold a copy.
    pub inline: bool,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Threshold {
    /// The first version that always has the fix.
    pub fixed: Version,
    /// The first version that may have it.
    pub unsure: Option<Version>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    #[serde(rename = "version")]
    _version: u32,
    id: Spanned<String>,
    title: String,
    component: Option<Spanned<String>>,
    backend: Option<Spanned<String>>,
    upstream: Spanned<String>,
    commit: Option<String>,
    symptom: String,
    devices: Vec<String>,
    #[serde(deserialize_with = "date")]
    reviewed: Date,
    #[serde(default)]
    hurts: Hurts,
    binary: Option<Spanned<BinaryTable>>,
    source: Option<SourceEvidence>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct BinaryTable {
    present: Vec<Trace>,
    absent: Vec<Trace>,
    control: Vec<Trace>,
    only_with: Vec<Trace>,
    inline: bool,
    version: Option<Threshold>,
    android_page_size: Option<u64>,
}

/// A cause and a hint.
type Complaint = (&'static str, &'static str);

impl Fix {
    pub(super) fn parse(
        document: &Document,
        components: &BTreeMap<String, Component>,
        is_taken: impl Fn(&str) -> bool,
    ) -> Result<Self, Error> {
        let entry: Entry = document.parse_versioned_toml(VERSION, CORRECT_IT)?;

        let id = entry.id.get_ref().trim().to_lowercase();
        if id.is_empty() || !id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte)) {
            return Err(document.problem(entry.id.span(), "not a valid id", "use letters, digits, `.`, `_` and `-`"));
        }
        if is_taken(&id) {
            return Err(document.problem(entry.id.span(), &format!("`{id}` is already a check"), "choose another id"));
        }
        let upstream = entry.upstream.get_ref().trim();
        if !is_web_address(upstream) || upstream.contains(char::is_whitespace) {
            return Err(document.problem(entry.upstream.span(), "not a link", "give the address of the change"));
        }

        let component = entry.component.map(|name| choose(document, &name, "component", components)).transpose()?;
        let backend = match (entry.backend, &component) {
            (Some(name), Some((_, component))) => Some(choose(document, &name, "backend", &component.backends)?.0),
            (Some(name), None) => return Err(document.problem(name.span(), "a backend of nothing", "add `component`")),
            (None, _) => None,
        };
        // A name such as `main` could move, and so proves nothing.
        let is_hash = |commit: &String| commit.len() >= 7 && commit.bytes().all(|byte| byte.is_ascii_hexdigit());
        let commit = entry.commit.map(|commit| commit.trim().to_lowercase()).filter(is_hash);
        let span = entry.binary.as_ref().map_or(entry.id.span(), Spanned::span);
        let binary = match entry.binary {
            Some(table) => table.into_inner().validate(component.as_ref().map(|(_, component)| *component)),
            None if commit.is_some() || entry.source.is_some() => Ok(Evidence::Receipt),
            None => Err(("nothing here could show this fix", "add [binary], [source], or the hash of its `commit`")),
        };
        Ok(Self {
            id,
            title: entry.title,
            component: component.map(|(name, _)| name),
            backend,
            upstream: upstream.to_owned(),
            commit,
            source: entry.source,
            symptom: entry.symptom,
            devices: entry.devices,
            reviewed: entry.reviewed,
            hurts: entry.hurts,
            binary: binary.map_err(|(cause, hint)| document.problem(span, cause, hint))?,
        })
    }

    pub fn shows_in_source(&self) -> bool {
        self.commit.is_some() || self.source.is_some()
    }

    pub fn traces(&self) -> Vec<&Trace> {
        match &self.binary {
            Evidence::Traces(Traces { present, absent, control, only_with, .. }) => {
                [present, absent, control, only_with].into_iter().flatten().collect()
            }
            Evidence::Version(_) | Evidence::AndroidPageSize(_) | Evidence::Receipt => Vec::new(),
        }
    }
}

impl BinaryTable {
    fn validate(self, component: Option<&Component>) -> Result<Evidence, Complaint> {
        let Self { present, absent, control, only_with, inline, version, android_page_size } = self;
        let has_traces = inline || [&present, &absent, &control, &only_with].iter().any(|list| !list.is_empty());
        match (has_traces, version, android_page_size) {
            (true, None, None) if present.is_empty() && absent.is_empty() => {
                Err(("nothing here tells a fixed binary from another", "add [[binary.present]] or [[binary.absent]]"))
            }
            (true, None, None) if control.is_empty() => Err((
                "without a control, an absence proves nothing",
                "add [[binary.control]]: a symbol or string of the same code that is there with or without the fix",
            )),
            (true, None, None) => Ok(Evidence::Traces(Traces { present, absent, control, only_with, inline })),
            (false, Some(_), None) if component.is_none_or(|component| component.forked) => Err((
                "a version proves nothing here",
                "name a component that does not ship as forks, or use symbols and strings",
            )),
            (false, Some(threshold), None) if threshold.unsure.as_ref() >= Some(&threshold.fixed) => {
                Err(("`unsure` is not before `fixed`", "`unsure` is the first version that may have the fix"))
            }
            (false, Some(threshold), None) => Ok(Evidence::Version(threshold)),
            (false, None, Some(size)) if size.is_power_of_two() && component.is_none() => {
                Ok(Evidence::AndroidPageSize(size))
            }
            (false, None, Some(_)) => {
                Err(("not a page size for every library", "give a power of two, and no `component`"))
            }
            _ => Err(("a fix has one kind of evidence", "give traces, or [binary.version], or `android_page_size`")),
        }
    }
}

fn choose<'a, T>(
    document: &Document,
    word: &Spanned<String>,
    noun: &str,
    choices: &'a BTreeMap<String, T>,
) -> Result<(String, &'a T), Error> {
    let name = word.get_ref().trim().to_lowercase();
    match choices.get(&name) {
        Some(choice) => Ok((name, choice)),
        None => {
            let hint = suggest(&name, choices.keys().map(String::as_str));
            Err(document.problem(word.span(), &format!("unknown {noun} `{name}`"), &hint))
        }
    }
}

/// Reads a date written bare, as TOML allows, or in quotes.
pub fn date<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Date, D::Error> {
    let text = match serde::Deserialize::deserialize(deserializer)? {
        toml::Value::String(text) => text,
        other => other.to_string(),
    };
    text.trim().parse().map_err(|_| serde::de::Error::custom(format!("`{text}` is not a date such as 2027-03-31")))
}
