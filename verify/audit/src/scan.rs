//! Gets a target and whatever it pins, and reads them all into one package.

use std::collections::HashSet;
use std::env;
use std::path::Path;

use modelcut_fetch::Fetcher;
use modelcut_io::progress::Progress;
use modelcut_io::{AtPath, Error};
use modelcut_manifests::Digest;
use modelcut_manifests::audit::{Followed, Gap, LockRecord, TargetRecord};
use modelcut_manifests::ledger::Ledger;

use super::contents::Contents;
use super::install::{self, Pin};
use super::metadata::Distribution;
use super::receipts::Receipts;
use super::search::Search;
use super::{Facts, Model, Package, Target, target};

/// More releases than one app pins. Each costs a round of downloads.
const MAX_PINS: usize = 8;

/// Where the things that a target names come from.
pub struct Sources<'a> {
    pub fetcher: &'a Fetcher<'a>,
    /// Stands in for the release that a package downloads its libraries from at install.
    pub native_libs_url: Option<String>,
    /// If not, such libraries, and what a lock file takes from a URL, leave their checks unknown.
    pub follow_pins: bool,
}

impl<'a> Sources<'a> {
    /// Takes `RNET_BASE_URL` as react-native-executorch's installer does.
    pub fn new(fetcher: &'a Fetcher<'a>) -> Self {
        Self {
            fetcher,
            native_libs_url: env::var("RNET_BASE_URL").ok().filter(|url| !url.is_empty()),
            follow_pins: true,
        }
    }
}

impl Package {
    /// Reads `target`, which must have the digest `pin` if there is one.
    pub fn scan(target: &Target, pin: Option<Digest>, ledger: &Ledger, sources: &Sources) -> Result<Self, Error> {
        let path = match target {
            Target::Path(path) => target::check_path(path).map(|()| path.clone())?,
            Target::Url(url) => sources.fetcher.url(url, pin)?.path,
            Target::Npm { name, version } => sources.fetcher.npm(name, version, pin)?.path,
            Target::Pypi { name, version } => sources.fetcher.pypi(name, version, None, pin)?.path,
            Target::Maven(coordinates) => target::maven_archive(coordinates, sources.fetcher)?,
        };
        let mut scan = Scan {
            ledger,
            sources,
            progress: sources.fetcher.progress,
            search: Search::new(ledger)?,
            binaries: Vec::new(),
            models: Vec::new(),
            gaps: Vec::new(),
            followed: Vec::new(),
            skipped: Vec::new(),
            locks: Vec::new(),
            pins: HashSet::new(),
        };
        let sha256 = if path.metadata().at(&path)?.is_dir() {
            scan.folder(&path)?
        } else {
            scan.package(&path, &path.file_name().unwrap_or_default().to_string_lossy(), &[])?
        };
        if let Some(pin) = pin.filter(|pin| *pin != sha256) {
            let cause = format!("its sha256 is {sha256}, not the pinned {pin}");
            return Err(Error::new(target, cause, "if the change is meant, update the pin"));
        }
        let Scan { binaries, models, gaps, followed, skipped, locks, .. } = scan;
        let package = Self {
            target: TargetRecord { name: target.to_string(), sha256, followed, skipped, locks },
            ledger: ledger.clone(),
            binaries,
            models: Vec::new(),
            gaps,
            receipts: Receipts::default(),
        };
        Ok(package.carrying(models))
    }
}

pub(super) struct Scan<'a> {
    pub ledger: &'a Ledger,
    pub sources: &'a Sources<'a>,
    pub progress: &'a dyn Progress,
    search: Search<'a>,
    pub binaries: Vec<Facts>,
    models: Vec<Model>,
    pub gaps: Vec<Gap>,
    pub followed: Vec<Followed>,
    pub skipped: Vec<String>,
    pub locks: Vec<LockRecord>,
    pins: HashSet<Pin>,
}

impl Scan<'_> {
    /// Reads a file or folder, then what the packages in it download at install.
    pub fn package(&mut self, path: &Path, name: &str, skip: &[&str]) -> Result<Digest, Error> {
        let (Contents { binaries, gaps, metadata, models, .. }, sha256) = self.read(path, name, skip)?;
        self.binaries.extend(binaries);
        self.gaps.extend(gaps);
        self.models.extend(models);
        for root in metadata.artifact_lists.keys().filter(|root| metadata.packages.iter().all(|it| it.root != **root)) {
            let cause =
                "it lists libraries to download at install, but its package.json is absent or damaged".to_owned();
            self.gaps.push(Gap { path: root.clone(), cause, component: Some("ggml".to_owned()) });
        }
        for package in &metadata.packages {
            match Pin::of(package, metadata.artifact_lists.get(&package.root)) {
                Some(pin) if self.pins.insert(pin.clone()) => self.follow(package, &pin),
                Some(_) => {}
                None => self.doubt_installer(package),
            }
        }
        Ok(sha256)
    }

    fn follow(&mut self, package: &Distribution, pin: &Pin) {
        let gap = |path, cause| Gap { path, cause, component: Some(pin.component.to_owned()) };
        let downloads = if self.pins.len() > MAX_PINS {
            Err(format!("the limit is {MAX_PINS} releases"))
        } else {
            pin.download(self.sources)
        };
        let downloads = downloads.unwrap_or_else(|cause| {
            let cause = format!(
                "it downloads its libraries at install, from release {}, and they could not be had: {cause}",
                pin.tag
            );
            self.gaps.push(gap(format!("{}package.json", package.root), cause));
            Vec::new()
        });
        for (asset, file) in downloads {
            let name = format!("{}/{asset}", pin.tag);
            match file.and_then(|file| self.read(&file.path, &name, &[]).map_err(install::cause)) {
                Ok((contents, sha256)) => {
                    let lack = pin.lack(&asset, &contents.binaries).filter(|_| contents.gaps.is_empty());
                    self.gaps.extend(lack.map(|cause| gap(name.clone(), cause)));
                    // The assets of a release are unpacked side by side.
                    self.binaries.extend(
                        contents.binaries.into_iter().map(|binary| Facts { home: format!("{}/", pin.tag), ..binary }),
                    );
                    self.gaps.extend(contents.gaps);
                    self.followed.push(Followed { name, sha256 });
                }
                Err(cause) => self.gaps.push(gap(name, cause)),
            }
        }
    }

    /// A runtime's own package that runs a script at install, and has no such runtime, gets it somewhere else.
    fn doubt_installer(&mut self, package: &Distribution) {
        for (name, component) in self.ledger.components().iter().filter(|_| package.has_install_script) {
            if component.installers.contains(&package.name)
                && !self
                    .binaries
                    .iter()
                    .any(|binary| binary.path.starts_with(&package.root) && binary.holds(name, None))
            {
                let cause =
                    "it gets its runtime at install, in a way that cannot be followed; audit its installed folder";
                self.gaps.push(Gap {
                    path: format!("{}package.json", package.root),
                    cause: cause.to_owned(),
                    component: Some(name.clone()),
                });
            }
        }
    }

    fn read(&self, path: &Path, name: &str, skip: &[&str]) -> Result<(Contents, Digest), Error> {
        Contents::read(path, name, skip, &self.search, self.progress)
    }
}
