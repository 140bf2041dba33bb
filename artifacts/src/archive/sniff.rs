//! Tells what a file is from its first bytes.

use std::io::{self, Read};

use super::decompress::Compression;

/// Enough for a tar header, and for the stub before a PE signature.
const HEAD_BYTES: u64 = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Binary,
    Compressed(Compression),
    Tar,
    Zip,
    /// A container that could hold a binary, and that we cannot open.
    Unsupported(&'static str),
    Other,
}

pub fn head(reader: &mut dyn Read) -> io::Result<Vec<u8>> {
    let mut head = Vec::with_capacity(HEAD_BYTES as usize);
    reader.take(HEAD_BYTES).read_to_end(&mut head)?;
    Ok(head)
}

pub fn format(path: &str, head: &[u8]) -> Format {
    let is_named = |ending| path.to_lowercase().ends_with(ending);
    match head {
        // First, because a tar starts with a name, which can look like any magic.
        _ if is_tar(head) => Format::Tar,
        _ if head.starts_with(b"!<arch>\ndebian-binary") => Format::Unsupported("a Debian package"),
        _ if head.starts_with(b"!<thin>\n") => Format::Unsupported("a thin static archive"),
        _ if head.starts_with(b"!<arch>\n") || head.starts_with(b"\x7fELF") => Format::Binary,
        [0xce | 0xcf, 0xfa, 0xed, 0xfe, ..] | [0xfe, 0xed, 0xfa, 0xce | 0xcf, ..] => Format::Binary,
        // Java classes share this magic, and have their version, 45 or more, in place of the count.
        [0xca, 0xfe, 0xba, 0xbe | 0xbf, 0, 0, 0, 1..=30, ..] => Format::Binary,
        [b'M', b'Z', ..] if is_pe(head) => Format::Binary,
        [0x1f, 0x8b, 8, ..] => Format::Compressed(Compression::Gzip),
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Format::Compressed(Compression::Zstd),
        [b'B', b'Z', b'h', b'1'..=b'9', 0x31, 0x41, 0x59, ..] => Format::Compressed(Compression::Bzip2),
        [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => Format::Zip,
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Format::Unsupported("xz"),
        [b'7', b'z', 0xbc, 0xaf, 0x27, 0x1c, ..] => Format::Unsupported("7z"),
        [b'R', b'a', b'r', b'!', 0x1a, 7, ..] => Format::Unsupported("RAR"),
        [0x04, 0x22, 0x4d, 0x18, ..] => Format::Unsupported("LZ4"),
        [0xed, 0xab, 0xee, 0xdb, ..] => Format::Unsupported("an RPM package"),
        [b'0', b'7', b'0', b'7', b'0', b'1' | b'2' | b'7', rest @ ..] if is_cpio(rest) => Format::Unsupported("cpio"),
        [b'x', b'a', b'r', b'!', ..] => Format::Unsupported("xar"),
        [b'h', b's', b'q', b's', ..] => Format::Unsupported("SquashFS"),
        // Office documents have an installer's magic, and an asar has none, so these two go by their names too.
        [0xd0, 0xcf, 0x11, 0xe0, ..] if is_named(".msi") => Format::Unsupported("a Windows installer"),
        [4, 0, 0, 0, ..] if is_named(".asar") => Format::Unsupported("an Electron archive"),
        _ => Format::Other,
    }
}

/// By the header's checksum, which the oldest tars have too.
fn is_tar(head: &[u8]) -> bool {
    let Some(block) = head.get(..512) else { return false };
    let sum = block.iter().enumerate().map(|(at, &byte)| if (148..156).contains(&at) { 32 } else { u32::from(byte) });
    tar::Header::from_byte_slice(block).cksum().is_ok_and(|stored| stored == sum.sum::<u32>())
}

/// After its magic, the shortest header has 70 digits.
fn is_cpio(rest: &[u8]) -> bool {
    rest.get(..70).is_some_and(|digits| digits.iter().all(u8::is_ascii_hexdigit))
}

fn is_pe(head: &[u8]) -> bool {
    match head.get(0x3c..0x40) {
        // A signature past the head is left for the PE reader to check.
        Some(&[low, high, 0, 0]) => {
            let at = usize::from(u16::from_le_bytes([low, high]));
            head.get(at..at + 4).is_none_or(|signature| signature == b"PE\0\0")
        }
        _ => false,
    }
}
