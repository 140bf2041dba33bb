//! Reads one file or folder into facts: one thread unpacks, one searches, and one hashes.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::panic;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::thread::{self, ScopedJoinHandle};

use modelcut_formats::archive::{self, Found, Limits, Walker};
use modelcut_io::progress::{Progress, Unit};
use modelcut_io::{AtPath, Error};
use modelcut_manifests::audit::Gap;
use modelcut_manifests::ledger::Ledger;
use modelcut_manifests::{Digest, Hasher};

use crate::Model;
use crate::facts::search::Search;
use crate::facts::{Facts, Reading};
use crate::metadata::{Distribution, Metadata};
use crate::paths::{folder_of, folders_around};

/// How far unpacking may run ahead of the search. Memory is this and the largest member.
const QUEUED_BYTES: usize = 32 << 20;
/// Binaries, links, gaps and metadata files in one file or folder.
const MAX_FOUND: usize = 100_000;

#[derive(Default)]
pub struct Contents {
    pub binaries: Vec<Facts>,
    pub gaps: Vec<Gap>,
    pub metadata: Metadata,
    pub models: Vec<Model>,
    /// The paths of links, by the path of the file that they lead to.
    pub links: HashMap<String, Vec<String>>,
}

impl Contents {
    /// Reads a file that paths call `name`, or a folder whose paths start with it, and gives its digest.
    pub fn read(
        path: &Path,
        name: &str,
        skip: &[&str],
        search: &Search,
        progress: &dyn Progress,
    ) -> Result<(Self, Digest), Error> {
        let is_folder = path.is_dir();
        let size = path.metadata().at(path)?.len();
        let label = format!("Auditing {}", if name.is_empty() { "the folder" } else { name });
        let task = progress.start(&label, (!is_folder).then_some(size), Unit::Bytes);
        let (queue, queued) = mpsc::channel();
        let (release, released) = mpsc::channel();
        let is_refused = &AtomicBool::new(false);
        thread::scope(|scope| {
            let whole = path.is_file().then(|| scope.spawn(|| digest(path, is_refused)));
            let searcher = scope.spawn(move || {
                let (mut contents, mut listing) = (Contents::default(), Hasher::default());
                for found in queued {
                    let bytes = weight(&found);
                    contents.add(found, search, &mut listing);
                    release.send(bytes).ok();
                }
                (contents, listing.finish())
            });
            let (mut count, mut in_flight) = (0, 0);
            let mut sink = move |found| {
                count += 1;
                if count > MAX_FOUND {
                    let cause = format!("past the limit of {MAX_FOUND} binaries, packages and links");
                    return Err(Error::new(path.display(), cause, "audit a part of it"));
                }
                in_flight += weight(&found);
                queue.send(found).ok();
                while in_flight > QUEUED_BYTES {
                    in_flight -= released.recv().unwrap_or(in_flight);
                }
                Ok(())
            };
            let mut walker =
                Walker { limits: Limits::default(), wants: &Metadata::is_wanted, sink: &mut sink, task: &*task };
            let walked = if is_folder { walker.folder(path, name, skip) } else { walker.file(path, name) };
            drop(sink);
            is_refused.store(walked.is_err(), Ordering::Relaxed);
            let (mut contents, listing) = walked.map(|()| joined(searcher))?;
            let sha256 = whole.map_or(Ok(listing), joined)?;
            contents.binaries.iter_mut().for_each(|binary| binary.origin = path.into());
            contents.settle_links();
            let parts = contents.models.clone();
            for model in &mut contents.models {
                model.join(|name| Ok(parts.iter().find(|part| part.name == name).cloned()))?;
            }
            contents.settle_homes(search.ledger);
            match contents.gaps.as_slice() {
                // The target is itself a binary, and a broken one.
                [gap] if gap.path == name && contents.binaries.is_empty() => Err(archive::unreadable(name, &gap.cause)),
                _ => Ok((contents, sha256)),
            }
        })
    }

