//! From a manifest as written to one that can be acted on, or to everything that is wrong with it.

use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use super::review::Review;
use super::source::{default_name, is_segment};
use super::written::{self, Word};
use super::{
    Complaints, HubModel, LibraryPin, LibrarySource, Manifest, Model, ModelSource, Ship, Source, Span, VERSION,
    Variant, list_calibration_media, read_calibration_text,
};
use crate::document::{Document, Problem};
use crate::export::{ExportOptions, LayerPrecision};
use crate::fleet::table;
use crate::ledger::Ledger;
use crate::spanned::Spanned;
use crate::{Backend, Calibration, lock, release};

pub(super) fn manifest(document: Document, folder: &Path) -> Result<Manifest, Complaints> {
    check_version(&document)?;
    let written::Manifest {
        tag,
        models,
        brought,
        mut runtime,
        builds,
        backend_libraries,
        gpu,
        audit,
        smoke: limits,
        defaults,
        ..
    } = document.parse_toml()?;
    runtime.resolve_paths(folder);

    let mut review = Review::new(&document, folder, gpu);
    let tag = tag.and_then(|tag| review.parse(&tag));
    // `runtime build` needs no model.
    let only_builds = brought.is_empty() && models.is_empty() && !builds.is_empty();
    let models = if only_builds { Vec::new() } else { review.models(&brought, &models) };
    let backend_libraries = backend_libraries.iter().filter_map(|library| review.library(library)).collect();
    let ledger_folders: Vec<PathBuf> = audit.ledgers.iter().filter_map(|path| review.folder(path)).collect();
    let ledger = Ledger::load(&ledger_folders).map_err(Complaints::of)?;
    // Saying nothing must not switch the audit off.
    let standard = || super::built_in_document().parse_toml().map(|standard: written::Manifest| standard.audit.require);
    let required = review.fixes(&audit.require.or(standard()?).unwrap_or_default(), &ledger);
    for waiver in &audit.waivers {
        review.accept(waiver.span(), ledger.fix(&waiver.get_ref().fix));
    }
    let builds = review.builds(&builds, &runtime, &ledger);
    let receipts = audit.receipts.iter().filter_map(|path| review.receipt(path)).collect();
    let waivers = audit.waivers.into_iter().map(Spanned::into_inner).collect();
    let ships = audit.ships.into_iter().map(|ship| review.ship(ship, &ledger)).collect();
    let defaults = review.defaults(&defaults, &ledger)?;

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

fn check_version(document: &Document) -> Result<(), Problem> {
    let hint = format!("begin the file with `version = {VERSION}`");
    let Some(version) = document.parse_toml::<written::Versioned>()?.version else {
        return Err(document.problem(0..0, "the manifest states no version", &hint));
    };
    match version.get_ref().as_integer() {
        Some(VERSION) => Ok(()),
        Some(newer) if newer > VERSION => {
            Err(document.problem(version.span(), &format!("this build reads version {VERSION}"), "upgrade modelcut"))
        }
        _ => Err(document.problem(version.span(), "not a version of the manifest format", &hint)),
    }
}

impl Review<'_> {
    fn models(
        &mut self,
        brought: &[Spanned<super::brought::Written>],
        written: &[Spanned<written::Model>],
    ) -> Vec<Model> {
        if brought.is_empty() && written.is_empty() {
            self.complain(0..0, "the manifest names no model; add a [[models]] table, as `modelcut init` writes it");
        }
        // Some file systems ignore letter case.
        let mut taken = BTreeSet::from([release::FILE_NAME, lock::FILE_NAME].map(str::to_owned));
        let accounts = [release::BOM, release::CONFIG, release::PROVENANCE, release::SIGNATURE, release::SUMS];
        taken.extend(accounts.map(str::to_lowercase));
        let documents = [table::FILE_NAME, table::SCHEMA_FILE_NAME, release::REPORT, release::CARD];
        taken.extend(documents.map(str::to_lowercase));
        let mut named =
            Vec::from_iter(brought.iter().filter_map(|it| Some((self.brought(it)?, it.get_ref().name.span()))));
        for entry in written {
            let span = entry.get_ref().name.as_ref().map_or(entry.span(), Spanned::span);
            named.extend(self.model(entry.get_ref(), entry.span()).map(|model| (model, span)));
        }
        let mut models = Vec::new();
        for (model, span) in named {
            if !is_segment(&model.name) {
                self.complain(span, "this name cannot name a folder; use letters, digits and . _ - +");
            } else if !taken.insert(model.name.to_lowercase()) {
                self.complain(span, format!("the name `{}` is taken; give this model a `name` of its own", model.name));
            }
            models.push(model);
        }
        models
    }

    fn model(&mut self, model: &written::Model, span: Span) -> Option<Model> {
        if model.variants.is_empty() {
            let example = r#"variants = [{ backend = "xnnpack", precision = "int8" }]"#;
            self.complain(span.clone(), format!("this model has no variants; add `{example}`"));
        }
        let variants: Vec<Variant> = model.variants.iter().filter_map(|variant| self.variant(variant, model)).collect();
        self.refuse_repeats(&variants);
        let cases = model.smoke.iter().filter_map(|case| self.smoke_case(case)).collect();
        let source = self.source(model, span)?;
        let name = model.name.as_ref().map_or_else(|| default_name(&source), |name| name.get_ref().clone());
        let license = model.license.as_ref().map(|word| word.get_ref().trim().to_owned()).filter(|it| !it.is_empty());
        Some(Model { name, source: Source::Checkpoint(source), license, variants, cases })
    }

    pub(super) fn refuse_repeats(&mut self, variants: &[Variant]) {
        let mut labels = BTreeSet::new();
        for Variant { options: ExportOptions { backend, precision, .. }, span, .. } in variants {
            if !labels.insert((backend, precision)) {
                let advice = "remove one, or list the model again under another `name`";
                self.complain(span.clone(), format!("{backend} {precision} is listed twice; {advice}"));
            }
        }
    }

    fn source(&mut self, model: &written::Model, span: Span) -> Option<ModelSource> {
        match (&model.id, &model.revision, &model.path) {
            (Some(id), Some(revision), None) if id.get_ref().contains('@') => {
                self.complain(revision.span(), "the `id` already names a revision; remove one of the two");
                None
            }
            (Some(id), revision, None) => {
                let hub = id.get_ref().parse::<HubModel>().map_err(|cause| format!("{cause}; a folder goes in `path`"));
                let hub = self.accept(id.span(), hub)?;
                let Some(revision) = revision else { return Some(ModelSource::Hub(hub)) };
                self.accept(revision.span(), hub.at(revision.get_ref().trim())).map(ModelSource::Hub)
            }
            // The lock pins only those files of a checkpoint that an export reads.
            (None, None, Some(path)) => self.unpinned(path, "folder", Path::is_dir).map(ModelSource::Folder),
            (_, _, Some(path)) => {
                self.complain(path.span(), "a model in a folder has no `id` or `revision`; remove them or the `path`");
                None
            }
            (None, _, None) => {
                self.complain(span, "this model has no source; add a Hugging Face `id` or a folder's `path`");
                None
            }
        }
    }

    fn variant(&mut self, entry: &Spanned<written::Variant>, model: &written::Model) -> Option<Variant> {
        let variant = entry.get_ref();
        let (backend, precision) = (self.parse(&variant.backend), self.parse(&variant.precision));
        let calibration = variant.calibration.as_ref().map_or(Some(Calibration::Auto), |word| self.parse(word));
        let layers: Vec<Option<LayerPrecision>> = variant.layers.iter().map(|layer| self.layer(layer)).collect();
        let mut options = ExportOptions {
            calibration: calibration?,
            layers: layers.into_iter().collect::<Option<_>>()?,
            max_tokens: model.max_tokens.map(NonZeroUsize::get),
            prefill_chunk: model.prefill_chunk.map(NonZeroUsize::get),
            encoder: model.encoder.as_ref().map_or(Some(None), |word| self.parse(word).map(Some))?,
            on_cpu: variant.on_cpu.iter().map(|method| method.get_ref().trim().to_lowercase()).collect(),
            ..ExportOptions::new(backend?, precision?)
        };
        self.accept(variant.precision.span(), options.backend.accepts(options.precision))?;
        for (written, layer) in variant.layers.iter().zip(&options.layers) {
            self.accept(written.precision.span(), options.backend.accepts_for_a_layer(layer.precision))?;
        }
        // The options key the step cache, so a change of budget must leave the others' as they are.
        if options.backend == Backend::Vulkan {
            options.gpu = self.gpu;
        }
        if let Some(path) = &variant.calibration_text {
            let text = read_calibration_text(&self.file(path)?, &options);
            options.calibration_text = Some(self.accept(path.span(), text)?);
        }
        if let Some(path) = &variant.calibration_media {
            let media = list_calibration_media(&self.folder(path)?, &options);
            options.calibration_media = self.accept(path.span(), media)?;
        }
        let layer_spans = variant.layers.iter().map(|layer| layer.pattern.span()).collect();
        let untested = variant.untested.as_ref().and_then(|reason| self.untested(reason, options.backend));
        Some(Variant { options, brought: None, floors: variant.floors, untested, span: entry.span(), layer_spans })
    }

    pub(super) fn untested(&mut self, reason: &Spanned<toml::Value>, backend: Backend) -> Option<String> {
        let verdict = match reason.get_ref().as_str().map(str::trim) {
            _ if backend == Backend::Xnnpack => Err("an xnnpack variant can always be tested; remove `untested`"),
            None | Some("") => Err(r#"`untested` takes the reason; write it as in `untested = "CI has no GPU"`"#),
            Some(reason) => Ok(reason.to_owned()),
        };
        self.accept(reason.span(), verdict)
    }

    fn library(&mut self, entry: &Spanned<written::Library>) -> Option<LibraryPin> {
        let written::Library { path, url, sha256 } = entry.get_ref();
        let source = match (path, url) {
            (Some(path), None) => self.file(path).map(LibrarySource::Path),
            (None, Some(url)) => Some(LibrarySource::Url(url.clone())),
            _ => self.accept(entry.span(), Err("a library comes from one place; give either its `path` or its `url`")),
        };
        let unpinned = "this library is not pinned; add its `sha256`, as `sha256sum` prints it";
        let sha256 = self.accept(entry.span(), sha256.as_ref().ok_or(unpinned)).and_then(|word| self.parse(word));
        Some(LibraryPin { source: source?, sha256: sha256? })
    }

    fn layer(&mut self, layer: &written::Layer) -> Option<LayerPrecision> {
        Some(LayerPrecision { pattern: layer.pattern.get_ref().clone(), precision: self.parse(&layer.precision)? })
    }

    fn ship(&mut self, ship: written::Ship, ledger: &Ledger) -> Ship {
        Ship {
            span: ship.package.span(),
            package: ship.package.into_inner(),
            sha256: ship.sha256.and_then(|word| self.parse(&word)),
            abis: ship.abis,
            required: self.fixes(&ship.require, ledger),
        }
    }

    pub(super) fn fixes(&mut self, ids: &[Word], ledger: &Ledger) -> Vec<String> {
        ids.iter().filter_map(|id| Some(self.accept(id.span(), ledger.fix(id.get_ref()))?.id.clone())).collect()
    }
}
