//! A model and its variants, once they have been checked.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::path::PathBuf;

use super::source::ModelSource;
use crate::document::Span;
use crate::export::{ExportOptions, ExportRecord, OnnxOptions};
use crate::release::{FileRecord, VariantRecord, artifact_path};
use crate::smoke::{Floors, PrebuiltCases, UserCase};
use crate::tuning::Goal;
use crate::{Digest, Location};

pub struct Model {
    pub name: String,
    pub source: Source,
    /// In place of the model that an adapter names.
    pub base: Option<ModelSource>,
    /// In place of the one that the checkpoint's card declares.
    pub license: Option<String>,
    pub variants: Vec<Variant>,
    pub cases: Vec<SmokeCase>,
}

pub enum Source {
    Checkpoint(ModelSource),
    Prebuilt(Prebuilt),
}

impl Model {
    /// As in `minilm xnnpack int8`.
    pub fn label(&self, variant: &Variant) -> String {
        format!("{} {} {}", self.name, variant.options.backend, variant.options.precision)
    }

    /// The path in a bundle of the variant's file.
    pub fn artifact_path(&self, variant: &Variant) -> String {
        artifact_path(&self.name, variant.options.backend, variant.options.precision)
    }

    /// What its variants share, if it is made of ONNX graphs.
    pub fn onnx(&self) -> Option<&OnnxOptions> {
        self.checkpoint().filter(|source| source.is_onnx()).and(self.variants.first()).map(|it| &it.options.onnx)
    }

    pub fn checkpoint(&self) -> Option<&ModelSource> {
        if let Source::Checkpoint(source) = &self.source { Some(source) } else { None }
    }
}

impl Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Checkpoint(source) => source.fmt(f),
            Self::Prebuilt(_) => f.write_str("files exported elsewhere"),
        }
    }
}

pub struct Variant {
    /// Of a prebuilt file, only the backend and the precision count.
    pub options: ExportOptions,
    pub prebuilt: Option<PrebuiltFile>,
    /// Those left unset are the smoke test's own.
    pub floors: Floors,
    /// For the precision `auto`.
    pub goal: Option<Goal>,
    /// Why it is to be released without being run.
    pub untested: Option<String>,
    pub span: Span,
    /// One for each of `options.layers`.
    pub layer_spans: Vec<Span>,
}

impl Variant {
    /// Its record, once its `file` is in a bundle and before it is tested.
    pub fn record(&self, file: String, contents: FileRecord, export: ExportRecord) -> VariantRecord {
        let FileRecord { sha256, bytes } = contents;
        let (backend, precision, untested) = (self.options.backend, self.options.precision, self.untested.clone());
        VariantRecord { backend, precision, file, sha256, bytes, export, untested, smoke: None, runs: Vec::new() }
    }
}

/// What the variants of a prebuilt model share.
pub struct Prebuilt {
    /// What computed the expected outputs, in the user's words.
    pub reference: String,
    pub cases: PrebuiltCases,
    /// The files to ship beside the artifacts, by their names in the model's folder.
    pub companions: BTreeMap<String, PathBuf>,
}

/// One variant's artifact.
pub struct PrebuiltFile {
    pub source: Location,
    pub sha256: Option<Digest>,
    /// Why some of its layers have another precision than its label.
    pub mixed: Option<String>,
}

/// Whether it fits the model shows only once the checkpoint is at hand.
pub struct SmokeCase {
    pub case: UserCase<PathBuf>,
    pub span: Span,
}
