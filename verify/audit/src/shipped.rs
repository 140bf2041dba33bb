//! The builds of ExecuTorch in a package, and their libraries as files, for a test to host. Nothing here runs them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use modelcut_fetch::{Bucket, Fetcher};
use modelcut_formats::archive::{Found, Limits, Walker};
use modelcut_io::progress::Unit;
use modelcut_io::{AtPath, Error, disk};
use modelcut_manifests::{Digest, RuntimeKind, Target};

use crate::paths::{file_name, folder_of};
use crate::{EXECUTORCH, Facts, Package, compat};

const LIBRARIES: Bucket = Bucket::new("shipped-libraries", 1);

pub struct ShippedRuntime<'a> {
    /// The core, and then the libraries that hold only a backend.
    own: Vec<&'a Facts>,
    /// Every library that those may need, by the name of its file.
    nearby: BTreeMap<&'a str, &'a Facts>,
}

impl Package {
    /// Copies of one build count once.
    pub fn runtimes(&self) -> Vec<ShippedRuntime<'_>> {
        let (mut runtimes, mut seen) = (Vec::new(), BTreeSet::new());
        for build in compat::builds(self.binaries.iter().filter(|it| it.parts.contains_key(EXECUTORCH))) {
            let Some(core) = build.core else { continue };
            let own = [vec![core], build.libraries].concat();
            // Of two libraries with one name, the later is kept.
            let in_its_folder = self.beside(core).filter(|it| folder_of(&it.path) == folder_of(&core.path));
            let shared = self.beside(core).chain(in_its_folder).filter(|it| it.path.ends_with(".so"));
            let nearby = shared.chain(own.iter().copied()).map(|it| (file_name(&it.path), it)).collect();
            if seen.insert((core.abi, Vec::from_iter(own.iter().map(|it| it.sha256)))) {
                runtimes.push(ShippedRuntime { own, nearby });
            }
        }
        runtimes
    }
}

impl ShippedRuntime<'_> {
    pub fn abi(&self) -> String {
        self.own[0].abi.to_string()
    }

    /// Whether a person means its ABI by `name`.
    pub fn is_for(&self, name: &str) -> bool {
        self.own[0].abi.is_called(name)
    }

    pub fn backends(&self) -> Vec<Target> {
        let is_held = |backend: &Target| self.own.iter().any(|it| it.holds(EXECUTORCH, Some(backend.name())));
        Target::ALL.iter().copied().filter(|it| it.is_on(RuntimeKind::Executorch)).filter(is_held).collect()
    }

    /// The name and digest of the core, and then of each backend.
    pub fn files(&self) -> impl Iterator<Item = (&str, Digest)> {
        self.own.iter().map(|it| (file_name(&it.path), it.sha256))
    }

    /// A folder in the cache with the very bytes that were audited.
    pub fn unpack(&self, fetcher: &Fetcher) -> Result<PathBuf, Error> {
        let wanted: BTreeMap<&str, Digest> = self.nearby.iter().map(|(&name, it)| (name, it.sha256)).collect();
        let origins: BTreeSet<&Path> = self.nearby.values().map(|it| &*it.origin).collect();
        fetcher.cache.entry(LIBRARIES, Digest::of(format!("{wanted:?}")), fetcher.progress, |folder| {
            let task =
                fetcher.progress.start(&format!("Unpacking the libraries for {}", self.abi()), None, Unit::Bytes);
            let mut sink = |found| {
                let Found::Binary(member) = found else { return Ok(()) };
                let sha256 = Digest::of(&member.bytes);
                let mut names = wanted.iter().filter(|(name, digest)| **digest == sha256 && disk::stays_inside(name));
                names.try_for_each(|(name, _)| fs::write(folder.join(name), &member.bytes).at(folder))
            };
            let mut walker = Walker { limits: Limits::default(), wants: &|_| false, sink: &mut sink, task: &*task };
            for origin in origins {
                if origin.is_dir() { walker.folder(origin, "", &[".git"]) } else { walker.file(origin, "") }?;
            }
            match self.own.iter().find(|it| !folder.join(file_name(&it.path)).is_file()) {
                Some(lost) => Err(Error::new(&lost.path, "has changed since it was audited", "run again")),
                None => Ok(()),
            }
        })
    }
}
