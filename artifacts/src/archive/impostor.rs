//! Knows what a failed download leaves: a file that has a library's or a package's name, and is neither.

/// Why a file of no known format should have had one.
pub fn fault(path: &str, head: &[u8]) -> Option<&'static str> {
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
