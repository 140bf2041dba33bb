//! The files that operating systems and download tools leave in a folder, and that do not make it fail.

/// In lower case, as the systems that make them ignore it.
const NAMES: [&str; 6] = [".ds_store", "icon\r", "thumbs.db", "ehthumbs.db", "desktop.ini", ".directory"];

/// What a file browser leaves in a folder that it has shown, copied or zipped.
pub fn is_os_metadata(name: &str) -> bool {
    name.starts_with("__MACOSX/") || has_metadata_name(name)
}

/// macOS keeps a file's attributes in `._FILE` on other systems' disks, and WSL keeps Windows' in `FILE:Zone.Identifier`.
fn has_metadata_name(name: &str) -> bool {
    let file = name.rsplit('/').next().unwrap_or(name).to_lowercase();
    NAMES.contains(&file.as_str()) || file.starts_with("._") || file.ends_with(":zone.identifier")
}

/// That, and the notes that come with a download from the Hub: only such names, so that no model can hide there.
pub fn is_overlooked(name: &str) -> bool {
    let is_note = name.strip_prefix(".cache/huggingface/").is_some_and(|note| match note {
        ".gitignore" | ".gitignore.lock" | "CACHEDIR.TAG" => true,
        _ if note.starts_with("trees/") => note.ends_with(".json"),
        _ => note.ends_with(".metadata") || note.ends_with(".lock"),
    });
    is_note || has_metadata_name(name) || name == ".gitattributes"
}
