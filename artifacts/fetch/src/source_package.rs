//! Gets a package's source through its registry's own client. Nothing in the package is run.

use std::path::{Path, PathBuf};
use std::{env, fs};

use modelcut_io::progress::Silent;
use modelcut_io::{AtPath, Error, disk};
use modelcut_manifests::Digest;
use modelcut_manifests::recipe::{Package, Registry};

use super::registry::Client;
use super::{Fetched, Fetcher};

impl Fetcher<'_> {
    pub fn source_package(&self, package: &Package, sha256: Digest) -> Result<Fetched, Error> {
        let Package { registry, name, version } = package;
        match registry {
            Registry::Npm => self.npm(name, version, Some(sha256)),
            Registry::Pypi => {
                let client = Client::sdist(name, version)?;
                self.store(&client.package, Some(sha256), |folder| client.download(folder, self.progress))
            }
            Registry::Crates => {
                let client = Client::cargo(name, version)?;
                self.store(&client.package, Some(sha256), |folder| {
                    client.download(folder, self.progress)?;
                    copy_crate(&format!("{name}-{version}.crate"), sha256, folder)
                })
            }
        }
    }
}

/// Cargo downloads only to its own cache, which has a folder for each registry.
fn copy_crate(name: &str, pin: Digest, folder: &Path) -> Result<(), Error> {
    let home = env::var_os("CARGO_HOME").map(PathBuf::from).or_else(|| Some(dirs::home_dir()?.join(".cargo")));
    let cache = home.unwrap_or_default().join("registry/cache");
    let copies = fs::read_dir(&cache).at(&cache)?.flatten().map(|registry| registry.path().join(name));
    let hashed = copies.filter_map(|path| Some((disk::sha256(&path, &Silent).ok()? == pin, path)));
    let absent = || Error::new(cache.display(), format!("cargo left no {name} here"), "give the exact version");
    let (_, path) = hashed.max().ok_or_else(absent)?;
    fs::copy(&path, folder.join(name)).map(drop).at(&path)
}
