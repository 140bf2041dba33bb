//! The header of a LiteRT-LM file: its version and its sections.

use std::collections::BTreeMap;
use std::io::{self, Read};

use planus::ReadAsRoot;

use super::Outline;
use crate::tables::litertlm::HeaderRef;

const TABLES_START: u64 = 32;
/// Far above a real header, which fits in a few pages.
const MAX_HEADER_BYTES: u64 = 4 << 20;

/// In the order of the format's `AnySectionDataType`.
const SECTION_TYPES: [&str; 8] = [
    "none",
    "binary data",
    "deprecated",
    "TFLite model",
    "SentencePiece tokenizer",
    "LLM metadata",
    "Hugging Face tokenizer",
    "TFLite weights",
];

pub fn outline(mut file: impl Read, file_bytes: u64) -> io::Result<Outline> {
    let mut head = [0; TABLES_START as usize];
    file.read_exact(&mut head)?;
    let [_, _, major, minor, patch, _, low, high] =
        std::array::from_fn(|at| u32::from_le_bytes(head.as_chunks().0[at]));
    let (version, header_end) = (format!("{major}.{minor}.{patch}"), u64::from(high) << 32 | u64::from(low));
    if !(TABLES_START..=MAX_HEADER_BYTES).contains(&header_end) {
        return Err(io::Error::other(format!("it claims to end at byte {header_end}")));
    }
    let mut tables = vec![0; header_end.saturating_sub(TABLES_START) as usize];
    file.read_exact(&mut tables)?;

    let (mut parts, mut expected_bytes) = (Vec::new(), header_end);
    let mut read_sections = || -> planus::Result<()> {
        let sections = HeaderRef::read_as_root(&tables)?.section_metadata()?.map(|all| all.objects()).transpose()?;
        for section in sections.flatten().into_iter().flatten() {
            let section = section?;
            let name = SECTION_TYPES.get(usize::from(section.data_type()?)).unwrap_or(&"other");
            parts.push(((*name).to_owned(), section.end_offset()?.saturating_sub(section.begin_offset()?)));
            expected_bytes = expected_bytes.max(section.end_offset()?);
        }
        Ok(())
    };
    read_sections().map_err(io::Error::other)?;
    let (format, runtime, properties) = ("litertlm", "LiteRT-LM", BTreeMap::from([("version", version)]));
    Ok(Outline { format, runtime, properties, parts, file_bytes, expected_bytes, is_exact: true })
}
