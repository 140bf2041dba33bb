//! Gets a locked package, and holds it to the lock file's digest.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::{Component, Path, PathBuf};

use base64::Engine;
use sha1::Sha1;
use sha2::{Digest, Sha256, Sha384, Sha512};

use super::Locked;
use crate::audit::Sources;
use crate::audit::install::cause;

impl Locked {
    /// The tarball or folder that `npm ci` would install, or why it cannot be had.
    pub fn fetch(&self, project: &Path, Sources { fetcher, follow_pins, .. }: &Sources) -> Result<PathBuf, String> {
        let integrity = self.integrity.as_deref().unwrap_or_default().trim();
        let from_registry = || fetcher.npm(&self.name, &self.version, None).map(|file| file.path).map_err(cause);
        let refuse = |cause: &str| Err(format!("{cause}; audit its installed folder"));
        let path = match self.resolved.as_deref().map(|resolved| (resolved, resolved.split_once(':'))) {
            None if self.is_bundled => return refuse("it is bundled with another package"),
            None => from_registry()?,
            // A registry's tarball comes through npm, so that the user's mirror and credentials apply.
            // Only a digest shows that it is the one that the URL names.
            Some((url, Some(("http" | "https", _)))) if url.contains("/-/") => match integrity {
                "" => return refuse("the lock file has no `integrity` to tell it from a namesake"),
                _ => from_registry()?,
            },
            Some((_, Some(("http" | "https", _)))) if !follow_pins => {
                return refuse("it comes from a URL, and following pins is turned off");
            }
            Some((url, Some(("http" | "https", _)))) => fetcher.url(url, None).map_err(cause)?.path,
            Some((_, Some(("file", path))) | (path, None)) if !follow_pins && leads_out(path) => {
                return refuse("it lies outside the project, and following pins is turned off");
            }
            Some((_, Some(("file", path))) | (path, None)) => project.join(path),
            Some(_) => return refuse("it comes from git, or from another kind of address"),
        };
        if !integrity.is_empty() && path.is_file() {
            check(&path, integrity)?;
        }
        Ok(path)
    }
}

fn leads_out(path: &str) -> bool {
    Path::new(path).components().any(|part| !matches!(part, Component::Normal(_) | Component::CurDir))
}

/// As npm does, goes by the strongest algorithm that `integrity` has.
fn check(path: &Path, integrity: &str) -> Result<(), String> {
    type Algorithm = (&'static str, fn(&Path) -> io::Result<String>);
    const ALGORITHMS: [Algorithm; 4] = [
        ("sha512-", digest::<Sha512>),
        ("sha384-", digest::<Sha384>),
        ("sha256-", digest::<Sha256>),
        ("sha1-", digest::<Sha1>),
    ];
    for (prefix, digest) in ALGORITHMS {
        let given: Vec<&str> = integrity.split_whitespace().filter_map(|one| one.strip_prefix(prefix)).collect();
        if !given.is_empty() {
            let matches = given.contains(&digest(path).map_err(|error| error.to_string())?.as_str());
            return matches.then_some(()).ok_or_else(|| "it does not match the lock file's `integrity`".to_owned());
        }
    }
    Err("the lock file's `integrity` has no digest that can be checked".to_owned())
}

fn digest<Hasher: Digest>(path: &Path) -> io::Result<String> {
    let (mut file, mut hasher) = (BufReader::new(File::open(path)?), Hasher::new());
    while let chunk @ [_, ..] = file.fill_buf()? {
        hasher.update(chunk);
        let read = chunk.len();
        file.consume(read);
    }
    Ok(base64::engine::general_purpose::STANDARD.encode(hasher.finalize()))
}
