//! Models that were exported elsewhere, from `[[brought]]` tables.

mod cases;

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use super::checker::Checker;
use super::hub_model::is_segment;
use super::{Model, Prebuilt, PrebuiltFile, Source, Variant};
use crate::export::ExportOptions;
use crate::reading::spanned::{Spanned, Word};
use crate::release::{SMOKE_CASES, TOKENIZER};
use crate::smoke::{Exchange, Floors, Metrics, Operand, STORED_TENSORS};
use crate::{Calibration, Invalid, Location, Precision, Target};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a [[brought]] table")]
pub struct Written {
    pub name: Word,
    license: Option<Word>,
    cases: Spanned<PathBuf>,
    tensors: Option<Spanned<PathBuf>>,
    #[serde(default)]
    files: Vec<Spanned<PathBuf>>,
    #[serde(default)]
    variants: Vec<Spanned<WrittenVariant>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "{ backend = \"...\", precision = \"...\", path = \"...\" }")]
struct WrittenVariant {
    #[schemars(with = "crate::Target")]
    backend: Word,
    #[schemars(with = "crate::Precision")]
    precision: Word,
    path: Option<Spanned<PathBuf>>,
    url: Option<Word>,
    sha256: Option<Word>,
    mixed: Option<Word>,
    #[serde(default)]
    floors: Floors,
    #[schemars(with = "Option<String>")]
    untested: Option<Spanned<toml::Value>>,
}

impl Written {
    pub(super) fn backends(&self) -> impl Iterator<Item = &Word> {
        self.variants.iter().map(|variant| &variant.get_ref().backend)
    }
}

impl Checker<'_> {
    pub(super) fn prebuilt(&mut self, entry: &Spanned<Written>) -> Option<Model> {
        let written = entry.get_ref();
        let variants = written.variants.iter().map(|variant| self.prebuilt_variant(variant)).collect();
        let example = r#"{ backend = "xnnpack", precision = "int8", path = "model.pte" }"#;
        let variants = self.variants(variants, entry.span(), example);
        let companions = self.companions(written);
        let cases = cases::read(&self.file(&written.cases)?);
        let (reference, cases) = self.accept(written.cases.span(), cases)?;
        let prebuilt = Prebuilt { reference, cases, companions };
        for variant in &variants {
            self.accept(variant.span.clone(), prebuilt.fits(variant));
        }
        let (name, license) = (written.name.get_ref().clone(), super::written::license(written.license.as_ref()));
        Some(Model { name, source: Source::Prebuilt(prebuilt), base: None, license, variants, cases: Vec::new() })
    }

    fn companions(&mut self, written: &Written) -> BTreeMap<String, PathBuf> {
        let mut companions = BTreeMap::new();
        for entry in &written.files {
            let Some(path) = self.file(entry) else { continue };
            let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
            // Some file systems ignore letter case.
            let is_taken = |other: &str| other.eq_ignore_ascii_case(&name);
            let ours =
                Target::ALL.iter().map(|backend| backend.name()).chain([SMOKE_CASES, STORED_TENSORS, "README.md"]);
            if !is_segment(&name) || ours.chain(companions.keys().map(String::as_str)).any(is_taken) {
                let cause = format!("the name `{name}` is taken or unfit for a bundle");
                self.complain(entry.span(), cause, "rename the file");
            }
            companions.insert(name, path);
        }
        let tensors = written.tensors.as_ref().and_then(|path| self.file(path));
        companions.extend(tensors.map(|path| (STORED_TENSORS.to_owned(), path)));
        companions
    }

    fn prebuilt_variant(&mut self, entry: &Spanned<WrittenVariant>) -> Option<Variant> {
        let written = entry.get_ref();
        let (backend, precision) = (self.parse(&written.backend), self.parse(&written.precision));
        let source = match (&written.path, &written.url, &written.sha256) {
            (Some(path), None, _) => self.file(path).map(Location::Path),
            (None, Some(url), Some(_)) => self.url(url),
            _ => self.refuse(entry.span(), "a file comes from one place", "give its `path`, or its `url` and `sha256`"),
        };
        let sha256 = written.sha256.as_ref().and_then(|word| self.parse(word));
        let mixed = written.mixed.as_ref().and_then(|reason| {
            let text = Some(reason.get_ref().trim().to_owned()).filter(|text| !text.is_empty());
            self.accept(reason.span(), text.ok_or(("`mixed` takes the reason", "say which layers differ, and why")))
        });
        let (backend, precision): (Target, Precision) = (backend?, precision?);
        self.accept(written.precision.span(), backend.accepts_prebuilt(precision));
        Some(Variant {
            goal: None,
            options: ExportOptions { calibration: Calibration::None, ..ExportOptions::new(backend, precision) },
            prebuilt: Some(PrebuiltFile { source: source?, sha256, mixed }),
            floors: written.floors,
            untested: written.untested.as_ref().and_then(|reason| self.untested(reason, backend)),
            span: entry.span(),
            layer_spans: Vec::new(),
        })
    }
}

impl Prebuilt {
    /// Refuses cases that the variant could not be given, and floors that none of them would be held to.
    fn fits(&self, variant: &Variant) -> Result<(), Invalid> {
        variant.floors.check(Metrics::OF_PREBUILT)?;
        if variant.floors != Floors::default() && !self.cases.has_numbers() {
            return Err(("every case is a prompt, so no floor applies", "remove `floors`").into());
        }
        let has_methods = variant.options.backend.format().has_methods();
        for case in &self.cases.cases {
            let (fault, hint) = match &case.exchange {
                Exchange::Call { .. } if !has_methods => {
                    ("calls a method, and only a .pte has any", "use `text` or `prompt`")
                }
                Exchange::Call { inputs, outputs, .. } => {
                    let is_stored = inputs.iter().chain(outputs).any(|it| matches!(it, Operand::Stored(_)));
                    if !is_stored || self.companions.contains_key(STORED_TENSORS) {
                        continue;
                    }
                    ("names a stored tensor", "give the model `tensors`, a safetensors file that holds it")
                }
                _ if !has_methods || self.companions.contains_key(TOKENIZER) => continue,
                _ => ("has a text, which a .pte cannot tokenize", "add tokenizer.json to the model's `files`"),
            };
            return Err((format!("{} {fault}", case.name), hint).into());
        }
        Ok(())
    }
}
