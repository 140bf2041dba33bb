//! What every destination must do.

use std::collections::BTreeSet;

use modelcut_io::os_metadata::is_overlooked;
use modelcut_io::progress::Task;
use modelcut_io::{Error, one_line};
use modelcut_manifests::Digest;

use super::tree::{File, Tree};

/// A place that holds tags, and never changes one.
pub trait Site {
    /// Looks, and changes nothing.
    fn survey(&mut self, tree: &Tree) -> Result<Survey, Error>;

    /// Makes the tag that the last survey found free. If someone else came first, it surveys again and returns `false`.
    fn deliver(&mut self, tree: &Tree, survey: &mut Survey) -> Result<bool, Error>;

    /// Where the tag is or, with a file's name after it, where that file is.
    fn address(&self, tree: &Tree, file: Option<&str>) -> String;

    /// Hashes what is at a file's address; `None` if nothing is.
    fn read_back(&self, tree: &Tree, file: &File, task: &dyn Task) -> Result<Option<Digest>, Error>;

    /// What reading back could not show.
    fn caveat(&self) -> Option<&'static str> {
        None
    }
}

/// What a site holds, set against a tree.
#[derive(Default)]
pub struct Survey {
    pub(super) is_tagged: bool,
    /// The commit of the tag, once there is one.
    pub(super) commit: Option<String>,
    /// The files that need not be sent.
    pub(super) present: BTreeSet<String>,
    /// The files of an earlier release that are to leave the branch. Its own tag keeps them.
    pub(super) superseded: Vec<String>,
    pub(super) objections: Vec<String>,
    pub(super) warnings: Vec<String>,
}

impl Survey {
    /// Warns of each of a tag's files that is not the bundle's.
    pub(super) fn note_extras<'a>(&mut self, tree: &Tree, names: impl IntoIterator<Item = &'a String>) {
        let extras = names.into_iter().filter(|name| !tree.has(name) && !is_overlooked(name));
        let warning = |name| format!("{} is no part of the bundle, so `verify` will fail a download", one_line(name));
        self.warnings.extend(extras.map(String::as_str).map(warning));
    }

    /// Of a tag that exists. `holds` says whether it has a file's bytes, or `None` if it has no such file.
    pub(super) fn of_tag(tree: &Tree, holds: impl Fn(&File) -> Result<Option<bool>, Error>) -> Result<Self, Error> {
        let mut survey = Self { is_tagged: true, ..Self::default() };
        for file in &tree.files {
            match holds(file)? {
                Some(true) => drop(survey.present.insert(file.name.clone())),
                Some(false) => survey.objections.push(format!("it holds other bytes for {}", file.name)),
                None => survey.objections.push(format!("it lacks {}", file.name)),
            }
        }
        if !survey.objections.is_empty() {
            let rule = format!("{} is taken, and a tag is never moved; release under another --tag", tree.tag);
            survey.objections.insert(0, rule);
        }
        Ok(survey)
    }
}
