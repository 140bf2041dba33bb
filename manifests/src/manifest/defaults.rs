//! The manifest's `[defaults]` table: the user's own results and rules.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use super::Complaints;
use super::checker::Checker;
use crate::document::Document;
use crate::fleet::Band;
use crate::reading::spanned::Spanned;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Written {
    band: Band,
    results: Vec<Spanned<PathBuf>>,
    rules: Vec<Spanned<PathBuf>>,
}

/// What each device's default variant is decided from.
pub struct Defaults {
    pub band: Band,
    pub results: Vec<Document>,
    pub rules: Vec<Document>,
}

impl Checker<'_> {
    pub(super) fn defaults(&mut self, written: &Written) -> Result<Defaults, Complaints> {
        let mut read = |paths: &[Spanned<PathBuf>]| -> Result<Vec<Document>, Complaints> {
            let found = paths.iter().filter_map(|path| Some((path.get_ref(), self.file(path)?)));
            // The report names rows by their file, and a path of this machine is no part of a release.
            let name = |path: &PathBuf| {
                if path.is_absolute() { path.file_name().unwrap_or_default().into() } else { path.clone() }
            };
            found
                .map(|(path, full)| Ok(Document::new(name(path).to_string_lossy(), Document::read(&full)?.text())))
                .collect()
        };
        Ok(Defaults { band: written.band, results: read(&written.results)?, rules: read(&written.rules)? })
    }
}
