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

/// Packages are read once, and judged twice: before the exports, so that a bad pin fails at once, and with them.
pub struct Natives<'a> {
    manifest: &'a Manifest,
    packages: Vec<(Package, Option<&'a Ship>)>,
}

impl<'a> Natives<'a> {
    pub fn scan(plan: &'a Plan, sdk: &Sdk, fetcher: &Fetcher) -> Result<Self> {
        let (manifest, sources) = (&plan.manifest, Sources::new(fetcher));
        let runtime = Package::scan(&Target::Path(sdk.root.clone()), None, &manifest.ledger, &sources)?;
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

    /// One audit a package. Each of the artifacts of `models`, which lie under `root`, is checked against each.
    pub fn judge(&self, models: &[ModelRecord], root: &Path) -> Result<Vec<Audit>> {
        let manifest = self.manifest;
        let variants = manifest.models.iter().flat_map(|model| &model.variants);
        let backends: BTreeSet<_> = variants.map(|variant| variant.options.backend).collect();
        let files = models.iter().flat_map(|model| &model.variants).map(|variant| &variant.file);
        let mut policy = Policy {
            waivers: manifest.waivers.clone(),
            models: files.map(|file| Model::read(&root.join(file), file)).collect::<Result<_, _>>()?,
            release_backends: Some(backends.into_iter().collect()),
            ..Policy::default()
        };
        let mut audits = Vec::new();
        for (package, ship) in &self.packages {
            policy.required =
                manifest.required.iter().chain(ship.iter().flat_map(|ship| &ship.required)).cloned().collect();
            policy.abis = ship.map(|ship| ship.abis.clone()).unwrap_or_default();
            audits.push(package.audit(&policy)?);
        }
        Ok(audits)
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
