//! The files that other programs leave in a bundle's folder, and that do not make it fail.

/// What a file browser leaves in a folder that it has shown or zipped.
pub fn is_litter(name: &str) -> bool {
    name.starts_with("__MACOSX/") || matches!(name.rsplit('/').next(), Some(".DS_Store" | "Thumbs.db"))
}

/// Litter, and the notes that come with a download from the Hub: only such names, so that no model can hide there.
pub(crate) fn is_overlooked(name: &str) -> bool {
    let file = name.rsplit('/').next().unwrap_or(name);
    match name.strip_prefix(".cache/huggingface/") {
        Some(".gitignore" | ".gitignore.lock" | "CACHEDIR.TAG") => true,
        Some(note) if note.starts_with("trees/") => note.ends_with(".json"),
        Some(note) => note.ends_with(".metadata") || note.ends_with(".lock"),
        None if name.starts_with("__MACOSX/") => file.starts_with("._"),
        None => is_litter(name) || name == ".gitattributes",
    }
}
