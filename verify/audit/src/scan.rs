//! Reads files and folders, and what they download at install, into one package.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use modelcut_io::Error;
use modelcut_io::progress::Progress;
use modelcut_manifests::Digest;
use modelcut_manifests::audit::{Followed, Gap};

use crate::contents::Contents;
use crate::facts::search::Search;
use crate::install::{Release, Sources};
use crate::paths::folders_around;
use crate::{Facts, GGML, Package};

/// More than one app pins. Each costs a round of downloads.
const MAX_RELEASES: usize = 8;

pub struct Scan<'a> {
    pub package: Package,
    pub sources: &'a Sources<'a>,
    pub progress: &'a dyn Progress,
    pub search: Search<'a>,
    /// The Gradle scripts and podspecs in all that has been read, by their paths.
    pub scripts: BTreeMap<String, String>,
    pub releases: HashSet<Release>,
}

impl Scan<'_> {
    /// Reads a file or folder, then what the packages in it download at install.
    pub fn add(&mut self, path: &Path, name: &str, skip: &[&str]) -> Result<Digest, Error> {
        let (contents, sha256) = Contents::read(path, name, skip, &self.search, self.progress)?;
        let Contents { binaries, mut gaps, mut metadata, models, .. } = contents;
        let package_at = |root: &str| metadata.packages.iter().find(|package| package.root == root);
        let lacks = |root: &str, component: &str| {
            !binaries.iter().any(|it| it.path.starts_with(root) && it.holds(component, None))
        };
        for root in metadata.artifact_lists.keys().filter(|root| package_at(root).is_none()) {
            let cause = "it lists libraries to download at install, but its package.json is absent or damaged";
            gaps.push(Gap::new(root, cause, Some(GGML)));
        }
        let mut releases = Vec::new();
        for package in &metadata.packages {
            let release = Release::of(package, metadata.artifact_lists.get(&package.root));
            // A runtime's own package that runs a script at install, and has no such runtime, gets it somewhere else.
            let has_own_way = release.is_none() && package.has_install_script;
            for (name, component) in self.package.ledger.components() {
                if has_own_way && component.installers.contains(&package.name) && lacks(&package.root, name) {
                    let cause =
                        "it gets its runtime at install, in a way that cannot be followed; audit its installed folder";
                    gaps.push(Gap::new(format!("{}package.json", package.root), cause, Some(name)));
                }
            }
            releases.extend(release.map(|release| (&*package.root, release)));
        }
        for (source, component) in &metadata.sources {
            let root = folders_around(source).find(|root| package_at(root).is_some()).unwrap_or_default();
            let is_for_an_app = metadata.scripts.keys().any(|script| script.starts_with(root));
            if is_for_an_app && lacks(root, component) && releases.iter().all(|(own, _)| *own != root) {
                let cause = "it is compiled when the app is built; audit the built app";
                gaps.push(Gap::new(source, cause, Some(component)));
            }
        }
        self.package.binaries.extend(binaries);
        self.package.gaps.extend(gaps);
        self.package.models.extend(models);
        for (root, release) in releases {
            if self.releases.insert(release.clone()) {
                self.follow(root, &release);
            }
        }
        self.scripts.append(&mut metadata.scripts);
        Ok(sha256)
    }

    fn follow(&mut self, root: &str, release: &Release) {
        let (Package { binaries, gaps, target, .. }, tag) = (&mut self.package, &release.tag);
        let gap = |path, cause| Gap::new(path, cause, Some(release.component));
        let downloads = match self.releases.len() {
            ..=MAX_RELEASES => release.download(self.sources),
            _ => Err(format!("the limit is {MAX_RELEASES} releases")),
        };
        let downloads = downloads.unwrap_or_else(|cause| {
            let cause = format!(
                "it downloads its libraries at install, from release {tag}, and they could not be had: {cause}"
            );
            gaps.push(gap(format!("{root}package.json"), cause));
            Vec::new()
        });
        for (asset, file) in downloads {
            let name = format!("{tag}/{asset}");
            let read = |path: &Path| Contents::read(path, &name, &[], &self.search, self.progress);
            match file.and_then(|file| read(&file.path).map_err(|error| error.cause)) {
                Ok((contents, sha256)) => {
                    let lack = release.lack(&asset, &contents.binaries).filter(|_| contents.gaps.is_empty());
                    gaps.extend(lack.map(|cause| gap(name.clone(), cause)).into_iter().chain(contents.gaps));
                    // The assets of a release are unpacked side by side.
                    binaries.extend(contents.binaries.into_iter().map(|it| Facts { home: format!("{tag}/"), ..it }));
                    target.followed.push(Followed { name, sha256 });
                }
                Err(cause) => gaps.push(gap(name, cause)),
            }
        }
    }
}
