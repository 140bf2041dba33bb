//! The audit, on libraries that these tests compile and on real packages from their registries.

mod archives;
mod compat;
mod exposure;
mod fixtures;
mod fuzz;
mod getters;
mod ggufs;
mod hidden;
mod incidents;
mod ledger;
mod loading;
mod model_files;
mod pages;
mod pins;
mod programs;
mod real;
mod traps;
mod waivers;

use std::path::Path;

use modelcut_audit::{Package, PackageSpec, Policy, Sources};
use modelcut_fetch::{Cache, Fetcher};
use modelcut_io::Error;
use modelcut_io::progress::Silent;
use modelcut_manifests::audit::{Audit, Verdict};
use modelcut_manifests::ledger::Ledger;
use proptest::test_runner::{Config, RngSeed};

const BARRIER: &str = "executorch-22147";
const TILE: &str = "llama.cpp-30106";
const PAGES: &str = "android-16k-pages";

/// Pins are followed only to `native_libs_url`, so no test asks a real release for them.
fn scan_with(target: &PackageSpec, ledger: &Ledger, native_libs_url: Option<&str>) -> Result<Package, Error> {
    let cache = Cache::at(Path::new(env!("CARGO_TARGET_TMPDIR")).join("cache"));
    let fetcher = Fetcher::new(&cache, &Silent);
    let sources = Sources {
        fetcher: &fetcher,
        native_libs_url: native_libs_url.map(str::to_owned),
        follow_pins: native_libs_url.is_some(),
    };
    Package::scan(target, None, ledger, &sources)
}

fn scan(path: &Path) -> Result<Package, Error> {
    scan_with(&PackageSpec::Path(path.to_owned()), &Ledger::load(&[]).unwrap(), None)
}

/// Scans one file.
fn scan_bytes(name: &str, bytes: &[u8]) -> Result<Package, Error> {
    scan(&fixtures::folder(&[(name, bytes)]).path().join(name))
}

fn requiring(check: &str) -> Policy {
    Policy { required: vec![check.to_owned()], ..Policy::default() }
}

/// Audits a folder of these files.
fn audit(files: fixtures::Files, check: &str) -> Audit {
    scan(fixtures::folder(files).path()).unwrap().audit(&requiring(check)).unwrap()
}

fn verdict(files: fixtures::Files, check: &str) -> Verdict {
    audit(files, check).checks[check]
}

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(22147), failure_persistence: None, ..Config::default() }
}
