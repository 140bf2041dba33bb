//! From a manifest as written to one that can be acted on, or to everything that is wrong with it.

use std::path::Path;

use super::review::Review;
use super::written::{self, Word};
use super::{AuditPolicy, Complaints, LibraryPin, Manifest, VERSION};
use crate::document::{CORRECT_IT, Document};
use crate::ledger::Ledger;
use crate::reading::spanned::Spanned;
use crate::{Location, lock};

pub(super) fn manifest(document: Document, folder: &Path) -> Result<Manifest, Complaints> {
    let written::Manifest {
        tag,
        models,
        prebuilt,
        mut runtime,
        builds,
        backend_libraries,
        gpu,
        audit,
        smoke: limits,
        defaults,
        ..
    } = document.parse_versioned_toml(VERSION, CORRECT_IT)?;
    runtime.resolve_paths(folder);

    let mut review = Review::new(&document, folder, gpu);
    let tag = tag.and_then(|tag| review.parse(&tag));
    // `runtime build` needs no model.
    let only_builds = prebuilt.is_empty() && models.is_empty() && !builds.is_empty();
    let models = if only_builds { Vec::new() } else { review.models(&prebuilt, &models) };
    let backend_libraries = backend_libraries.iter().filter_map(|library| review.library(library)).collect();
    let AuditPolicy { ledger, required, waivers, ships, receipts } = review.policy(audit)?;
    let builds = review.builds(&builds, &runtime, &ledger);
    let defaults = review.defaults(&defaults)?;

    let inputs = review.finish()?;
    let lock = folder.join(lock::FILE_NAME);
    let folder = folder.to_owned();
    Ok(Manifest {
        tag,
        models,
        runtime,
        builds,
        receipts,
        backend_libraries,
        gpu,
        ledger,
        required,
        waivers,
        ships,
        limits,
        defaults,
        inputs,
        document,
        folder,
        lock,
    })
}

impl Review<'_> {
    fn library(&mut self, entry: &Spanned<written::Library>) -> Option<LibraryPin> {
        let written::Library { path, url, sha256 } = entry.get_ref();
        let source = match (path, url) {
            (Some(path), None) => self.file(path).map(Location::Path),
            (None, Some(url)) => self.url(url),
            _ => self.accept(entry.span(), Err("a library comes from one place; give either its `path` or its `url`")),
        };
        let unpinned = "this library is not pinned; add its `sha256`, as `sha256sum` prints it";
        let sha256 = self.accept(entry.span(), sha256.as_ref().ok_or(unpinned)).and_then(|word| self.parse(word));
        Some(LibraryPin { source: source?, sha256: sha256? })
    }

    pub(super) fn fixes(&mut self, ids: &[Word], ledger: &Ledger) -> Vec<String> {
        ids.iter().filter_map(|id| Some(self.accept(id.span(), ledger.fix(id.get_ref()))?.id.clone())).collect()
    }
}
