//! The gate on native code: the runtime that the tests run on, and each package that will ship.

use std::collections::BTreeSet;
use std::env;
use std::path::Path;

use anyhow::{Context, Result};
use modelcut_audit::{Exposure, Loader, Model, Package, PackageSpec, Policy, Sources};
use modelcut_io::disk::Scratch;
use modelcut_manifests::export::PROJECTOR;
use modelcut_manifests::manifest::{LibraryPin, Manifest, Ship};
use modelcut_manifests::recipe::{BuildTarget, HOST, Recipe};
use modelcut_manifests::release::TOKENIZER;
use modelcut_manifests::runtime::{LitertPin, Platform};
use modelcut_manifests::{RuntimeKind, Target};
use modelcut_runtime::{Sdk, litert};

use super::builds::{self, Builds};
use crate::pipeline::Run;
use crate::pipeline::libraries::{self, Library, VULKAN_FIX};

/// Packages are read once, and judged twice: before the exports, so that a bad pin fails at once, and with them.
pub struct NativeCode<'a> {
    manifest: &'a Manifest,
    /// The user's backend libraries. With the SDK, they are the runtime.
    pub libraries: Vec<Library>,
    pub builds: Builds<'a>,
    /// The targets that a runtime which was built from source has beyond the SDK's.
    pub built_add_ons: Vec<Target>,
    /// The runtime, and then what ships.
    packages: Vec<(Package, Option<Ship>)>,
}

impl<'a> NativeCode<'a> {
    /// Gets the runtime, and requires the manifest's fixes of it and of the packages that `ship`.
    pub fn audit(run: &mut Run<'a>, ship: Vec<Package>) -> Result<Self> {
        let (manifest, fetcher) = (&run.plan.manifest, run.fetcher);
        let fetch = |pin: &LibraryPin| Library::fetch(&pin.source, Some(pin.sha256), &manifest.audit.ledger, fetcher);
        let (libraries, scans): (Vec<_>, Vec<_>) =
            manifest.backend_libraries.iter().map(fetch).collect::<Result<_>>()?;
        // A share needs only what its tests run on.
        let is_whole = run.plan.share.is_none();
        let is_wanted = |it: &Recipe, target: &BuildTarget| is_whole || it.smoke.is_some() && target.name == HOST;
        let builds = Builds::make(manifest, is_wanted, fetcher)?;
        builds.admit(run)?;
        let built_add_ons = builds.host(RuntimeKind::Executorch).map(|build| libraries::add_ons(&build.audit));
        let mut native = Self {
            manifest,
            libraries,
            builds,
            built_add_ons: built_add_ons.unwrap_or_default(),
            packages: Vec::new(),
        };
        // Whether a package that ships can be hosted shows only after its audit.
        let may_run = |backend: Target| native.runs(backend) || !ship.is_empty();
        run.outcome.admit(run.plan.unrunnable(None, may_run))?;

        let Self { builds, packages, .. } = &mut native;
        let mut litert = manifest.litert().map(|pin| scan_litert(run, pin)).transpose()?;
        let first = litert.take_if(|_| manifest.runtime_name() == RuntimeKind::LitertLm);
        let mut runtime = first.map_or_else(|| scan_runtime(run, builds), Ok)?;
        scans.into_iter().chain(litert).for_each(|library| runtime.load(library));
        packages.push((runtime, None));
        packages.extend(ship.into_iter().zip(manifest.audit.ships.iter().cloned().map(Some)));
        for build in builds.targets.iter().filter(|build| build.is_packed()) {
            packages.push((builds::scan(manifest, &build.built, fetcher)?, Some(Ship::default())));
        }
        for (package, _) in packages {
            let own = builds.targets.iter().map(|build| &build.built.receipt);
            manifest.audit.receipts.iter().chain(own).for_each(|receipt| package.trust_if_recorded(receipt));
        }
        native.judge(run)?;
        Ok(native)
    }

    /// The packages of the manifest's `[[audit.ships]]`.
    pub fn shipped(&self) -> impl Iterator<Item = (&Package, &Ship)> {
        self.packages.iter().skip(1).map(|(package, _)| package).zip(&self.manifest.audit.ships)
    }

