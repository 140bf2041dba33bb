//! All that a command can run files on: the release's own runtime, and the libraries of the packages that it names.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use modelcut_audit::Package;
use modelcut_fetch::Fetcher;
use modelcut_manifests::Target;
use modelcut_manifests::release::ShippedRecord;
use modelcut_manifests::runtime::LibraryRecord;
use modelcut_runtime::android::{Hosted, Processor};
use modelcut_runtime::{Executor, Lack, Runtime};
use modelcut_smoke as smoke;

const NO_RUNTIME: &str = "no ExecuTorch was found in it, and only that can be hosted";
const ONLY_EMULATED: &str = "it would be emulated, which is slow; `modelcut smoke` does that with --on and --abi";

#[derive(Default)]
pub struct Executors {
    pub own: Option<Runtime>,
    pub hosted: Vec<Hosted>,
    /// Every runtime of those packages, hosted or not.
    pub shipped: Vec<ShippedRecord>,
}

impl Executors {
    /// Hosts what `package` has for `abis`, or for any if there are none. This runs its code.
    ///
    /// A processor is emulated only if nothing of the package runs without that.
    pub fn host(&mut self, package: &Package, abis: &[String], fetcher: &Fetcher) -> Result<()> {
        let (name, mut runtimes) = (&package.target.name, package.runtimes());
        runtimes.retain(|runtime| abis.is_empty() || abis.iter().any(|abi| runtime.is_for(abi)));
        if runtimes.is_empty() {
            let reason = if abis.is_empty() {
                NO_RUNTIME.to_owned()
            } else {
                format!("it has no ExecuTorch for {}", abis.join(" or "))
            };
            self.shipped.push(ShippedRecord { not_hosted: Some(reason), ..ShippedRecord::of(name, None) });
        }
        // An Apple framework comes in several parts, which get one record.
        let mut seen = BTreeSet::new();
        runtimes.retain(|runtime| Processor::of(&runtime.abi()).is_ok() || seen.insert(runtime.abi()));
        runtimes.sort_by_key(|runtime| !Processor::of(&runtime.abi()).is_ok_and(Processor::is_native));
        let mut runs_natively = false;
        for runtime in &runtimes {
            let libraries = runtime.files().map(|(name, sha256)| LibraryRecord { name: name.to_owned(), sha256 });
            let mut record = ShippedRecord::of(name, Some(runtime.abi()));
            record.libraries = libraries.collect();
            if self.shipped.iter().any(|other| other.name == record.name) {
                record.name += &format!(" (build {})", self.shipped.len() + 1);
            }
            let hosting = match Processor::of(&runtime.abi()) {
                Ok(processor) if runs_natively && !processor.is_native() => Err(ONLY_EMULATED.to_owned()),
                _ => smoke::host(runtime, &record.name, fetcher)?,
            };
            match hosting {
                Ok(hosted) => {
                    runs_natively |= hosted.emulator().is_none();
                    (record.emulator, record.own_tokenizer) = (hosted.emulator(), hosted.has_tokenizer());
                    self.hosted.push(hosted);
                }
                Err(reason) => record.not_hosted = Some(reason),
            }
            self.shipped.push(record);
        }
        Ok(())
    }

    pub fn all(&self) -> impl Iterator<Item = &dyn Executor> {
        let own = self.own.iter().map(|own| own as &dyn Executor);
        own.chain(self.hosted.iter().map(|hosted| hosted as &dyn Executor))
    }

    /// The first that can run files for `backend`.
    pub fn first_for(&self, backend: Target) -> Option<&dyn Executor> {
        self.all().find(|executor| executor.lacks(backend).is_none())
    }

    /// A library that has the backend is not left untried for want of a driver.
    pub fn require_driver(&self, backend: Target, other_way: &str) -> Result<()> {
        for executor in self.all() {
            let (name, lack, install) = (executor.name(backend), Lack::Driver, Lack::INSTALL_DRIVER);
            ensure!(
                executor.lacks(backend) != Some(lack),
                "{name}: cannot run the {backend} files, as {lack}\nhint: {install}\n  {other_way}"
            );
        }
        Ok(())
    }
}
