//! Finds, in a moment, what would otherwise fail after minutes, and shows it at its line of the manifest.

use std::collections::BTreeSet;
use std::fmt::Display;

use modelcut_audit::{AppPackage, PackageSpec};
use modelcut_exporter::Tuner;
use modelcut_formats::word_list::has_tokenizer;
use modelcut_io::Error;
use modelcut_manifests::Invalid;
use modelcut_manifests::export::{ExportOptions, Interface, SourceFiles};
use modelcut_manifests::manifest::{Complaints, Manifest, Model, Ship, SmokeCase, Variant};
use modelcut_manifests::release::TOKENIZER;
use modelcut_manifests::smoke::UserCase;
use modelcut_smoke as smoke;

/// Refuses whatever an export of `model` would refuse.
///
/// Returns the interface of each variant. A GPU budget may have shortened a decoder's prefill chunk.
pub fn interfaces(manifest: &Manifest, model: &Model, files: &SourceFiles) -> Result<Vec<Interface>, Complaints> {
    let check = |variant| check_variant(manifest, model, variant, files);
    let interfaces = model.variants.iter().map(check).collect::<Result<Vec<_>, _>>()?;
    interfaces.first().map(|interface| user_cases(manifest, model, files, interface)).transpose()?;
    Ok(interfaces)
}

/// The manifest's smoke cases for `model`, with their files read.
pub fn user_cases(
    manifest: &Manifest,
    model: &Model,
    files: &SourceFiles,
    interface: &Interface,
) -> Result<Vec<UserCase>, Complaints> {
    Complaints::gather(model.cases.iter().map(|SmokeCase { case, span }| {
        smoke::user_case(case, files, interface).map_err(|error| manifest.locate(span, error))
    }))
}

fn check_variant(
    manifest: &Manifest,
    model: &Model,
    variant: &Variant,
    files: &SourceFiles,
) -> Result<Interface, Complaints> {
    let check = |options: &ExportOptions| interface(&model.source, files, options);
    let interface = check(&variant.options).map_err(|error| {
        // A layer's pattern is at fault if the options pass without it and those after it.
        let passes_before = |index: usize| {
            check(&ExportOptions { layers: variant.options.layers[..index].to_vec(), ..variant.options.clone() })
                .is_ok()
        };
        let culprit = variant.layer_spans.iter().enumerate().rfind(|(index, _)| passes_before(*index));
        manifest.locate(culprit.map_or(&variant.span, |(_, span)| span), error)
    })?;
    if let Some(goal) = variant.goal {
        Tuner::prepare(files.clone(), &variant.options, goal).map_err(|error| manifest.locate(&variant.span, error))?;
    }
    let metrics = smoke::tasks::of(&interface).spec().metrics;
    variant.floors.check(metrics).map_err(|error| manifest.locate(&variant.span, error))?;
    Ok(interface)
}

/// What one export would give, if it could be released. Errors call the checkpoint by `name`, not by its place in a cache.
pub fn interface(name: impl Display, files: &SourceFiles, options: &ExportOptions) -> Result<Interface, Error> {
    let named = |error: Error| if files.graphs.len() > 1 { error } else { error.calling(&files.path, &name) };
    let record = modelcut_exporter::preview(files.clone(), options).map_err(named)?;
    let hint = "a label must hold for more than half; give the variant the precision of most layers, and list the rest";
    record.judge_label(options.precision).map_err(|share| match options.layers.is_empty() {
        true => Error::new(&name, share, "release it as fp32"),
        false => Error::of(format!("with these `layers`, {share}"), hint),
    })?;
    if record.interface.max_tokens().is_some() && !has_tokenizer(files.folder())? {
        return Err(Error::new(name, format!("has no {TOKENIZER}"), "`AutoTokenizer.save_pretrained` writes it"));
    }
    Ok(record.interface)
}

/// What one of the manifest's `ships` names.
pub struct Shipped {
    pub target: PackageSpec,
    /// The app that it follows.
    pub app: Option<AppPackage>,
}

pub fn ships(manifest: &Manifest) -> Result<Vec<Shipped>, Complaints> {
    let locate = |ship: &Ship| shipped(manifest, ship).map_err(|error| manifest.locate(&ship.span, error));
    Complaints::gather(manifest.audit.ships.iter().map(locate))
}

fn shipped(manifest: &Manifest, ship: &Ship) -> Result<Shipped, Invalid> {
    if let Some(name) = ship.followed() {
        let folder = ship.project.clone().unwrap_or_else(|| manifest.folder.join("."));
        let advice = "install the app's packages, name its folder as `project`, or write npm:NAME@VERSION";
        let app = AppPackage::of(&folder, name, &manifest.audit.ledger)?;
        let app = app.ok_or((format!("no app here pins {name}"), advice))?;
        return Ok(Shipped { target: app.target.clone(), app: Some(app) });
    }
    let advice = "write a path relative to the manifest, npm:NAME@VERSION or a URL";
    let target = match ship.package.parse::<PackageSpec>()? {
        PackageSpec::Path(path) if manifest.folder.join(&path).exists() => {
            PackageSpec::Path(manifest.folder.join(path))
        }
        PackageSpec::Path(_) => return Err(("there is no such file or folder", advice).into()),
        target => target,
    };
    Ok(Shipped { target, app: None })
}

/// Warns of each version that is written out, and so has stayed behind when the app moved on.
pub fn stale_versions(manifest: &Manifest, ships: &[Shipped]) -> Vec<String> {
    let written = ships.iter().filter(|ship| ship.app.is_none()).filter_map(|ship| match &ship.target {
        PackageSpec::Npm { name, .. } => Some(name),
        _ => None,
    });
    let warning = |name: &String| {
        let app = AppPackage::of(&manifest.folder.join("."), name, &manifest.audit.ledger).ok()??;
        let (shipped, file) = (&app.target, app.file.display());
        ships
            .iter()
            .all(|ship| ship.target != *shipped)
            .then(|| format!("{file} has {shipped}, which is not checked; `npm:{name}` would follow it"))
    };
    BTreeSet::from_iter(written).into_iter().filter_map(warning).collect()
}
