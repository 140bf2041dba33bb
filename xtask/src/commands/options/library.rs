//! `--backend-library`: a library for the runner, pinned on the command line or by the bundle.

use std::str::FromStr;

use anyhow::{Result, ensure};
use modelcut_audit::PackageSpec;
use modelcut_fetch::Fetcher;
use modelcut_manifests::ledger::Ledger;
use modelcut_manifests::release::Release;
use modelcut_manifests::{Digest, Location};

use crate::pipeline::libraries::Library;

const PIN: &str = "#sha256=";

#[derive(Clone)]
pub struct LibraryOption {
    source: Location,
    sha256: Option<Digest>,
}

impl FromStr for LibraryOption {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (place, pin) = text.rsplit_once(PIN).map_or((text, None), |(place, pin)| (place, Some(pin)));
        let source = match place.parse()? {
            PackageSpec::Path(path) => Location::Path(path),
            PackageSpec::Url(url) => Location::Url(url),
            _ => return Err("a backend library is a file or a URL, not a package".to_owned()),
        };
        Ok(Self { source, sha256: pin.map(str::parse).transpose()? })
    }
}

impl LibraryOption {
    /// With no pin of its own, it must be one of the libraries that `release` was tested with.
    pub fn fetch(&self, release: &Release, fetcher: &Fetcher) -> Result<Library> {
        let (library, _) = Library::fetch(&self.source, self.sha256, &Ledger::load(&[])?, fetcher)?;
        let sha256 = library.record.sha256;
        ensure!(
            self.sha256.is_some() || release.runtime.backend_libraries.iter().any(|known| known.sha256 == sha256),
            "{}: {} was not tested with this library\nhint: if you trust it, pin it by adding {PIN}{sha256}",
            self.source,
            release.tag
        );
        Ok(library)
    }
}