    /// A gate: requires of each package its fixes, and what the artifacts that have been made so far need of it.
    pub fn judge(&self, run: &mut Run) -> Result<()> {
        let (root, mut artifacts) = (run.draft.root(), Vec::new());
        let read =
            |file: &str| Model::read_known(&root.join(file), file, run.draft.files().get(file).map(|it| it.sha256));
        for model in &run.outcome.models {
            for variant in &model.variants {
                let is_run = self.tests(variant.backend, &variant.untested);
                artifacts.push((read(&variant.file)?, is_run));
                for (name, path) in variant.parts() {
                    artifacts.push((read(&path)?, is_run && name != PROJECTOR));
                }
            }
            // The app reads it with the library that it ships, also on systems that cannot be hosted.
            let tokenizer = model.file(TOKENIZER);
            if model.variants.iter().any(|it| !it.backend.format().holds_tokenizer()) && root.join(&tokenizer).exists()
            {
                artifacts.push((read(&tokenizer)?, false));
            }
        }
        let shipped = || self.packages.iter().filter(|(_, ship)| ship.is_some()).map(|(package, _)| package);
        let audit = |(package, ship): &(Package, Option<Ship>)| {
            let mut policy = self.policy(ship.as_ref(), &artifacts);
            policy.models.retain(|model| match model.loader {
                Loader::Executorch if ship.is_none() => true,
                // The smoke test loads it there, which settles what no string can.
                Loader::LitertLm if ship.is_none() => false,
                // An app may take a runtime from another of its packages, but must take it from one.
                Loader::Executorch | Loader::LlamaCpp | Loader::LitertLm => {
                    package.may_load(model) || (ship.is_some() && !shipped().any(|it| it.may_load(model)))
                }
                // It may tokenize by itself.
                Loader::Tokenizer => package.may_load(model),
            });
            package.audit(&policy)
        };
        run.outcome.admit_audits(self.packages.iter().map(audit).collect::<Result<_, _>>()?)
    }

    /// Whether such a variant is tested on the runtime, and not only on what ships.
    fn tests(&self, backend: Target, untested: &Option<String>) -> bool {
        untested.is_none() && self.runs(backend)
    }

    fn runs(&self, backend: Target) -> bool {
        let mut add_ons = self.libraries.iter().flat_map(|library| &library.add_ons).chain(&self.built_add_ons);
        !backend.is_add_on() || add_ons.any(|&it| it == backend)
    }

    /// A package that ships answers for every variant, and needs the fixes whose lack could hurt one.
    /// The runtime answers only for those that are tested on it, and needs every fix.
    fn policy(&self, ship: Option<&Ship>, artifacts: &[(Model, bool)]) -> Policy {
        let manifest = self.manifest;
        let answers_for = |is_tested: bool| is_tested || ship.is_some();
        let variants = manifest.variants().filter(|it| answers_for(self.tests(it.options.backend, &it.untested)));
        let backends: BTreeSet<_> = variants.map(|variant| variant.options.backend).collect();
        let required = match ship {
            Some(ship) => ship.required.clone(),
            None => {
                let is_users =
                    !manifest.backend_libraries.is_empty() || self.builds.host(RuntimeKind::Executorch).is_some();
                let of_recipe = manifest.smoke_build(manifest.runtime_name()).into_iter().flat_map(|it| &it.required);
                let named = manifest.audit.required.iter().chain(of_recipe).cloned();
                named.chain(is_users.then(|| VULKAN_FIX.to_owned())).collect()
            }
        };
        let models = artifacts.iter().filter(|(_, is_tested)| answers_for(*is_tested));
        Policy {
            required,
            exposure: ship.map(|ship| Exposure {
                fixes: manifest.audit.required.clone(),
                files: manifest.planned_files().collect(),
                abis: ship.abis.clone(),
                is_provisional: true,
            }),
            waivers: manifest.audit.waivers.clone(),
            models: models.map(|(model, _)| model.clone()).collect(),
            // No other check would notice a package that holds no runtime at all, if another has what the files need.
            needs_runtime: ship.is_some(),
            release_backends: Some(backends.into_iter().collect()),
            ..Policy::default()
        }
    }
}

/// What the smoke tests run on. A bundle's audits always begin with it, even where there is nothing to audit.
fn scan_runtime(run: &Run, builds: &Builds) -> Result<Package> {
    let manifest = &run.plan.manifest;
    if let Some(build) = builds.host(manifest.runtime_name()) {
        return builds::scan(manifest, &build.built, run.fetcher);
    }
    let Some(pin) = manifest.sdk() else {
        return scan(run, Scratch::within(&env::temp_dir())?.path(), "no runtime".to_owned());
    };
    let platform =
        Platform::host().context("ExecuTorch has no SDK for this machine\nhint: release on Linux or macOS")?;
    run.terminal.note(format!("Auditing ExecuTorch {}", pin.version));
    scan(run, &Sdk::fetch(pin, platform, run.fetcher)?.root, format!("executorch-{}-sdk", pin.version))
}

fn scan_litert(run: &Run, pin: &LitertPin) -> Result<Package> {
    run.terminal.note(format!("Auditing {pin}"));
    scan(run, &litert::library(pin, run.fetcher)?, format!("{}-{}", LitertPin::DISTRIBUTION, pin.version))
}

fn scan(run: &Run, path: &Path, name: String) -> Result<Package> {
    let (target, ledger) = (PackageSpec::Path(path.to_owned()), &run.plan.manifest.audit.ledger);
    Ok(Package::scan(&target, None, ledger, &Sources::new(run.fetcher))?.renamed(name))
}
