//! Decides what a release will do, without the network and without writing anything.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use modelcut_manifests::Backend;
use modelcut_manifests::export::{ExportOptions, Interface};
use modelcut_manifests::manifest::{Complaints, Manifest, Model, Ship, Tag, Variant};
use modelcut_manifests::release::TOKENIZER;
use modelcut_manifests::smoke::Floors;
use modelcut_verify::audit::Target;

use super::tag::Destination;

const SUPPLY_A_RUNTIME: &str = r#"the ExecuTorch SDK has no Vulkan backend, and no backend library of the manifest has one
  hint: build ExecuTorch's Vulkan backend as a shared library for this machine, and add it to the manifest:
      [[backend_libraries]]
      path = "libvulkan_backend.so"    # or url = "https://..."
      sha256 = "..."
    or release the variant without running it, by giving it a reason: untested = "CI has no GPU""#;

pub struct Plan {
    pub manifest: Manifest,
    pub destination: Destination,
    /// What each of the manifest's `ships` names.
    targets: Vec<Target>,
}

impl Plan {
    pub fn new(manifest: Manifest, tag: Option<Tag>, out: PathBuf) -> Result<Self> {
        let Some(tag) = tag.or(manifest.tag.clone()) else {
            bail!("{}: names no tag\nhint: add `tag = \"v0.1.0\"` below its version, or pass --tag", manifest.name());
        };
        let targets = Complaints::gather(manifest.ships.iter().map(|ship| target(&manifest, ship)))?;
        Ok(Self { manifest, destination: Destination::new(out, tag), targets })
    }

    pub fn ships(&self) -> impl Iterator<Item = (&Ship, &Target)> {
        self.manifest.ships.iter().zip(&self.targets)
    }

    /// Objects to each variant that is to be tested on a backend that the runner will not have, and says what to do.
    pub fn unrunnable(&self, can_run: impl Fn(Backend) -> bool) -> Vec<String> {
        let mut objections = Vec::new();
        for Model { name, variants, .. } in &self.manifest.models {
            let tested = variants.iter().filter(|variant| variant.untested.is_none()).map(|variant| &variant.options);
            let stranded = tested.filter(|options| !can_run(options.backend));
            objections.extend(stranded.map(|it| format!("{name} {} {} cannot be tested", it.backend, it.precision)));
        }
        objections.extend((!objections.is_empty()).then(|| SUPPLY_A_RUNTIME.to_owned()));
        objections
    }

    /// Finds, in a moment, whatever an export of `model` would refuse, and shows it at its line.
    ///
    /// Returns the interface of each variant. A GPU budget may have shortened a decoder's prefill chunk.
    pub fn check(&self, model: &Model, checkpoint: &Path) -> Result<Vec<Interface>, Complaints> {
        let check = |variant: &Variant| {
            if !checkpoint.join(TOKENIZER).is_file() {
                let complaint = format!("the model has no {TOKENIZER}; `AutoTokenizer.save_pretrained` writes it");
                return Err(self.manifest.locate(&variant.span, complaint));
            }
            let interface = self.check_options(model, variant, checkpoint)?;
            check_floors(variant.floors, &interface).map_err(|error| self.manifest.locate(&variant.span, error))?;
            Ok(interface)
        };
        model.variants.iter().map(check).collect()
    }

    fn check_options(&self, model: &Model, variant: &Variant, checkpoint: &Path) -> Result<Interface, Complaints> {
        modelcut_exporter::check(checkpoint, &variant.options).map_err(|error| {
            // A layer's pattern is at fault if the options pass without it and those after it.
            let passes_before = |index: usize| {
                let layers = variant.options.layers[..index].to_vec();
                modelcut_exporter::check(checkpoint, &ExportOptions { layers, ..variant.options.clone() }).is_ok()
            };
            let culprit = variant.layer_spans.iter().enumerate().rfind(|(index, _)| passes_before(*index));
            // People know a model by its id, not by its place in the cache.
            let error = error.to_string().replace(&checkpoint.display().to_string(), &model.source.to_string());
            self.manifest.locate(culprit.map_or(&variant.span, |(_, span)| span), error)
        })
    }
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
