//! Gets a target, and reads it with whatever it pins.

use std::path::{Path, PathBuf};

use modelcut_fetch::Fetcher;
use modelcut_formats::identify::{self, ModelFile};
use modelcut_io::{AtPath, Error};
use modelcut_manifests::Digest;
use modelcut_manifests::audit::TargetRecord;
use modelcut_manifests::ledger::Ledger;

use crate::facts::search::Search;
use crate::scan::Scan;
use crate::{Package, PackageSpec, Sources, project};

impl Package {
    /// Reads `target`, which must have the digest `pin` if there is one.
    pub fn scan(target: &PackageSpec, pin: Option<Digest>, ledger: &Ledger, sources: &Sources) -> Result<Self, Error> {
        let path = match target {
            PackageSpec::Path(path) => check_path(path).map(|()| path.clone())?,
            PackageSpec::Url(url) => sources.fetcher.url(url, pin)?.path,
            PackageSpec::Npm { name, version } => sources.fetcher.npm(name, version, pin)?.path,
            PackageSpec::Pypi { name, version } => sources.fetcher.pypi(name, version, None, pin)?.path,
            PackageSpec::Maven(coordinates) => maven_archive(coordinates, sources.fetcher)?,
        };
        let (followed, skipped, locks, binaries, models, gaps, receipts, scripts, releases) = Default::default();
        let record = TargetRecord { name: target.to_string(), sha256: Digest::of(""), followed, skipped, locks };
        let package = Self { target: record, ledger: ledger.clone(), binaries, models, gaps, receipts };
        let (search, progress) = (Search::new(ledger)?, sources.fetcher.progress);
        let mut scan = Scan { package, sources, progress, search, scripts, releases };
        let sha256 = match path.metadata().at(&path)?.is_dir() {
            true => project::survey(&mut scan, &path)?,
            false => scan.add(&path, &path.file_name().unwrap_or_default().to_string_lossy(), &[])?,
        };
        if let Some(pin) = pin.filter(|pin| *pin != sha256) {
            let cause = format!("its sha256 is {sha256}, not the pinned {pin}");
            return Err(Error::new(target, cause, "if the change is meant, update the pin"));
        }
        scan.package.target.sha256 = sha256;
        scan.package.sort_models();
        Ok(scan.package)
    }
}

/// The one archive that these coordinates stand for.
fn maven_archive(coordinates: &str, fetcher: &Fetcher) -> Result<PathBuf, Error> {
    <[PathBuf; 1]>::try_from(fetcher.maven(coordinates)?).map(|[archive]| archive).map_err(|archives| {
        let hint =
            "name the artifact that holds the libraries, as maven:GROUP:NAME:VERSION:CLASSIFIER if it has several";
        Error::new(format!("maven:{coordinates}"), format!("stands for {} archives", archives.len()), hint)
    })
}

/// Refuses what is easily taken for a target, and says what to name instead.
fn check_path(path: &Path) -> Result<(), Error> {
    let (shown, name) = (path.display(), path.file_name().unwrap_or_default().to_string_lossy());
    let refuse = |cause, hint: &str| Err(Error::new(&shown, cause, hint));
    if !path.exists() && name.rsplit_once('@').is_some_and(|(_, version)| version.starts_with(char::is_numeric)) {
        refuse("there is no such file", &format!("for a package of the registry, write npm:{shown}"))
    } else if path.is_file() && project::is_part(path) {
        refuse("is only a part of a project", "name the folder that holds it")
    } else if path.is_file() && matches!(identify::model_file(path), Ok(Some(ModelFile::Pte | ModelFile::Litert))) {
        refuse("is a model, not a package", "`inspect` explains it, and `verify PACKAGE --model FILE` checks it")
    } else {
        Ok(())
    }
}
