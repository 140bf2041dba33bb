//! Arguments of the commands that run a bundle's artifacts.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use modelcut_artifacts::bundle::Bundle;
use modelcut_artifacts::fetch::{Cache, Fetcher};
use modelcut_manifests::document::suggest;
use modelcut_manifests::manifest::Manifest;
use modelcut_manifests::recipe::Role;
use modelcut_manifests::release::{ModelRecord, Release, VariantRecord};
use modelcut_manifests::runtime::WheelSource;
use modelcut_manifests::{Backend, Precision};
use modelcut_runtime::Runtime;

use super::built::{BuiltOption, GivenBuilds};
use super::library::LibraryOption;
use crate::pipeline::libraries::{self, Library, VULKAN_FIX};
use crate::terminal::Terminal;

#[derive(clap::Args)]
pub struct BundleChoice {
    /// A release's folder or zip
    bundle: PathBuf,
    /// Only the model of this name
    #[arg(long)]
    model: Option<String>,
    /// Only variants for this backend
    #[arg(long)]
    pub backend: Option<Backend>,
    /// Only variants of this precision
    #[arg(long)]
    precision: Option<Precision>,
    /// Take the ExecuTorch wheel that the bundle pins from this file, not through pip
    #[arg(long, value_name = "WHEEL")]
    sdk: Option<PathBuf>,
    /// Run on the ExecuTorch that this manifest's [runtime] pins, to try a published bundle before moving that pin
    #[arg(long, value_name = "MANIFEST", conflicts_with_all = ["sdk", "folders"])]
    pin: Option<PathBuf>,
    #[command(flatten)]
    built: BuiltOption,
    /// A library with a backend that the SDK lacks, as PATH or URL. Add #sha256=DIGEST unless the bundle records it
    #[arg(long = "backend-library", value_name = "LIBRARY")]
    libraries: Vec<LibraryOption>,
}

/// The runtime that a bundle was released on, built for this machine, with the backend libraries that were given.
pub struct BundleRuntime<'a> {
    pub runtime: Runtime,
    /// The fixes that those libraries lack. Only a release is refused for that.
    pub warnings: Vec<String>,
    libraries: Vec<Library>,
    /// Why there is no llama.cpp. It matters only once a GGUF variant is to run.
    no_llama: Option<anyhow::Error>,
    release: &'a Release,
}

impl BundleChoice {
    /// Checks every hash before anything is run.
    pub fn open(&self, terminal: &Terminal) -> Result<Bundle> {
        Ok(Bundle::open(&self.bundle, terminal)?)
    }

    /// The chosen models with their chosen variants: at least one of each.
    pub fn models(&self, bundle: &Bundle) -> Result<Vec<ModelRecord>> {
        let (all, path) = (&bundle.release().models, self.bundle.display());
        let mut models = all.clone();
        if let Some(name) = &self.model {
            models.retain(|model| model.name.eq_ignore_ascii_case(name));
            if models.is_empty() {
                bail!(
                    "{path}: no model is named `{name}`\nhint: {}",
                    suggest(name, all.iter().map(|model| &*model.name))
                );
            }
        }
        let offered: Vec<String> =
            models.iter().flat_map(|model| model.variants.iter().map(|it| model.label(it))).collect();
        models.iter_mut().for_each(|model| model.variants.retain(|variant| self.wants(variant)));
        models.retain(|model| !model.variants.is_empty());
        if models.is_empty() {
            bail!("{path}: no variant matches\nhint: the bundle has [{}]", offered.join(", "));
        }
        Ok(models)
    }

    fn wants(&self, variant: &VariantRecord) -> bool {
        self.backend.is_none_or(|backend| backend == variant.backend)
            && self.precision.is_none_or(|precision| precision == variant.precision)
    }

