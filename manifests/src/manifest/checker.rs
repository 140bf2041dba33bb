//! What the checking of every table has in common: complaints at their lines, and the files that the manifest names.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use super::Complaints;
use super::hub_model::is_segment;
use crate::document::{Document, Span};
use crate::gpu::GpuBudget;
use crate::ledger::Ledger;
use crate::reading::spanned::{Spanned, Word};
use crate::terms::location::download_url;
use crate::{Invalid, Location};

/// Its methods return `None`, or leave something out, only after a complaint.
pub(super) struct Checker<'a> {
    document: &'a Document,
    pub folder: &'a Path,
    pub gpu: GpuBudget,
    complaints: Vec<(usize, Complaints)>,
    inputs: BTreeSet<PathBuf>,
}

impl<'a> Checker<'a> {
    pub fn new(document: &'a Document, folder: &'a Path, gpu: GpuBudget) -> Self {
        Self { document, folder, gpu, complaints: Vec::new(), inputs: BTreeSet::new() }
    }

    /// The files and folders that were declared, or else every complaint in the order of the text.
    pub fn finish(mut self) -> Result<BTreeSet<PathBuf>, Complaints> {
        self.complaints.sort_by_key(|(start, _)| *start);
        Complaints::gather(self.complaints.into_iter().map(|(_, complaint)| Err::<(), _>(complaint)))?;
        Ok(self.inputs)
    }

    /// A file that the manifest names. It must be there, and the lock pins it.
    pub fn file(&mut self, path: &Spanned<PathBuf>) -> Option<PathBuf> {
        self.unpinned(path, "file", Path::is_file).inspect(|path| _ = self.inputs.insert(path.clone()))
    }

    /// As [`Self::file`], for a folder and all that is in it.
    pub fn folder(&mut self, path: &Spanned<PathBuf>) -> Option<PathBuf> {
        self.unpinned(path, "folder", Path::is_dir).inspect(|path| _ = self.inputs.insert(path.clone()))
    }

    /// Only for what the lock pins in another way.
    pub fn unpinned(&mut self, path: &Spanned<PathBuf>, kind: &str, is_there: fn(&Path) -> bool) -> Option<PathBuf> {
        let full = self.folder.join(path.get_ref());
        let missing = (format!("there is no {kind} {}", full.display()), "paths are relative to the manifest");
        self.accept(path.span(), is_there(&full).then_some(full).ok_or(missing))
    }

    pub fn fixes(&mut self, ids: &[Word], ledger: &Ledger) -> Vec<String> {
        ids.iter().filter_map(|id| Some(self.accept(id.span(), ledger.fix(id.get_ref()))?.id.clone())).collect()
    }

    pub fn url(&mut self, url: &Word) -> Option<Location> {
        self.accept(url.span(), download_url(url.get_ref())).map(Location::Url)
    }

    /// Claims a folder's name. Those that are `taken` are in lower case, as some file systems ignore it.
    pub fn own_folder(&mut self, name: &str, span: Span, taken: &mut BTreeSet<String>) {
        if !is_segment(name) {
            self.complain(span, "this name cannot name a folder", "use letters, digits and . _ - +");
        } else if !taken.insert(name.to_lowercase()) {
            self.complain(span, format!("the name `{name}` is taken"), "give this one a name of its own");
        }
    }

    pub fn parse<T: FromStr<Err: Into<Invalid>>>(&mut self, word: &Word) -> Option<T> {
        self.accept(word.span(), word.get_ref().parse())
    }

    pub fn accept<T>(&mut self, span: Span, result: Result<T, impl Into<Invalid>>) -> Option<T> {
        // Drawing a line costs a pass over the text, and nobody reads more complaints than this.
        let is_heard = self.complaints.len() < 50;
        let complaint = |error| (span.start, self.document.invalid(span, error).into());
        result.map_err(|error| self.complaints.extend(is_heard.then(|| complaint(error)))).ok()
    }

    pub fn refuse<T>(&mut self, span: Span, cause: impl Display, hint: impl Display) -> Option<T> {
        self.accept(span, Err((cause, hint)))
    }

    pub fn complain(&mut self, span: Span, cause: impl Display, hint: impl Display) {
        self.refuse::<()>(span, cause, hint);
    }
}
