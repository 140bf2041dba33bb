//! Arguments of the commands that read a native package.

use std::path::PathBuf;

use anyhow::Result;
use modelcut_audit::{Package, PackageSpec, Sources};
use modelcut_fetch::{Cache, Fetcher};
use modelcut_manifests::ledger::Ledger;
use modelcut_manifests::receipt::Receipt;

use crate::terminal::Terminal;

/// How a package is read.
#[derive(clap::Args)]
pub struct Reading {
    /// A folder of your own ledger entries, added to the built-in ones
    #[arg(long, value_name = "DIR")]
    ledger: Vec<PathBuf>,
    /// The receipt.json of a source build, as evidence for the binaries whose digests it records
    #[arg(long, value_name = "FILE")]
    receipt: Vec<PathBuf>,
    /// Where the libraries are that a package downloads at install [default: $RNET_BASE_URL, or its own release]
    #[arg(long, value_name = "URL")]
    native_libs_url: Option<String>,
    /// Do not fetch what a package downloads at install, or a lock file's URLs; their checks are then unknown
    #[arg(long, conflicts_with = "native_libs_url")]
    no_follow: bool,
}

impl Reading {
    pub fn ledger(&self) -> Result<Ledger> {
        Ok(Ledger::load(&self.ledger)?)
    }

    /// A manifest's ledger, with the entries that the command line adds.
    pub fn added_to(&self, ledger: &Ledger) -> Result<Ledger> {
        Ok(ledger.clone().with(&self.ledger)?)
    }

    pub fn scan(&self, target: &PackageSpec, ledger: &Ledger, terminal: &Terminal) -> Result<Package> {
        let cache = Cache::from_env()?;
        let fetcher = Fetcher::new(&cache, terminal);
        let defaults = Sources::new(&fetcher);
        let native_libs_url = self.native_libs_url.clone().or(defaults.native_libs_url);
        let receipts = self.receipt.iter().map(|path| Receipt::read(path)).collect::<Result<Vec<_>, _>>()?;
        let sources = Sources { native_libs_url, follow_pins: !self.no_follow, ..defaults };
        let mut package = Package::scan(target, None, ledger, &sources)?;
        receipts.iter().for_each(|receipt| package.trust(receipt));
        Ok(package)
    }
}
