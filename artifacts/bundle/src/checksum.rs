//! A record that lists every other file can hold its own digest only so: as that of its text with zeros in that place.

use modelcut_manifests::Digest;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

const BLANK: &str = "0000000000000000000000000000000000000000000000000000000000000000";

/// All that the file holds.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Written")]
pub struct Checksummed<'a, T> {
    #[serde(flatten)]
    record: &'a T,
    /// The sha256 of this file with 64 zeros in place of these digits.
    checksum: &'a str,
}

pub fn text(record: &impl Serialize) -> serde_json::Result<String> {
    let written = |checksum: &str| serde_json::to_string_pretty(&Checksummed { record, checksum });
    let checksum = Digest::of(written(BLANK)? + "\n");
    Ok(written(&checksum.to_string())? + "\n")
}

/// `None` if the text has none, as a `share.json` of 0.1.0.
pub fn holds(text: &str) -> Option<bool> {
    let record: Value = serde_json::from_str(text.trim_start_matches('\u{feff}')).ok()?;
    let stated = record["checksum"].as_str()?;
    Some(Digest::of(text.replacen(stated, BLANK, 1)).to_string() == stated)
}