    /// `listing` takes in the path and digest of each file that is read, and the path of each that cannot be.
    fn add(&mut self, found: Found, search: &Search, listing: &mut Hasher) {
        let (path, read) = match found {
            Found::Binary(member) => {
                let sha256 = Digest::of(&member.bytes);
                let facts = Facts::gather(&member, sha256, search).map_err(|cause| cause.to_string());
                (member.path, facts.map(|facts| self.binaries.extend(facts)).map(|()| sha256))
            }
            Found::Wanted(member) if self.metadata.add_build_file(&member) => return,
            Found::Wanted(member) => {
                let read = self.metadata.add(&member).map(|()| Digest::of(&member.bytes));
                (member.path, read)
            }
            Found::Model { path, mut file, .. } => match Model::inside(&path, &mut *file) {
                Ok(Some(model)) => (path, Ok(self.models.push_mut(model).sha256)),
                Ok(None) => return,
                Err(error) => (path, Err(error.to_string())),
            },
            Found::Link { path, target } => return self.links.entry(target).or_default().push(path),
            Found::Unreadable { path, cause } => (path, Err(cause)),
        };
        match read {
            Ok(sha256) => listing.update(format!("{sha256}  {path}\n")),
            Err(cause) => {
                listing.update(format!("unreadable  {path}\n"));
                self.gaps.push(Gap::new(path, cause, None));
            }
        }
    }

    /// A part of a runtime that is linked into another folder runs with what lies there, so it is judged there too.
    fn settle_links(&mut self) {
        let mut linked = Vec::new();
        for binary in self.binaries.iter().filter(|binary| !binary.parts.is_empty() || binary.names.is_some()) {
            let paths = self.links.get(&binary.path).into_iter().flatten();
            let elsewhere = paths.filter(|path| folder_of(path) != folder_of(&binary.path));
            linked.extend(elsewhere.map(|path| Facts { path: path.clone(), ..binary.clone() }));
        }
        self.binaries.append(&mut linked);
    }

    /// Tells each binary which package it is in, and the version that the package gives its component.
    fn settle_homes(&mut self, ledger: &Ledger) {
        let Self { binaries, metadata, .. } = self;
        let roots: HashSet<&str> = metadata.packages.iter().map(|package| package.root.as_str()).collect();
        for binary in binaries {
            let home = folders_around(&binary.path).find(|folder| roots.contains(folder));
            binary.home = home.or(folders_around(&binary.path).last()).unwrap_or_default().to_owned();
            let lister = metadata.listed_by.get(&binary.path);
            for (name, part) in binary.parts.iter_mut().filter(|(_, part)| part.versions.is_empty()) {
                let is_own = |package: &&Distribution| {
                    package.root == binary.home
                        && lister.is_none_or(|wheel| package.wheel.as_ref() == Some(wheel))
                        && ledger.components()[name].distributions.contains(&package.name)
                };
                part.versions.extend(metadata.packages.iter().filter(is_own).map(|package| Reading {
                    source: format!("the version of package {}", package.name),
                    value: Some(package.version.clone()),
                    offset: None,
                }));
            }
        }
    }
}

/// Stops short once the file `is_refused`, so that a huge one of the wrong kind is not read to its end.
fn digest(path: &Path, is_refused: &AtomicBool) -> Result<Digest, Error> {
    let (mut file, mut hasher) = (BufReader::with_capacity(1 << 18, File::open(path).at(path)?), Hasher::default());
    while !is_refused.load(Ordering::Relaxed) && io::copy(&mut file.by_ref().take(16 << 20), &mut hasher).at(path)? > 0
    {
    }
    Ok(hasher.finish())
}

fn weight(found: &Found) -> usize {
    match found {
        Found::Binary(member) | Found::Wanted(member) => member.bytes.len(),
        // Each is an open file too.
        Found::Model { copied, .. } => (*copied).clamp(1 << 20, QUEUED_BYTES as u64 + 1) as usize,
        Found::Link { .. } | Found::Unreadable { .. } => 0,
    }
}

pub fn joined<T>(thread: ScopedJoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|payload| panic::resume_unwind(payload))
}
