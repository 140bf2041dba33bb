//! Tells what a file is from its first bytes.

use std::io::{self, Read};

use memchr::memmem;

use super::decompress::Compression;
use super::{bad_download, brotli};

/// Enough for a tar header, and for the stub before a PE signature.
pub const HEAD_BYTES: usize = 1024;

/// The magic and the name of each other format that we cannot open.
const UNOPENED: [(&[u8], &str); 24] = [
    (b"\xfd7zXZ\0", "xz"),
    (b"7z\xbc\xaf\x27\x1c", "7z"),
    (b"Rar!\x1a\x07", "RAR"),
    (b"\x04\x22\x4d\x18", "LZ4"),
    (b"\x02\x21\x4c\x18", "LZ4"),
    (b"LZIP\x01", "lzip"),
    (b"\x89LZO\0", "lzop"),
    (b"\x1f\x9d\x90", "Unix compress"),
    (b"\xff\x06\0\0sNaPpY", "Snappy"),
    (b"bvx2", "LZFSE"),
    (b"bvxn", "LZFSE"),
    (b"pbzx", "an Apple archive"),
    (b"pbze", "an Apple archive"),
    (b"YAA1", "an Apple archive"),
    (b"xar!", "xar"),
    (b"MSCF\0\0\0\0", "a Windows cabinet"),
    (b"MSWIM\0", "a disk image"),
    (b"\x3a\xff\x26\xed", "a disk image"),
    (b"hsqs", "SquashFS"),
    (b"\xed\xab\xee\xdb", "an RPM package"),
    (b"7kSt", "ZPAQ"),
    // How ELF, Mach-O and zip begin in it.
    (b"f0VMRg", "base64"),
    (b"z/rt/g", "base64"),
    (b"UEsDB", "base64"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Binary,
    Compressed(Compression),
    Tar,
    Zip,
    /// A container that could hold a binary, and that we cannot open.
    Unsupported(&'static str),
    Model,
    Other,
}

pub fn head(reader: &mut dyn Read) -> io::Result<Vec<u8>> {
    let mut head = Vec::with_capacity(HEAD_BYTES);
    reader.take(HEAD_BYTES as u64).read_to_end(&mut head)?;
    Ok(head)
}

pub fn format(path: &str, head: &[u8]) -> Format {
    match by_magic(path, head) {
        // Whatever is named as a library and is none must still be reported as that.
        Format::Other if is_model(path, head) && bad_download::fault(path, head).is_none() => Format::Model,
        Format::Other if brotli::is_brotli(head, head.len() == HEAD_BYTES) && !bad_download::is_web_asset(path) => {
            Format::Unsupported("Brotli")
        }
        // These two have no magic to speak of, so they go by what comes out.
        Format::Other if inflates_to_code(Compression::Zlib, head) => Format::Compressed(Compression::Zlib),
        Format::Other if inflates_to_code(Compression::Deflate, head) => Format::Compressed(Compression::Deflate),
        format => format,
    }
}

/// Whether a file that starts so holds other files.
pub fn is_archive(head: &[u8]) -> bool {
    !matches!(by_magic("", head), Format::Binary | Format::Other)
}

/// Whether the start of a compressed stream gives the start of a binary or an archive.
pub fn inflates_to_code(compression: Compression, head: &[u8]) -> bool {
    let mut inner = Vec::new();
    // The stream is cut, so an error is to be expected.
    compression.decoder(head).take(HEAD_BYTES as u64).read_to_end(&mut inner).ok();
    !matches!(by_magic("", &inner), Format::Other | Format::Unsupported(_))
}

/// By its name too, so that an empty download or a Git LFS pointer in a model's place is seen.
fn is_model(path: &str, head: &[u8]) -> bool {
    let name = path.rsplit(['/', '!']).next().unwrap_or(path).to_lowercase();
    let is_named = [".pte", ".gguf", ".litertlm", "tokenizer.json"].iter().any(|end| name.ends_with(end))
        && !name.starts_with("._");
    let text = head.strip_prefix(b"\xef\xbb\xbf").unwrap_or(head).trim_ascii_start();
    is_named
        || matches!(head, [b'G', b'G', b'U', b'F', _, 0, 0, _, ..] | [_, _, _, _, b'E', b'T', b'1', b'2', ..])
        || (head.starts_with(crate::litert::container::MAGIC) && head.get(9..12) == Some(&[0; 3]))
        || (text.starts_with(b"{") && memmem::find(text, b"\"added_tokens\"").is_some())
}

fn by_magic(path: &str, head: &[u8]) -> Format {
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
        [b'B', b'Z', b'h', b'1'..=b'9', 0x31 | 0x17, 0x41 | 0x72, 0x59 | 0x45, ..] => {
            Format::Compressed(Compression::Bzip2)
        }
        [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => Format::Zip,
        _ if is_lzma(head) => Format::Unsupported("LZMA"),
        [b'0', b'7', b'0', b'7', b'0', b'1' | b'2' | b'7', rest @ ..] if is_cpio(rest) => Format::Unsupported("cpio"),
        // Office documents have an installer's magic, and an asar has none, so these two go by their names too.
        [0xd0, 0xcf, 0x11, 0xe0, ..] if is_named(".msi") => Format::Unsupported("a Windows installer"),
        [4, 0, 0, 0, ..] if is_named(".asar") => Format::Unsupported("an Electron archive"),
        _ if is_named(".dmg") || is_named(".iso") => Format::Unsupported("a disk image"),
        _ => UNOPENED.iter().find(|it| head.starts_with(it.0)).map_or(Format::Other, |it| Format::Unsupported(it.1)),
    }
}

/// By the header's checksum, which the oldest tars have too.
fn is_tar(head: &[u8]) -> bool {
    let Some(block) = head.get(..512) else { return false };
    let sum = block.iter().enumerate().map(|(at, &byte)| if (148..156).contains(&at) { 32 } else { u32::from(byte) });
    tar::Header::from_byte_slice(block).cksum().is_ok_and(|stored| stored == sum.sum::<u32>())
}

/// Its settings, a dictionary of 2 or 3 times a power of two, a size or none, and the coder's first byte.
fn is_lzma(head: &[u8]) -> bool {
    let &[settings @ 0..=224, 0, 0, low, high, ref rest @ ..] = head else { return false };
    let dictionary = u16::from_le_bytes([low, high]);
    matches!(dictionary.checked_shr(dictionary.trailing_zeros()), Some(1 | 3))
        && (rest.starts_with(b"\xff\xff\xff\xff\xff\xff\xff\xff\0")
            || (settings == 0x5d && rest.get(5..9) == Some(&[0; 4])))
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
            head.get(at..).and_then(<[u8]>::first_chunk).is_none_or(|signature| signature == b"PE\0\0")
        }
        _ => false,
    }
}
