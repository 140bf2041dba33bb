//! The gate on native code: the runtime that the tests run on, and each package that will ship.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use modelcut_artifacts::fetch::Fetcher;
use modelcut_manifests::audit::{Audit, WaiverState};
use modelcut_manifests::ledger::Waiver;
use modelcut_manifests::manifest::{Manifest, Ship};
use modelcut_manifests::release::ModelRecord;
use modelcut_runtime::Sdk;
use modelcut_verify::audit::{Model, Package, Policy, Sources, Target};

use super::Plan;
use super::libraries::VULKAN_FIX;

/// Packages are read once, and judged twice: before the exports, so that a bad pin fails at once, and with them.
pub struct Natives<'a> {
    manifest: &'a Manifest,
    packages: Vec<(Package, Option<&'a Ship>)>,
}

impl<'a> Natives<'a> {
    /// The runtime is the SDK with the user's backend `libraries`.
    pub fn scan(plan: &'a Plan, sdk: &Sdk, libraries: Vec<Package>, fetcher: &Fetcher) -> Result<Self> {
        let (manifest, sources) = (&plan.manifest, Sources::new(fetcher));
        let mut runtime = Package::scan(&Target::Path(sdk.root.clone()), None, &manifest.ledger, &sources)?;
        libraries.into_iter().for_each(|library| runtime.load(library));
        let mut packages = vec![(runtime.renamed(format!("executorch-{}-sdk", manifest.runtime.version)), None)];
        for (ship, target) in plan.ships() {
            let package = Package::scan(target, ship.sha256, &manifest.ledger, &sources)?;
            // Where a file lay on this machine is no part of a release.
            let file_name = if let Target::Path(path) = target { path.file_name() } else { None };
            packages.push(match file_name {
                Some(name) => (package.renamed(name.to_string_lossy()), Some(ship)),
                None => (package, Some(ship)),
            });
        }
        Ok(Self { manifest, packages })
    }

    /// One audit a package, with the artifacts of `models`, which lie under `root`, checked against it.
    pub fn judge(&self, models: &[ModelRecord], root: &Path) -> Result<Vec<Audit>> {
        let mut artifacts = Vec::new();
        for variant in models.iter().flat_map(|model| &model.variants) {
            artifacts.push((Model::read(&root.join(&variant.file), &variant.file)?, variant.untested.is_none()));
        }
        let audit = |(package, ship): &(Package, Option<&Ship>)| Ok(package.audit(&self.policy(*ship, &artifacts))?);
        self.packages.iter().map(audit).collect()
    }

    /// A package that ships answers for every variant; the runtime, only for those that are tested on it.
    fn policy(&self, ship: Option<&Ship>, artifacts: &[(Model, bool)]) -> Policy {
        let manifest = self.manifest;
        let answers_for = |is_tested: bool| is_tested || ship.is_some();
        let variants = manifest.models.iter().flat_map(|model| &model.variants);
        let variants = variants.filter(|variant| answers_for(variant.untested.is_none()));
        let backends: BTreeSet<_> = variants.map(|variant| variant.options.backend).collect();
        let also_required = match ship {
            Some(ship) => ship.required.clone(),
            None => Vec::from_iter((!manifest.backend_libraries.is_empty()).then(|| VULKAN_FIX.to_owned())),
        };
        Policy {
            required: [manifest.required.clone(), also_required].concat(),
            waivers: manifest.waivers.clone(),
            models: artifacts
                .iter()
                .filter(|(_, tested)| answers_for(*tested))
                .map(|(model, _)| model.clone())
                .collect(),
            abis: ship.map(|ship| ship.abis.clone()).unwrap_or_default(),
            release_backends: Some(backends.into_iter().collect()),
            ..Policy::default()
        }
    }
}

/// A waiver that excuses nothing in any package is stale, or misses what it was written for.
pub fn idle_waivers(audits: &[Audit]) -> Vec<String> {
    let records = || audits.iter().flat_map(|audit| &audit.waivers);
    let is_used =
        |waiver: &Waiver| records().any(|record| record.waiver == *waiver && record.state == WaiverState::Used);
    let idle = records().filter(|record| !is_used(&record.waiver));
    let lines = idle.map(|record| format!("the waiver of {} is {}", record.waiver.fix, record.state));
    lines.collect::<BTreeSet<_>>().into_iter().collect()
}
