//! The checking of `[[backend_libraries]]`.

use super::checker::Checker;
use super::written;
use crate::reading::spanned::Spanned;
use crate::{Digest, Location};

/// A shared library that registers a backend with the SDK's runtime.
pub struct LibraryPin {
    pub source: Location,
    pub sha256: Digest,
}

impl Checker<'_> {
    pub(super) fn library(&mut self, entry: &Spanned<written::Library>) -> Option<LibraryPin> {
        let written::Library { path, url, sha256 } = entry.get_ref();
        let source = match (path, url) {
            (Some(path), None) => self.file(path).map(Location::Path),
            (None, Some(url)) => self.url(url),
            _ => self.refuse(entry.span(), "a library comes from one place", "give either its `path` or its `url`"),
        };
        let unpinned = ("this library is not pinned", "add its `sha256`, as `sha256sum` prints it");
        let sha256 = self.accept(entry.span(), sha256.as_ref().ok_or(unpinned)).and_then(|word| self.parse(word));
        Some(LibraryPin { source: source?, sha256: sha256? })
    }
}
