//! The user's own backend libraries: pinned, read by the audit, and only then given to the runner.

use anyhow::{Result, ensure};
use modelcut_audit::{EXECUTORCH, Package, PackageSpec, Policy, Sources};
use modelcut_fetch::{Fetched, Fetcher};
use modelcut_manifests::audit::{Audit, Verdict};
use modelcut_manifests::ledger::Ledger;
use modelcut_manifests::runtime::{LibraryRecord, Platform};
use modelcut_manifests::{Digest, Location, Target};
use modelcut_runtime::Runtime;

/// Without it a Vulkan backend gives zeros on some phones and right answers here, so no manifest can leave it out.
pub const VULKAN_FIX: &str = "executorch-22147";

/// A copy in the cache, so that the bytes that were hashed and audited are the ones that run.
pub struct Library {
    file: Fetched,
    pub record: LibraryRecord,
    /// What it is and holds, by itself.
    pub findings: Audit,
    /// The targets that it adds to the SDK's.
    pub add_ons: Vec<Target>,
}

impl Library {
    /// Gets a library for this machine, which must have the digest `pin` if there is one.
    ///
    /// Also gives its scan, for an audit of the runtime as a whole.
    pub fn fetch(
        source: &Location,
        pin: Option<Digest>,
        ledger: &Ledger,
        fetcher: &Fetcher,
    ) -> Result<(Self, Package)> {
        let file = match source {
            Location::Path(path) => fetcher.file(path)?,
            Location::Url(url) => fetcher.url(url, pin)?,
        };
        let (shown, sha256) = (source.to_string(), file.sha256);
        source.check_pin(sha256, pin)?;
        let name = shown.rsplit('/').next().unwrap_or_default().to_owned();
        let scanned = Package::scan(&PackageSpec::Path(file.path.clone()), None, ledger, &Sources::new(fetcher))?;
        let findings = scanned.audit(&Policy::default())?;

        let hint = "name a shared library for this machine; a phone's belongs under [[audit.ships]]";
        let abis: Vec<&str> =
            findings.binaries.iter().filter(|binary| binary.sha256 == sha256).map(|binary| &*binary.abi).collect();
        ensure!(!abis.is_empty(), "{shown}: is not itself a library\nhint: {hint}");
        ensure!(
            Platform::host().is_some_and(|host| abis.contains(&&*host.to_string())),
            "{shown}: is built for {}, which this machine cannot load\nhint: {hint}",
            abis.join(", ")
        );
        let scanned = scanned.renamed(&name);
        Ok((Self { file, record: LibraryRecord { name, sha256 }, add_ons: add_ons(&findings), findings }, scanned))
    }

    pub fn add_to(&self, runtime: &mut Runtime) {
        let Some(executorch) = &mut runtime.executorch else { return };
        executorch.backends.push(self.file.path.clone());
        executorch.add_ons.extend(&self.add_ons);
        runtime.record.backend_libraries.push(self.record.clone());
    }

    /// The verdict on a fix, if it is against the library. Alone, it leaves the core's fixes unknown and is no worse.
    pub fn lacks(&self, fix: &str) -> Option<Verdict> {
        let bar = if fix == VULKAN_FIX { Verdict::Unknown } else { Verdict::Missing };
        self.findings.checks.get(fix).copied().filter(|verdict| *verdict >= bar)
    }
}

/// The targets that the SDK lacks, and whose delegates `audit` found.
pub fn add_ons(audit: &Audit) -> Vec<Target> {
    let held: Vec<_> = audit.binaries.iter().flat_map(|binary| binary.backends_of(EXECUTORCH)).collect();
    Target::ALL.iter().copied().filter(|it| it.is_add_on() && held.iter().any(|name| *name == it.name())).collect()
}
