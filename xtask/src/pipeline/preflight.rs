//! Finds, in a moment, what would otherwise fail after minutes, and shows it at its line of the manifest.

use std::path::Path;

use modelcut_manifests::export::{ExportOptions, Interface};
use modelcut_manifests::manifest::{Complaints, Manifest, Model, Ship, Variant};
use modelcut_manifests::release::TOKENIZER;
use modelcut_manifests::smoke::Floors;
use modelcut_verify::audit::Target;

/// Refuses whatever an export of `model` would refuse.
///
/// Returns the interface of each variant. A GPU budget may have shortened a decoder's prefill chunk.
pub fn interfaces(manifest: &Manifest, model: &Model, checkpoint: &Path) -> Result<Vec<Interface>, Complaints> {
    let check = |variant: &Variant| {
        if !checkpoint.join(TOKENIZER).is_file() {
            let complaint = format!("the model has no {TOKENIZER}; `AutoTokenizer.save_pretrained` writes it");
            return Err(manifest.locate(&variant.span, complaint));
        }
        let interface = check_options(manifest, model, variant, checkpoint)?;
        check_floors(variant.floors, &interface).map_err(|error| manifest.locate(&variant.span, error))?;
        Ok(interface)
    };
    model.variants.iter().map(check).collect()
}

fn check_options(
    manifest: &Manifest,
    model: &Model,
    variant: &Variant,
    checkpoint: &Path,
) -> Result<Interface, Complaints> {
    modelcut_exporter::check(checkpoint, &variant.options).map_err(|error| {
        // A layer's pattern is at fault if the options pass without it and those after it.
        let passes_before = |index: usize| {
            let layers = variant.options.layers[..index].to_vec();
            modelcut_exporter::check(checkpoint, &ExportOptions { layers, ..variant.options.clone() }).is_ok()
        };
        let culprit = variant.layer_spans.iter().enumerate().rfind(|(index, _)| passes_before(*index));
        // People know a model by its id, not by its place in the cache.
        let error = error.to_string().replace(&checkpoint.display().to_string(), &model.source.to_string());
        manifest.locate(culprit.map_or(&variant.span, |(_, span)| span), error)
    })
}

/// What each of the manifest's `ships` names.
pub fn targets(manifest: &Manifest) -> Result<Vec<Target>, Complaints> {
    Complaints::gather(manifest.ships.iter().map(|ship| target(manifest, ship)))
}

fn target(manifest: &Manifest, ship: &Ship) -> Result<Target, Complaints> {
    match ship.package.parse().map_err(|error| manifest.locate(&ship.span, error))? {
        Target::Path(path) if manifest.folder().join(&path).exists() => Ok(Target::Path(manifest.folder().join(path))),
        Target::Path(_) => Err(manifest.locate(
            &ship.span,
            "there is no such file or folder; write a path relative to the manifest, npm:NAME@VERSION or a URL",
        )),
        target => Ok(target),
    }
}

/// A floor that cannot apply would look like a gate and be none.
fn check_floors(floors: Floors, interface: &Interface) -> Result<(), &'static str> {
    match interface {
        Interface::TextEmbedding { .. } if floors.max_kl.or(floors.min_top1).is_some() => {
            Err("this model is an embedder, and these floors are a decoder's; use `min_cosine` and `mean_cosine`")
        }
        Interface::TextGeneration { .. } if floors.min_cosine.or(floors.mean_cosine).is_some() => {
            Err("this model is a decoder, and these floors are an embedder's; use `max_kl` and `min_top1`")
        }
        _ => Ok(()),
    }
}
