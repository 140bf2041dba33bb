//! The manifest's `[defaults]` table: the user's own results and rules, which are read at once.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use super::Complaints;
use super::review::Review;
use crate::document::Document;
use crate::fleet::Band;
use crate::fleet::results::Results;
use crate::fleet::rules::Rules;
use crate::ledger::Ledger;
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
    pub results: Results,
    /// The built-in ones, and the manifest's.
    pub rules: Rules,
}

impl Review<'_> {
    /// A fault in one of the files is shown at its own line, and not at the manifest's.
    pub(super) fn defaults(&mut self, written: &Written, ledger: &Ledger) -> Result<Defaults, Complaints> {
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
        let mut results = Results::default();
        read(&written.results)?.iter().try_for_each(|document| results.add(document))?;
        Ok(Defaults { band: written.band, results, rules: Rules::load(&read(&written.rules)?, ledger)? })
    }
}
