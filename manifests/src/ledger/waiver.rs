//! A decision to ship without a fix: for a reason, and for a while.

use std::path::Path;

use jiff::civil::Date;
use jiff::{Timestamp, tz::TimeZone};
use modelcut_io::Error;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use toml::Spanned;

use super::{Ledger, fix, wildcard_matches};
use crate::document::{CORRECT_IT, Document};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Waiver {
    pub fix: String,
    #[serde(deserialize_with = "words")]
    pub reason: String,
    /// The last day on which it holds, in UTC.
    #[serde(deserialize_with = "fix::date")]
    #[schemars(with = "String")]
    pub expires: Date,
    /// Limits it to the binaries whose reported path matches; `*` matches any run of characters.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WaiverFile {
    #[serde(rename = "version")]
    _version: u32,
    #[serde(default)]
    waivers: Vec<Spanned<Waiver>>,
}

impl Waiver {
    /// Reads a file of `[[waivers]]`, each for a fix in `ledger`.
    pub fn read_all(path: &Path, ledger: &Ledger) -> Result<Vec<Self>, Error> {
        let document = Document::read(path)?;
        let file: WaiverFile = document.parse_versioned_toml(fix::VERSION, CORRECT_IT)?;
        let known = |waiver: Spanned<Self>| match ledger.fix(&waiver.get_ref().fix) {
            Ok(_) => Ok(waiver.into_inner()),
            Err(cause) => Err(document.problem(waiver.span(), &cause.to_string(), "name a fix of the ledger")),
        };
        file.waivers.into_iter().map(known).collect()
    }

    /// The day that `expires` is held against.
    pub fn today() -> Date {
        Timestamp::now().to_zoned(TimeZone::UTC).date()
    }

    /// As a person would write it, in a list of tables with this name.
    pub fn as_table(&self, name: &str) -> String {
        let quoted = |text: &str| toml::Value::from(text).to_string();
        let path = self.path.as_deref().map(|path| format!("path = {}\n", quoted(path))).unwrap_or_default();
        let (fix, reason) = (quoted(&self.fix), quoted(&self.reason));
        format!("[[{name}]]\nfix = {fix}\nreason = {reason}\nexpires = {}\n{path}", self.expires)
    }

    pub fn covers(&self, fix: &str, path: &str) -> bool {
        self.fix.trim().eq_ignore_ascii_case(fix)
            && self.path.as_ref().is_none_or(|pattern| wildcard_matches(pattern, path))
    }
}

fn words<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let text = String::deserialize(deserializer)?;
    if text.trim().is_empty() { Err(serde::de::Error::custom("a waiver needs a reason")) } else { Ok(text) }
}
