//! Arguments of the commands that run a bundle's artifacts.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Result, bail, ensure};
use modelcut_audit::binary::Abi;
use modelcut_audit::{Package, PackageSpec, Sources};
use modelcut_bundle::Bundle;
use modelcut_fetch::{Cache, Fetcher};
use modelcut_manifests::document::suggest;
use modelcut_manifests::ledger::Ledger;
use modelcut_manifests::manifest::Manifest;
use modelcut_manifests::release::{ModelRecord, Release, VariantRecord};
use modelcut_manifests::runtime::{LitertPin, WheelSource, Wheels};
use modelcut_manifests::{Precision, RuntimeKind, Target};
use modelcut_runtime::{Executor, Lack, Runtime};

use super::built::GivenBuilds;
use super::library::LibraryOption;
use crate::pipeline::Executors;
use crate::pipeline::libraries::{self, VULKAN_FIX};
use crate::summary;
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
    pub backend: Option<Target>,
    /// Only variants of this precision
    #[arg(long)]
    precision: Option<Precision>,
    /// Where to run it: `sdk`, or an app's Android libraries as `verify` names them, whose code is then run [default: sdk]
    #[arg(long, value_name = "TARGET")]
    on: Vec<On>,
    /// Only that package's libraries for this ABI, such as arm64-v8a, which is emulated if need be
    #[arg(long, requires = "on")]
    abi: Option<String>,
    /// Take a wheel that the bundle pins, ExecuTorch's or LiteRT-LM's, from this file and not through pip; may be repeated
    #[arg(long, value_name = "WHEEL")]
    sdk: Vec<PathBuf>,
    /// Run on what this manifest's [runtime] and [litert_lm] pin, to try a published bundle before moving a pin
    #[arg(long, value_name = "MANIFEST", conflicts_with_all = ["sdk", "folders"])]
    pin: Option<PathBuf>,
    /// A host build that `modelcut runtime build` wrote, such as dist/runtime/NAME/host
    #[arg(long = "runtime", value_name = "FOLDER")]
    folders: Vec<PathBuf>,
    /// A library with a backend that the SDK lacks, as PATH or URL. Add #sha256=DIGEST unless the bundle records it
    #[arg(long = "backend-library", value_name = "LIBRARY")]
    libraries: Vec<LibraryOption>,
}

/// Where a bundle's files are run.
#[derive(Clone, PartialEq, Eq)]
enum On {
    /// The runtime that the bundle was released on.
    Sdk,
    Package(PackageSpec),
}

impl FromStr for On {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().eq_ignore_ascii_case("sdk") { Ok(Self::Sdk) } else { text.parse().map(Self::Package) }
    }
}

