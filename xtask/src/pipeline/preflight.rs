//! Finds, in a moment, what would otherwise fail after minutes, and shows it at its line of the manifest.

use std::fmt::Display;
use std::path::Path;

use modelcut_audit::{AppPackage, Target};
use modelcut_formats::word_list::has_tokenizer;
use modelcut_io::Error;
use modelcut_manifests::export::{ExportOptions, Interface};
use modelcut_manifests::manifest::{Complaints, Manifest, Model, Ship, SmokeCase, Variant};
use modelcut_manifests::release::TOKENIZER;
use modelcut_manifests::smoke::UserCase;
use modelcut_smoke as smoke;

/// Refuses whatever an export of `model` would refuse.
///
/// Returns the interface of each variant. A GPU budget may have shortened a decoder's prefill chunk.
pub fn interfaces(manifest: &Manifest, model: &Model, checkpoint: &Path) -> Result<Vec<Interface>, Complaints> {
    let check = |variant: &Variant| {
        let interface = check_options(manifest, model, variant, checkpoint)?;
        variant
            .floors
            .check(smoke::tasks::of(&interface).spec().metrics)
            .map_err(|error| manifest.locate(&variant.span, error))?;
        Ok::<_, Complaints>(interface)
    };
    let interfaces = model.variants.iter().map(check).collect::<Result<Vec<_>, _>>()?;
    interfaces.first().map(|interface| user_cases(manifest, model, checkpoint, interface)).transpose()?;
    Ok(interfaces)
}

/// The manifest's smoke cases for `model`, with their files read.
pub fn user_cases(
    manifest: &Manifest,
    model: &Model,
    checkpoint: &Path,
    interface: &Interface,
) -> Result<Vec<UserCase>, Complaints> {
    Complaints::gather(model.cases.iter().map(|SmokeCase { case, span }| {
        smoke::user_case(case, checkpoint, interface).map_err(|error| manifest.locate(span, error))
    }))
}

fn check_options(
    manifest: &Manifest,
    model: &Model,
    variant: &Variant,
    checkpoint: &Path,
) -> Result<Interface, Complaints> {
    let check = |options: &ExportOptions| interface(&model.source, checkpoint, options);
    check(&variant.options).map_err(|error| {
        // A layer's pattern is at fault if the options pass without it and those after it.
        let passes_before = |index: usize| {
            check(&ExportOptions { layers: variant.options.layers[..index].to_vec(), ..variant.options.clone() })
                .is_ok()
        };
        let culprit = variant.layer_spans.iter().enumerate().rfind(|(index, _)| passes_before(*index));
        manifest.locate(culprit.map_or(&variant.span, |(_, span)| span), error)
    })
}

/// What one export would give, if it could be released. Errors call the checkpoint by `name`, not by its place in a cache.
pub fn interface(name: impl Display, checkpoint: &Path, options: &ExportOptions) -> Result<Interface, Error> {
    let record = modelcut_exporter::preview(checkpoint, options).map_err(|error| error.calling(checkpoint, &name))?;
    let hint = "a label must hold for more than half; give the variant the precision of most layers, and list the rest";
    record.judge_label(options.precision).map_err(|share| Error::of(format!("with these `layers`, {share}"), hint))?;
    if record.interface.max_tokens().is_some() && !has_tokenizer(checkpoint)? {
        return Err(Error::new(name, format!("has no {TOKENIZER}"), "`AutoTokenizer.save_pretrained` writes it"));
    }
    Ok(record.interface)
}

/// What one of the manifest's `ships` names.
pub struct Shipped {
    pub target: Target,
    /// The app that it follows.
    pub app: Option<AppPackage>,
}

pub fn ships(manifest: &Manifest) -> Result<Vec<Shipped>, Complaints> {
    Complaints::gather(manifest.ships.iter().map(|ship| {
        let app = followed(manifest, ship)?;
        Ok(Shipped { target: app.as_ref().map_or_else(|| target(manifest, ship), |app| Ok(app.target.clone()))?, app })
    }))
}

/// What the app ships of a package whose version the manifest leaves to it.
fn followed(manifest: &Manifest, ship: &Ship) -> Result<Option<AppPackage>, Complaints> {
    let Some(name) = ship.followed() else { return Ok(None) };
    let folder = ship.project.clone().unwrap_or_else(|| manifest.folder().join("."));
    let found = AppPackage::of(&folder, name, &manifest.ledger).map_err(|error| manifest.locate(&ship.span, error))?;
    let advice = "install the app's packages, name its folder as `project`, or write npm:NAME@VERSION";
    found.map(Some).ok_or_else(|| manifest.locate(&ship.span, (format!("no app here pins {name}"), advice)))
}

/// A version that is written out stays behind when the app moves on.
pub fn strays(manifest: &Manifest, ships: &[Shipped]) -> Vec<String> {
    let stray = |ship: &Shipped| {
        let Target::Npm { name, .. } = &ship.target else { return None };
        let app = AppPackage::of(&manifest.folder().join("."), name, &manifest.ledger).ok()??;
        let (shipped, file) = (&app.target, app.file.display());
        ships
            .iter()
            .all(|ship| ship.target != *shipped)
            .then(|| format!("{file} has {shipped}, which is not checked; `npm:{name}` would follow it"))
    };
    let mut strays = Vec::from_iter(ships.iter().filter_map(stray));
    strays.dedup();
    strays
}

fn target(manifest: &Manifest, ship: &Ship) -> Result<Target, Complaints> {
    match ship.package.parse().map_err(|error| manifest.locate(&ship.span, error))? {
        Target::Path(path) if manifest.folder().join(&path).exists() => Ok(Target::Path(manifest.folder().join(path))),
        Target::Path(_) => Err(manifest.locate(
            &ship.span,
            ("there is no such file or folder", "write a path relative to the manifest, npm:NAME@VERSION or a URL"),
        )),
        target => Ok(target),
    }
}