    /// Only what the chosen variants need is fetched and compiled.
    pub fn runtime<'a>(&self, bundle: &'a Bundle, terminal: &Terminal) -> Result<BundleRuntime<'a>> {
        let (release, cache) = (bundle.release(), Cache::from_env()?);
        let fetcher = Fetcher::new(&cache, terminal);
        let libraries =
            self.libraries.iter().map(|library| library.fetch(release, &fetcher)).collect::<Result<Vec<_>>>()?;
        let given = self.built.open()?;
        let llama = given.of(Role::LlamaCpp, release, terminal);
        let built_llama = llama.as_ref().ok().copied().flatten();
        let is_pte = |variant: &VariantRecord| Role::of(variant.backend) == Role::Executorch;
        let mut runtime = if self.models(bundle)?.iter().flat_map(|model| &model.variants).any(is_pte) {
            self.executorch(&given, release, &fetcher, terminal)?.with_llama(built_llama, &fetcher)?
        } else {
            Runtime::of_llama(built_llama, &fetcher)?
        };

        let required = release.audits.iter().take(1).flat_map(|audit| &audit.required).map(String::as_str);
        let required: BTreeSet<&str> = required.chain([VULKAN_FIX]).collect();
        let mut warnings = Vec::new();
        for library in &libraries {
            library.add_to(&mut runtime);
            let lack = |fix: &&str| Some(format!("{}: {fix} is {}", library.record.name, library.lacks(fix)?));
            warnings.extend(required.iter().filter_map(lack));
        }
        warnings.iter().for_each(|warning| terminal.note(format!("warning: {warning}")));
        Ok(BundleRuntime { runtime, warnings, libraries, no_llama: llama.err(), release })
    }

    fn executorch(
        &self,
        given: &GivenBuilds,
        release: &Release,
        fetcher: &Fetcher,
        terminal: &Terminal,
    ) -> Result<Runtime> {
        if let Some(path) = &self.pin {
            let manifest = Manifest::read(path)?;
            ensure!(
                manifest.smoke_build(Role::Executorch).is_none(),
                "{}: it builds ExecuTorch from source, and --pin takes only an SDK\n\
                 hint: build it with `modelcut runtime build`, and pass its folder with --runtime",
                path.display()
            );
            return Ok(Runtime::build(&manifest.runtime, fetcher)?);
        }
        if let Some(built) = given.of(Role::Executorch, release, terminal)? {
            return Ok(Runtime::from_source(built, fetcher)?);
        }
        let mut pin = release.runtime.pin.clone();
        for wheel in pin.sdk.values_mut() {
            wheel.source = self.sdk.clone().map_or(WheelSource::Pip, WheelSource::Path);
        }
        Ok(Runtime::build(&pin, fetcher)?)
    }
}

impl BundleRuntime<'_> {
    pub fn can_run(&self, variant: &VariantRecord) -> bool {
        if variant.backend == Backend::Gguf {
            return self.runtime.llama.is_some();
        }
        // With `--pin`, an SDK takes the place of the release's own build.
        let built = self.release.smoke_build(Role::Executorch).filter(|_| self.runtime.record.build.is_some());
        libraries::can_run(variant.backend, &self.libraries)
            || built.is_some_and(|build| libraries::has_backend(&build.audit, variant.backend))
    }

    pub fn require(&self, variant: &VariantRecord) -> Result<()> {
        if variant.backend == Backend::Gguf && self.runtime.llama.is_none() {
            let hint =
                "needs llama.cpp\nhint: build it with `modelcut runtime build`, and pass its folder with --runtime";
            bail!("{}: {}", variant.file, self.no_llama.as_ref().map_or(hint.to_owned(), ToString::to_string));
        }
        let recorded = self.release.runtime.backend_libraries.iter();
        let recorded: String =
            recorded.map(|it| format!("\n  it was released with {} ({})", it.name, it.sha256)).collect();
        ensure!(
            self.can_run(variant),
            "{}: needs a {} backend, which the ExecuTorch SDK lacks{recorded}\n\
             hint: pass a library that has one with --backend-library, or choose --backend xnnpack",
            variant.file,
            variant.backend
        );
        Ok(())
    }
}
