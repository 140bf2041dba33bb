//! The outline of a GGUF file: its architecture, and its tensors by type.

use std::collections::BTreeMap;
use std::io::{self, Read};

use super::Outline;
use crate::gguf::{Header, keys};

const PROPERTIES: [(&str, &str); 4] = [
    ("architecture", keys::ARCHITECTURE),
    ("name", "general.name"),
    ("tokenizer", keys::TOKENIZER),
    ("pre-tokenizer", keys::PRE_TOKENIZER),
];

pub fn outline(file: impl Read, file_bytes: u64) -> io::Result<Outline> {
    let header = Header::from_reader(file)?;
    let mut properties =
        BTreeMap::from([("version", header.version.to_string()), ("tensors", header.tensors.len().to_string())]);
    properties.extend(PROPERTIES.iter().filter_map(|&(name, key)| Some((name, header.text(key)?.to_owned()))));
    properties.extend(header.label().map(|label| ("precision", label.to_string())));
    properties.extend(header.is_big_endian.then(|| ("byte order", "big-endian".to_owned())));

    let mut parts = BTreeMap::<String, u64>::new();
    for tensor in &header.tensors {
        let caveat = if tensor.bytes().is_some() { "" } else { ", at least" };
        let total = parts.entry(format!("{}{caveat}", tensor.dtype)).or_default();
        *total = total.saturating_add(tensor.least_bytes());
    }
    let (parts, (expected_bytes, is_exact)) = (parts.into_iter().collect(), header.expected_bytes());
    Ok(Outline { format: "gguf", runtime: "llama.cpp", properties, parts, file_bytes, expected_bytes, is_exact })
}