/// What was asked for: the runtime that a bundle was released on, built for this machine, and the packages' own.
pub struct BundleRuntime<'a> {
    pub executors: Executors,
    /// The fixes that the given backend libraries lack. Only a release is refused for that.
    pub warnings: Vec<String>,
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
            let names = all.iter().map(|model| &*model.name);
            ensure!(!models.is_empty(), "{path}: no model is named `{name}`\nhint: {}", suggest(name, names));
        }
        let offered: Vec<String> =
            models.iter().flat_map(|model| model.variants.iter().map(|it| model.label(it))).collect();
        for model in &mut models {
            model.variants.retain(|it| self.backend.is_none_or(|backend| backend == it.backend));
            model.variants.retain(|it| self.precision.is_none_or(|precision| precision == it.precision));
        }
        models.retain(|model| !model.variants.is_empty());
        ensure!(!models.is_empty(), "{path}: no variant matches\nhint: the bundle has [{}]", offered.join(", "));
        Ok(models)
    }

    /// Only what the chosen variants need is fetched and compiled.
    pub fn runtimes<'a>(&self, bundle: &'a Bundle, terminal: &Terminal) -> Result<BundleRuntime<'a>> {
        let (release, cache) = (bundle.release(), Cache::from_env()?);
        let fetcher = Fetcher::new(&cache, terminal);
        let mut runtimes = if self.on.is_empty() || self.on.contains(&On::Sdk) {
            self.own(bundle, &fetcher, terminal)?
        } else {
            let is_for_sdk = !self.sdk.is_empty() || self.pin.is_some() || !self.libraries.is_empty();
            ensure!(!is_for_sdk, "--on: --sdk, --pin and --backend-library are for the SDK\nhint: add `--on sdk`");
            BundleRuntime { executors: Executors::default(), warnings: Vec::new(), no_llama: None, release }
        };
        self.abi.iter().try_for_each(|abi| Abi::check_name(abi))?;
        for on in &self.on {
            let On::Package(target) = on else { continue };
            let package = Package::scan(target, None, &Ledger::load(&[])?, &Sources::new(&fetcher))?;
            runtimes.executors.host(&package, self.abi.as_slice(), &fetcher)?;
        }
        Ok(runtimes)
    }

    /// For a command whose results are of one runtime.
    pub fn one_runtime<'a>(&self, bundle: &'a Bundle, terminal: &Terminal) -> Result<BundleRuntime<'a>> {
        ensure!(self.on.len() <= 1, "--on: this command takes one\nhint: run it once for each");
        let runtimes = self.runtimes(bundle, terminal)?;
        let reasons = summary::not_hosted(&runtimes.executors.shipped);
        ensure!(
            runtimes.executors.all().next().is_some(),
            "--on: nothing of it can run here\n{reasons}\nhint: leave --on out, to run on the SDK"
        );
        Ok(runtimes)
    }

    fn own<'a>(&self, bundle: &'a Bundle, fetcher: &Fetcher, terminal: &Terminal) -> Result<BundleRuntime<'a>> {
        let release = bundle.release();
        let libraries =
            self.libraries.iter().map(|library| library.fetch(release, fetcher)).collect::<Result<Vec<_>>>()?;
        let given = GivenBuilds::open(&self.folders)?;
        let llama = given.of(RuntimeKind::LlamaCpp, release, terminal);
        let built_llama = llama.as_ref().ok().copied().flatten();
        let models = self.models(bundle)?;
        let uses = |kind| models.iter().flat_map(|model| &model.variants).any(|variant| variant.backend.is_on(kind));
        let first = if uses(RuntimeKind::Executorch) {
            self.executorch(&given, release, fetcher, terminal)?
        } else {
            Runtime::empty()?
        };
        let litert = uses(RuntimeKind::LitertLm).then(|| self.litert(release)).transpose()?;
        let mut runtime = first.with_llama(built_llama, fetcher)?.with_litert(litert.as_ref(), fetcher)?;

        let required = release.audits.iter().take(1).flat_map(|audit| &audit.required).map(String::as_str);
        let required: BTreeSet<&str> = required.chain([VULKAN_FIX]).collect();
        let mut warnings = Vec::new();
        for library in &libraries {
            library.add_to(&mut runtime);
            let lack = |fix: &&str| Some(format!("{}: {fix} is {}", library.record.name, library.lacks(fix)?));
            warnings.extend(required.iter().filter_map(lack));
        }
        warnings.iter().for_each(|warning| terminal.note(format!("warning: {warning}")));
        let executors = Executors { own: Some(runtime), ..Executors::default() };
        Ok(BundleRuntime { executors, warnings, no_llama: llama.err(), release })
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
                manifest.smoke_build(RuntimeKind::Executorch).is_none(),
                "{}: it builds ExecuTorch from source, and --pin takes only an SDK\n\
                 hint: build it with `modelcut runtime build`, and pass its folder with --runtime",
                path.display()
            );
            return Ok(Runtime::build(&manifest.runtime, fetcher)?);
        }
        if let Some(built) = given.of(RuntimeKind::Executorch, release, terminal)? {
            let recorded = release.smoke_build(RuntimeKind::Executorch);
            let add_ons = recorded.into_iter().flat_map(|build| libraries::add_ons(&build.audit));
            return Ok(Runtime::from_source(built, fetcher)?.with_add_ons(add_ons));
        }
        let mut pin = release.runtime.pin.clone();
        self.choose_source(&mut pin.sdk, false);
        Ok(Runtime::build(&pin, fetcher)?)
    }

    fn litert(&self, release: &Release) -> Result<LitertPin> {
        if let Some(path) = &self.pin {
            return Ok(Manifest::read(path)?.litert_lm);
        }
        let mut pin = release.runtime.litert_lm.clone().unwrap_or_default();
        self.choose_source(&mut pin.sdk, true);
        Ok(pin)
    }

    /// Never the bundle's choice. A wheel's name begins with its project's.
    fn choose_source(&self, wheels: &mut Wheels, is_litert: bool) {
        let prefix = LitertPin::DISTRIBUTION.replace('-', "_");
        let is_meant =
            |path: &&PathBuf| path.file_name().unwrap_or_default().to_string_lossy().starts_with(&prefix) == is_litert;
        let source = self.sdk.iter().find(is_meant).cloned().map_or(WheelSource::Pip, WheelSource::Path);
        wheels.values_mut().for_each(|wheel| wheel.source = source.clone());
    }
}

impl BundleRuntime<'_> {
    /// What will run the variant, or why nothing can.
    pub fn require(&self, variant: &VariantRecord) -> Result<&dyn Executor> {
        let (file, backend) = (&variant.file, variant.backend);
        self.executors.require_driver(backend, "or choose --backend xnnpack")?;
        if let Some(executor) = self.executors.first_for(backend) {
            return Ok(executor);
        }
        if let Some(hosted) = self.executors.hosted.first() {
            let lack = hosted.lacks(backend).unwrap_or(Lack::Backend);
            bail!("{file}: cannot run on {}, as {lack}\nhint: choose another --backend", hosted.name(backend));
        }
        if backend.is_on(RuntimeKind::LlamaCpp) {
            let hint =
                "needs llama.cpp\nhint: build it with `modelcut runtime build`, and pass its folder with --runtime";
            bail!("{file}: {}", self.no_llama.as_ref().map_or(hint.to_owned(), ToString::to_string));
        }
        let libraries = self.release.runtime.backend_libraries.iter().map(|it| format!("{} ({})", it.name, it.sha256));
        let packages = variant.runs.iter().skip(1).filter(|run| run.smoke.is_some()).map(|run| run.runtime.clone());
        let recorded: String = libraries.chain(packages).map(|it| format!("\n  it was released with {it}")).collect();
        bail!(
            "{file}: needs a {backend} backend, which the ExecuTorch SDK lacks{recorded}\n\
             hint: name a package that has one with --on, or a library with --backend-library, or choose --backend xnnpack"
        )
    }
}
