//! Finds a library or an archive that starts after other bytes, as in a script that unpacks itself.

use std::io::{self, Read};

use memchr::memmem;
use object::read::macho::{FatArch, MachOFatFile32};
use object::{Object, ObjectSection, ObjectSegment};

use super::decompress::Compression;
use super::limits::Quota;
use super::sniff::{self, HEAD_BYTES};

const CHUNK_BYTES: u64 = 256 << 10;
/// What a look into a compressed stream costs of the quota, so that a file of false starts is refused.
const PEEK_BYTES: u64 = 32 << 10;

pub const ZIP_MEMBER: &[u8] = b"PK\x03\x04";
const GZIP: &[u8] = b"\x1f\x8b\x08";
/// Any data may hold these by chance, so the header that follows must be sound too.
const MAGICS: [&[u8]; 4] = [b"\x7fELF", b"\xcf\xfa\xed\xfe", ZIP_MEMBER, GZIP];
/// Those of xz, 7z, zstd and bzip2, which are believed only after a script.
const PAYLOADS: [&[u8]; 4] = [b"\xfd7zXZ\0", b"7z\xbc\xaf\x27\x1c", b"\n\x28\xb5\x2f\xfd", b"BZh91AY&SY"];

pub struct Embedded {
    pub offset: u64,
    /// What was already read from there on.
    pub start: Vec<u8>,
}

/// Reads up to the first such thing, or else to the end.
pub fn find(reader: &mut dyn Read, quota: &Quota) -> io::Result<Option<Embedded>> {
    let (mut window, mut passed, mut is_script) = (Vec::new(), 0u64, None);
    loop {
        let is_last = (reader.take(CHUNK_BYTES).read_to_end(&mut window)? as u64) < CHUNK_BYTES;
        // What starts in the last bytes is judged in the next round, with its whole head.
        let settled = window.len().saturating_sub(if is_last { 0 } else { HEAD_BYTES });
        let payloads = if *is_script.get_or_insert(window.starts_with(b"#!")) { &PAYLOADS[..] } else { &[] };
        let mut starts = Vec::new();
        for magic in MAGICS.iter().chain(payloads) {
            for at in memmem::find_iter(&window, magic).take_while(|&at| at < settled) {
                if is_sound(&window[at..], quota)? {
                    starts.push(at.saturating_add(magic.starts_with(b"\n").into()));
                    break;
                }
            }
        }
        if let Some(&at) = starts.iter().min() {
            return Ok(Some(Embedded { offset: passed.saturating_add(at as u64), start: window.split_off(at) }));
        }
        if is_last {
            return Ok(None);
        }
        window.drain(..settled);
        passed = passed.saturating_add(settled as u64);
    }
}

fn is_sound(bytes: &[u8], quota: &Quota) -> io::Result<bool> {
    let head = bytes.get(..HEAD_BYTES).unwrap_or(bytes);
    Ok(match head {
        // A shared object for x86, Arm or RISC-V. Kernels for GPUs and DSPs are ELF files too, and are left alone.
        [0x7f, b'E', b'L', b'F', 1 | 2, 1, 1, _, _, 0, 0, 0, 0, 0, 0, 0, rest @ ..] => {
            matches!(rest, [3, 0, 3 | 40 | 62 | 183 | 243, 0, 1, 0, 0, 0, ..])
        }
        // A library or a bundle for x86-64 or arm64.
        [0xcf, 0xfa, 0xed, 0xfe, 7 | 12, 0, 0, 1, _, _, _, _, 6 | 8, 0, 0, 0, ..] => true,
        [b'P', b'K', 3, 4, 0..=63, _, _, _, 0..=99, 0, ..] => zip_member_name(head).is_some(),
        _ if head.starts_with(GZIP) => {
            quota.expand(PEEK_BYTES)?;
            sniff::inflates_to_code(Compression::Gzip, head)
        }
        _ => PAYLOADS.iter().any(|magic| head.starts_with(magic)),
    })
}

/// From its local header, which has the name's length at byte 26 and the name at 30. Padding has no name.
pub fn zip_member_name(header: &[u8]) -> Option<String> {
    let length = u16::from_le_bytes(*header.get(26..)?.first_chunk()?);
    let name = header.get(30..)?.get(..length.into())?;
    (!name.is_empty() && !name.iter().any(u8::is_ascii_control)).then(|| String::from_utf8_lossy(name).into_owned())
}

/// Where the segments and sections of a linked binary end. Whatever was appended to it comes after that.
pub fn end_of_binary(bytes: &[u8]) -> Option<usize> {
    let ranges: Vec<(u64, u64)> = match object::File::parse(bytes) {
        Ok(file) => {
            let sections = file.sections().filter_map(|section| section.file_range());
            file.segments().map(|segment| segment.file_range()).chain(sections).collect()
        }
        Err(_) => MachOFatFile32::parse(bytes).ok()?.arches().iter().map(FatArch::file_range).collect(),
    };
    let end = ranges.into_iter().map(|(start, size)| start.saturating_add(size)).max()?;
    usize::try_from(end).ok().filter(|end| (1..bytes.len()).contains(end))
}
