//! Gets the hundreds of packages of an app's lock file, with a few runs of npm.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::{Mutex, OnceLock};
use std::thread;

use modelcut_io::Error;
use modelcut_io::disk::Scratch;
use modelcut_io::progress::{Silent, Unit};

use super::Fetcher;
use super::cache::DOWNLOADS;
use super::registry::Client;

/// npm gets one package at a time, and mostly waits.
const RUNS_AT_ONCE: usize = 6;
/// Starting npm costs as much as a dozen small packages.
const PER_RUN: usize = 48;

/// By `NAME@VERSION`.
type Files = HashMap<String, Result<PathBuf, Error>>;

/// They are not kept, since npm has a cache of its own.
#[derive(Default)]
pub struct Tarballs {
    files: Files,
    _folder: Option<Scratch>,
}

impl Tarballs {
    pub fn get(&self, name: &str, version: &str) -> Result<PathBuf, Error> {
        let unasked = || Err(Error::new(format!("npm:{name}@{version}"), "was not asked for", "report this as a bug"));
        self.files.get(&id((name, version))).cloned().unwrap_or_else(unasked)
    }
}

impl Fetcher<'_> {
    /// Each name and version, through the user's own npm. One that the registry lacks does not hold up the others.
    pub fn npm_all<'a>(&self, packages: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<Tarballs, Error> {
        let packages = Vec::from_iter(BTreeSet::from_iter(packages));
        if packages.is_empty() {
            return Ok(Tarballs::default());
        }
        let scratch = Scratch::within(&self.cache.folder(DOWNLOADS))?;
        let task = self.progress.start("Fetching the locked packages", Some(packages.len() as u64), Unit::Steps);
        let (batches, outage) = (Mutex::new(packages.chunks(PER_RUN)), OnceLock::new());
        let work = || {
            let mut files = Vec::new();
            while let Some(batch) = batches.lock().ok().and_then(|mut batches| batches.next()) {
                files.extend(pack(batch.to_vec(), &scratch, &outage));
                task.advance(batch.len() as u64);
            }
            files
        };
        let files = thread::scope(|scope| {
            let runs = Vec::from_iter((0..RUNS_AT_ONCE).map(|_| scope.spawn(work)));
            runs.into_iter().flat_map(|run| run.join().unwrap_or_default()).collect()
        });
        Ok(Tarballs { files, _folder: Some(scratch) })
    }
}

/// npm stops at the first package that it cannot get, and names it if the fault is that package's alone.
fn pack(mut batch: Vec<(&str, &str)>, folder: &Scratch, outage: &OnceLock<Error>) -> Files {
    let mut files = Files::new();
    batch.retain(|&(name, version)| {
        Client::npm(name, version).map_err(|error| files.insert(id((name, version)), Err(error))).is_ok()
    });
    while !batch.is_empty() {
        let run = || Client::npm_all(&batch).download(folder.path(), &Silent);
        let Err(error) = outage.get().cloned().map_or_else(run, Err) else {
            for (name, version) in batch {
                let file = format!("{}-{version}.tgz", name.trim_start_matches('@').replace('/', "-"));
                files.insert(id((name, version)), Ok(folder.path().join(file)));
            }
            break;
        };
        let log = error.to_string();
        let words = Vec::from_iter(log.split([' ', '\'', '\n']).map(|word| word.trim_end_matches('.')));
        let Some(culprit) = batch.iter().position(|&package| words.contains(&id(package).as_str())) else {
            let outage = outage.get_or_init(|| error);
            files.extend(batch.into_iter().map(|package| (id(package), Err(outage.clone()))));
            break;
        };
        let (culprit, hint) = (id(batch.remove(culprit)), "check the version, and which registry npm asks");
        let error = Error::new(format!("npm:{culprit}"), "the registry does not have it", hint);
        files.insert(culprit, Err(error));
    }
    files
}

fn id((name, version): (&str, &str)) -> String {
    format!("{name}@{version}")
}
