//! The header of a GGUF file: its architecture, and its tensors by type.

use std::collections::BTreeMap;
use std::io::{self, Read, Seek};

use super::{Outline, array, u32, u64};

const UINT32: u32 = 4;
const STRING: u32 = 8;
const ARRAY: u32 = 9;
/// Of a string that is kept; others are skipped.
const MAX_TEXT_BYTES: u64 = 1 << 16;
const MAX_DIMENSIONS: u32 = 8;

pub fn outline(mut file: impl Read + Seek, file_bytes: u64) -> io::Result<Outline> {
    let file = &mut file;
    let (_magic, version) = (array::<4>(file)?, u32(file)?);
    if !(2..=3).contains(&version) {
        return Err(io::Error::other(format!("GGUF version {version} is not 2 or 3")));
    }
    let (tensors, entries) = (u64(file)?, u64(file)?);
    let mut properties = BTreeMap::from([("version", version.to_string()), ("tensors", tensors.to_string())]);
    let mut alignment = 32;
    for _ in 0..entries {
        match (text(file)?.as_str(), u32(file)?) {
            ("general.architecture", STRING) => drop(properties.insert("architecture", text(file)?)),
            ("general.name", STRING) => drop(properties.insert("name", text(file)?)),
            ("general.alignment", UINT32) => alignment = u32(file)?.into(),
            (_, ARRAY) => {
                let (kind, count) = (u32(file)?, u64(file)?);
                skip_values(file, kind, count)?;
            }
            (_, kind) => skip_values(file, kind, 1)?,
        }
    }

    let (mut parts, mut data_bytes) = (BTreeMap::<&str, u64>::new(), 0);
    // Where the last tensor starts, and whether its size is unknown. It alone settles where the file ends.
    let mut last = (0, false);
    for _ in 0..tensors {
        skip_values(file, STRING, 1)?;
        let rank = u32(file)?;
        if rank > MAX_DIMENSIONS {
            return Err(io::Error::other(format!("a tensor has {rank} dimensions")));
        }
        let elements = (0..rank).try_fold(1u64, |elements, _| u64(file).map(|dim| elements.saturating_mul(dim)))?;
        let (known, offset) = (tensor_type(u32(file)?), u64(file)?);
        let (name, block, block_bytes) = known.unwrap_or(("other types, at least", 8, 1));
        last = last.max((offset, known.is_none()));
        let bytes = (elements / block).saturating_mul(block_bytes);
        data_bytes = offset.saturating_add(bytes).max(data_bytes);
        let total = parts.entry(name).or_default();
        *total = total.saturating_add(bytes);
    }
    let header_bytes = file.stream_position()?;
    let data_start =
        header_bytes.checked_next_multiple_of(alignment).ok_or_else(|| io::Error::other("its alignment is 0"))?;
    Ok(Outline {
        format: "gguf",
        runtime: "llama.cpp",
        properties,
        parts: parts.into_iter().map(|(name, bytes)| (name.to_owned(), bytes)).collect(),
        file_bytes,
        expected_bytes: if tensors == 0 { header_bytes } else { data_start.saturating_add(data_bytes) },
        is_exact: !last.1,
    })
}

fn text(file: &mut impl Read) -> io::Result<String> {
    let length = u64(file)?;
    if length > MAX_TEXT_BYTES {
        return Err(io::Error::other("a name is past the limit of 64 KiB"));
    }
    let mut bytes = vec![0; length as usize];
    file.read_exact(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

fn skip_values(file: &mut impl Read, kind: u32, count: u64) -> io::Result<()> {
    let width: u64 = match kind {
        0 | 1 | 7 => 1,
        2 | 3 => 2,
        4..=6 => 4,
        10..=12 => 8,
        STRING => return (0..count).try_for_each(|_| u64(file).and_then(|length| skip(file, length))),
        _ => return Err(io::Error::other(format!("a value has the unknown type {kind}"))),
    };
    skip(file, width.saturating_mul(count))
}

/// By reading, so that a length past the end of the file is noticed.
fn skip(file: &mut impl Read, bytes: u64) -> io::Result<()> {
    if io::copy(&mut file.take(bytes), &mut io::sink())? == bytes {
        Ok(())
    } else {
        Err(io::ErrorKind::UnexpectedEof.into())
    }
}

/// A type's name, the elements in one of its blocks and that block's bytes.
fn tensor_type(number: u32) -> Option<(&'static str, u64, u64)> {
    Some(match number {
        0 => ("f32", 1, 4),
        1 => ("f16", 1, 2),
        2 => ("q4_0", 32, 18),
        3 => ("q4_1", 32, 20),
        6 => ("q5_0", 32, 22),
        7 => ("q5_1", 32, 24),
        8 => ("q8_0", 32, 34),
        10 => ("q2_k", 256, 84),
        11 => ("q3_k", 256, 110),
        12 => ("q4_k", 256, 144),
        13 => ("q5_k", 256, 176),
        14 => ("q6_k", 256, 210),
        30 => ("bf16", 1, 2),
        _ => return None,
    })
}
