//! The checking of `[[models]]` and their variants.

use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::path::Path;

use super::checker::Checker;
use super::source::default_name;
use super::written;
use super::{Model, ModelSource, Source, Variant, list_calibration_media, read_calibration_text};
use crate::document::Span;
use crate::export::{ExportOptions, LayerPrecision, OnnxOptions, is_onnx};
use crate::fleet::table;
use crate::reading::spanned::{Spanned, Word};
use crate::tuning::{Aim, Goal};
use crate::{Calibration, Precision, Target, lock, release};

/// What lies at a bundle's root, beside the models' folders.
const ROOT_FILES: [&str; 12] = [
    release::FILE_NAME,
    release::BOM,
    release::CARD,
    release::CONFIG,
    release::PROVENANCE,
    release::PUBLIC_EDITION,
    release::REPORT,
    release::SIGNATURE,
    release::SUMS,
    lock::FILE_NAME,
    table::FILE_NAME,
    table::SCHEMA_FILE_NAME,
];

impl Checker<'_> {
    pub(super) fn models(
        &mut self,
        prebuilt: &[Spanned<super::prebuilt::Written>],
        written: &[Spanned<written::Model>],
    ) -> Vec<Model> {
        let mut named =
            Vec::from_iter(prebuilt.iter().filter_map(|it| Some((self.prebuilt(it)?, it.get_ref().name.span()))));
        for entry in written {
            let span = entry.get_ref().name.as_ref().map_or(entry.span(), Spanned::span);
            named.extend(self.model(entry.get_ref(), entry.span()).map(|model| (model, span)));
        }
        let mut taken = BTreeSet::from(ROOT_FILES.map(str::to_lowercase));
        for (model, span) in &named {
            self.own_folder(&model.name, span.clone(), &mut taken);
        }
        named.into_iter().map(|(model, _)| model).collect()
    }

    fn model(&mut self, model: &written::Model, span: Span) -> Option<Model> {
        let (source, onnx) = (self.source(model, span.clone()), self.onnx_options(model));
        let onnx = (&onnx, source.as_ref().is_none_or(ModelSource::is_onnx));
        let variants = model.variants.iter().map(|variant| self.variant(variant, model, onnx)).collect();
        let variants = self.variants(variants, span, r#"{ backend = "xnnpack", precision = "int8" }"#);
        let cases = model.smoke.iter().filter_map(|case| self.smoke_case(case)).collect();
        let (base, source) = (model.base.as_ref().and_then(|base| self.base(base)), source?);
        let name = model.name.as_ref().map_or_else(|| default_name(&source), |name| name.get_ref().clone());
        let license = written::license(model.license.as_ref());
        Some(Model { name, source: Source::Checkpoint(source), base, license, variants, cases })
    }

    /// A model has at least one variant, and none twice. Of those that were `checked`, gives the ones that passed.
    pub(super) fn variants(&mut self, checked: Vec<Option<Variant>>, model: Span, example: &str) -> Vec<Variant> {
        if checked.is_empty() {
            self.complain(model, "this model has no variants", format!("add `variants = [{example}]`"));
        }
        let mut labels = BTreeSet::new();
        for Variant { options: ExportOptions { backend, precision, .. }, span, .. } in checked.iter().flatten() {
            if !labels.insert((backend, precision)) {
                let advice = "remove one, or list the model again under another `name`";
                self.complain(span.clone(), format!("{backend} {precision} is listed twice"), advice);
            }
        }
        checked.into_iter().flatten().collect()
    }

    fn base(&mut self, base: &Word) -> Option<ModelSource> {
        let folder = self.folder.join(base.get_ref());
        let on_hub = || base.get_ref().parse().map(ModelSource::Hub);
        let source = if folder.is_dir() { Ok(ModelSource::Folder(folder)) } else { on_hub() };
        self.accept(base.span(), source.map_err(|cause: String| (cause, "or name a folder, relative to the manifest")))
    }

    fn source(&mut self, model: &written::Model, span: Span) -> Option<ModelSource> {
        match (&model.id, &model.revision, &model.path) {
            (Some(id), Some(revision), None) if id.get_ref().contains('@') => {
                self.refuse(revision.span(), "the `id` already names a revision", "remove one of the two")
            }
            (Some(id), revision, None) => {
                let source =
                    ModelSource::on_hub(id.get_ref()).map_err(|cause| (cause, "a folder or a file goes in `path`"));
                let mut source = self.accept(id.span(), source)?;
                if let Some(revision) = revision {
                    source = source.at(self.accept(revision.span(), source.hub()?.at(revision.get_ref().trim()))?);
                }
                match source {
                    _ if model.graphs.is_empty() => Some(source),
                    ModelSource::Hub(repository) => self.graphs(&model.graphs, Some(repository), Path::new("")),
                    _ => self.refuse(id.span(), "this names a graph, and so does `graphs`", "name only the repository"),
                }
            }
            (None, None, folder) if !model.graphs.is_empty() => {
                self.graphs(&model.graphs, None, folder.as_ref().map_or(Path::new(""), |it| it.get_ref()))
            }
            // The lock pins only those files that an export reads.
            (None, None, Some(path)) if is_onnx(&self.folder.join(path.get_ref())) => {
                Some(ModelSource::graph(None, self.graph(path)?))
            }
            (None, None, Some(path)) => self.unpinned(path, "folder", Path::is_dir).map(ModelSource::Folder),
            (_, _, Some(path)) => {
                self.refuse(path.span(), "a model in a folder has no `id` or `revision`", "remove them or the `path`")
            }
            (None, _, None) => {
                self.refuse(span, "this model has no source", "add a Hugging Face `id` or a folder's `path`")
            }
        }
    }

    fn variant(
        &mut self,
        entry: &Spanned<written::Variant>,
        model: &written::Model,
        (onnx, has_graphs): (&OnnxOptions, bool),
    ) -> Option<Variant> {
        let variant = entry.get_ref();
        let (backend, precision) = (self.parse(&variant.backend), self.parse(&variant.precision));
        let calibration = variant.calibration.as_ref().map_or(Some(Calibration::Auto), |word| self.parse(word));
        let layers = Vec::from_iter(variant.layers.iter().map(|written::Layer { pattern, precision }| {
            Some(LayerPrecision { pattern: pattern.get_ref().clone(), precision: self.parse(precision)? })
        }));
        let mut options = ExportOptions {
            calibration: calibration?,
            layers: layers.into_iter().collect::<Option<_>>()?,
            max_tokens: model.max_tokens.map(NonZeroUsize::get),
            prefill_chunk: model.prefill_chunk.map(NonZeroUsize::get),
            encoder: model.encoder.as_ref().map_or(Some(None), |word| self.parse(word).map(Some))?,
            pooling: model.pooling.as_ref().map_or(Some(None), |word| self.parse(word).map(Some))?,
            on_cpu: variant.on_cpu.iter().map(|method| method.get_ref().trim().to_lowercase()).collect(),
            onnx: onnx.clone(),
            ..ExportOptions::new(backend?, precision?)
        };
        let goal = match (options.precision, &variant.tune) {
            (Precision::Auto, _) => Some(self.goal(entry)?),
            (_, Some(tune)) => {
                self.refuse(tune.span(), "only the precision `auto` is tuned", "write `precision = \"auto\"`")?
            }
            (precision, None) => {
                self.accept(variant.precision.span(), options.backend.accepts(precision)).map(|()| None)?
            }
        };
        for (written, layer) in variant.layers.iter().zip(&options.layers) {
            self.accept(written.precision.span(), options.backend.accepts_for_a_layer(layer.precision))?;
        }
        // The options key the step cache, so a change of budget must leave the others' as they are.
        if options.backend.needs_gpu() {
            options.gpu = self.gpu;
        }
        if let Some(path) = &variant.calibration_text {
            let text = read_calibration_text(&self.file(path)?, &options);
            options.calibration_text = Some(self.accept(path.span(), text)?);
        }
        if let Some(path) = &variant.calibration_media {
            let media = list_calibration_media(&self.folder(path)?, &options, has_graphs);
            options.calibration_media = self.accept(path.span(), media)?;
            if has_graphs {
                options.floors = variant.floors;
            }
        }
        let layer_spans = variant.layers.iter().map(|layer| layer.pattern.span()).collect();
        let untested = variant.untested.as_ref().and_then(|reason| self.untested(reason, options.backend));
        Some(Variant {
            options,
            prebuilt: None,
            floors: variant.floors,
            goal,
            untested,
            span: entry.span(),
            layer_spans,
        })
    }

    fn goal(&mut self, variant: &Spanned<written::Variant>) -> Option<Goal> {
        let (tune, floors) = (variant.get_ref().tune.as_ref().map(Spanned::get_ref), variant.get_ref().floors);
        let aim = tune.and_then(|it| it.aim.as_ref()).map_or(Some(Aim::Speed), |word| self.parse(word))?;
        let margin = tune.and_then(|it| it.margin).unwrap_or(Goal::MARGIN);
        let goal = Goal { aim, max_mb: tune.and_then(|it| it.max_mb), margin, floors };
        self.accept(variant.span(), goal.check().map(|()| goal))
    }

    pub(super) fn untested(&mut self, reason: &Spanned<toml::Value>, backend: Target) -> Option<String> {
        let verdict = match reason.get_ref().as_str().map(str::trim) {
            _ if backend.is_in_sdk() => Err(("an xnnpack variant can always be tested", "remove `untested`")),
            None | Some("") => Err(("`untested` takes the reason", r#"write it as in `untested = "CI has no GPU"`"#)),
            Some(reason) => Ok(reason.to_owned()),
        };
        self.accept(reason.span(), verdict)
    }
}
