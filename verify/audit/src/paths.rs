//! Paths on this machine, and those of reports, which lead into an archive with `!`.

use std::env;
use std::path::{Component, Path, PathBuf};

/// `path` up to and with its last separator.
pub fn folder_of(path: &str) -> &str {
    path.trim_end_matches(|c| !matches!(c, '/' | '!'))
}

/// The folders around `path`, from the nearest to the top of its archive.
pub fn folders_around(path: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(folder_of(path)), |folder| folder.strip_suffix('/').map(folder_of))
}

pub fn file_name(path: &str) -> &str {
    &path[folder_of(path).len()..]
}

/// What the paths in its app start with, if it is in one.
pub fn app_of(path: &str) -> Option<&str> {
    let lower = path.to_ascii_lowercase();
    path.get(
        ..[".apk!", ".aab!", ".ipa!", ".app/"].iter().filter_map(|part| Some(lower.find(part)? + part.len())).min()?,
    )
}

/// `path` as seen from where `folder` is seen from, without any `.` or needless `..`.
pub fn joined(folder: &str, path: &str) -> String {
    if Path::new(path).is_absolute() {
        return path.to_owned();
    }
    let mut parts = Vec::new();
    for part in folder.split('/').chain(path.split('/')).filter(|part| !["", "."].contains(part)) {
        match parts.last() {
            Some(last) if part == ".." && *last != ".." => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    format!("{}{}", if folder.starts_with('/') { "/" } else { "" }, parts.join("/"))
}

/// The way from one folder to a path. Both are absolute, and without links.
pub fn relative(from: &Path, to: &Path) -> String {
    let shared = from.components().zip(to.components()).take_while(|(ours, theirs)| ours == theirs).count();
    let parts = from.components().skip(shared).map(|_| Component::ParentDir).chain(to.components().skip(shared));
    Vec::from_iter(parts.map(|part| part.as_os_str().to_string_lossy())).join("/")
}

/// The top of the git repository that an absolute path lies in.
pub fn repository(path: &Path) -> Option<&Path> {
    path.ancestors().find(|folder| folder.join(".git").exists())
}

/// The folder that a variable names, or else the usual one in the user's home.
pub fn tool_folder(variable: &str, usual: &str) -> PathBuf {
    env::var_os(variable).map_or_else(|| env::home_dir().unwrap_or_default().join(usual), PathBuf::from)
}

/// Whether a name from a package can be one part of a path or of a URL.
pub fn is_plain(name: &str) -> bool {
    !name.starts_with('.') && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-+".contains(c))
}
