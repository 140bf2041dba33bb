//! Tells what a file is from its first bytes.

use super::decompress::Compression;

/// Enough for a tar header, and for the stub before a PE signature.
pub const HEAD_BYTES: u64 = 1024;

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

/// Why a file of no known format should have had one: it is what a failed download leaves.
pub fn impostor(path: &str, head: &[u8]) -> Option<&'static str> {
    const ENDINGS: [&str; 14] = [
        ".so", ".dylib", ".dll", ".pyd", ".aar", ".apk", ".aab", ".ipa", ".whl", ".conda", ".zip", ".tgz", ".tar.gz",
        ".tar.zst",
    ];
    // Other files have these too, as `Makefile.lib` does, so they count only with the signs of a failed download.
    const SHARED_ENDINGS: [&str; 10] =
        [".node", ".a", ".lib", ".exe", ".jar", ".msi", ".asar", ".tar", ".tar.bz2", ".tar.xz"];
    const LFS_POINTER: &[u8] = b"version https://git-lfs";
    let is_failed = head.is_empty() || head.starts_with(LFS_POINTER) || head.trim_ascii_start().starts_with(b"<");
    let path = path.to_lowercase();
    let (folder, name) = path.rsplit_once(['/', '!']).unwrap_or(("", &path));
    let bundle = folder.rsplit_once("/versions/").filter(|(_, version)| !version.contains('/'));
    let folder = bundle.map_or(folder, |(bundle, _)| bundle);
    let unversioned = name.trim_end_matches(|c: char| c == '.' || c.is_ascii_digit());
    let named_as_code = ENDINGS.iter().any(|ending| name.ends_with(ending))
        || (name.starts_with("lib") && (name.ends_with(".a") || unversioned.ends_with(".so")))
        || (is_failed && SHARED_ENDINGS.iter().any(|ending| name.ends_with(ending)))
        || folder.strip_suffix(".framework").is_some_and(|framework| framework.rsplit(['/', '!']).next() == Some(name));

    let text = str::from_utf8(head).unwrap_or_default();
    let is_linker_script = ["INPUT(", "INPUT (", "GROUP(", "GROUP ("].iter().any(|command| text.contains(command));
    // Where links cannot be stored, a link becomes a file that holds its target's name.
    let is_link =
        !text.contains(char::is_whitespace) && [".so", ".dylib", "Versions/"].iter().any(|part| text.contains(part));
    let is_apple_metadata = name.starts_with("._");
    if !named_as_code || is_linker_script || is_link || is_apple_metadata {
        None
    } else if head.is_empty() {
        Some("it is empty")
    } else if head.starts_with(LFS_POINTER) {
        Some("it is a Git LFS pointer in place of the file")
    } else {
        Some("it is not what its name says")
    }
}
