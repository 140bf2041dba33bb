//! Knows a file that has a library's or a package's name, and is neither: a failed download, or one in a wrapping.

const ENDINGS: [&str; 14] = [
    ".so", ".dylib", ".dll", ".pyd", ".aar", ".apk", ".aab", ".ipa", ".whl", ".conda", ".zip", ".tgz", ".tar.gz",
    ".tar.zst",
];
/// Other files have these too, as `Makefile.lib` does, so they count only with a further sign.
const SHARED_ENDINGS: [&str; 10] =
    [".node", ".a", ".lib", ".exe", ".jar", ".msi", ".asar", ".tar", ".tar.bz2", ".tar.xz"];
const COMPRESSORS: [&str; 13] =
    ["br", "bz2", "deflate", "gz", "lz", "lz4", "lzma", "lzo", "sz", "xz", "z", "zst", "zz"];
/// What else is named after a library, and is not text: signatures, debug information, profiles, icons and bytecode.
const COMPANIONS: [&str; 9] = ["class", "idsig", "mdb", "p7s", "pdb", "png", "prof", "pyc", "sig"];
/// What is commonly served in Brotli.
const WEB_ASSETS: [&str; 16] =
    ["cjs", "css", "csv", "html", "ico", "js", "json", "map", "md", "mjs", "otf", "svg", "ttf", "txt", "wasm", "xml"];
const LFS_POINTER: &[u8] = b"version https://git-lfs";

/// Why a file of no known format should have had one.
pub fn fault(path: &str, head: &[u8]) -> Option<&'static str> {
    let is_failed = head.is_empty() || head.starts_with(LFS_POINTER) || head.trim_ascii_start().starts_with(b"<");
    let path = path.to_lowercase();
    let (folder, name) = path.rsplit_once(['/', '!']).unwrap_or(("", &path));
    let bundle = folder.rsplit_once("/versions/").filter(|(_, version)| !version.contains('/'));
    let folder = bundle.map_or(folder, |(bundle, _)| bundle);
    let (stem, extension) = name.rsplit_once('.').unwrap_or_default();
    let is_compressed = COMPRESSORS.contains(&extension);
    let named_as_code = is_code(name, is_failed)
        || (is_failed && is_compressed && is_code(stem, true))
        || folder.strip_suffix(".framework").is_some_and(|framework| framework.rsplit(['/', '!']).next() == Some(name));
    // A ciphertext has no magic, so only its name tells what is in it.
    let is_wrapped = !is_text(head)
        && !COMPANIONS.contains(&extension)
        && (is_code(stem, is_compressed) || (["br", "lzma"].contains(&extension) && !is_web_asset(name)));

    let text = str::from_utf8(head).unwrap_or_default();
    let is_linker_script = ["INPUT(", "INPUT (", "GROUP(", "GROUP ("].iter().any(|command| text.contains(command));
    // Where links cannot be stored, a link becomes a file that holds its target's name.
    let is_link =
        !text.contains(char::is_whitespace) && [".so", ".dylib", "Versions/"].iter().any(|part| text.contains(part));
    let is_apple_metadata = name.starts_with("._");
    if !(named_as_code || is_wrapped) || is_linker_script || is_link || is_apple_metadata {
        None
    } else if !named_as_code {
        Some("it is compressed or encrypted in a way that cannot be read; unpack it first")
    } else if head.is_empty() {
        Some("it is empty")
    } else if head.starts_with(LFS_POINTER) {
        Some("it is a Git LFS pointer in place of the file")
    } else {
        Some("it is not what its name says")
    }
}

pub fn is_web_asset(path: &str) -> bool {
    path.to_lowercase().rsplit('.').nth(1).is_some_and(|inner| WEB_ASSETS.contains(&inner))
}

fn is_code(name: &str, has_further_sign: bool) -> bool {
    let unversioned = name.trim_end_matches(|c: char| c == '.' || c.is_ascii_digit());
    ENDINGS.iter().any(|ending| name.ends_with(ending))
        || (name.starts_with("lib") && (name.ends_with(".a") || unversioned.ends_with(".so")))
        || (has_further_sign && SHARED_ENDINGS.iter().any(|ending| name.ends_with(ending)))
}

fn is_text(head: &[u8]) -> bool {
    let is_utf16 = head.starts_with(b"\xff\xfe") || head.starts_with(b"\xfe\xff");
    is_utf16 || head.iter().all(|byte| !byte.is_ascii_control() || byte.is_ascii_whitespace())
}
