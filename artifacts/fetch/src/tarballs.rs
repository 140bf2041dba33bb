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

/// They are not kept, since npm has a cache of its own.
#[derive(Default)]
pub struct Tarballs {
    files: HashMap<(String, String), Result<PathBuf, Error>>,
    _folder: Option<Scratch>,
}

impl Tarballs {
    pub fn get(&self, name: &str, version: &str) -> Result<PathBuf, Error> {
        let unasked = || Err(Error::new(format!("npm:{name}@{version}"), "was not asked for", "report this as a bug"));
        self.files.get(&(name.to_owned(), version.to_owned())).cloned().unwrap_or_else(unasked)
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
            let files = runs.into_iter().flat_map(|run| run.join().unwrap_or_default());
            files.map(|((name, version), file)| ((name.to_owned(), version.to_owned()), file)).collect()
        });
        Ok(Tarballs { files, _folder: Some(scratch) })
    }
}

type Package<'a> = (&'a str, &'a str);

/// npm stops at the first package that it cannot get, and names it if the fault is that package's alone.
fn pack<'a>(
    mut batch: Vec<Package<'a>>,
    folder: &Scratch,
    outage: &OnceLock<Error>,
) -> Vec<(Package<'a>, Result<PathBuf, Error>)> {
    let mut files = Vec::new();
    batch.retain(|&(name, version)| {
        Client::npm(name, version).map_err(|error| files.push(((name, version), Err(error)))).is_ok()
    });
    while !batch.is_empty() {
        let run = || Client::npm_all(&batch).download(folder.path(), &Silent);
        let Err(error) = outage.get().cloned().map_or_else(run, Err) else {
            let file =
                |(name, version): Package| format!("{}-{version}.tgz", name.trim_start_matches('@').replace('/', "-"));
            files.extend(batch.drain(..).map(|package| (package, Ok(folder.path().join(file(package))))));
            break;
        };
        let log = error.to_string();
        let words = Vec::from_iter(log.split([' ', '\'', '\n']).map(|word| word.trim_end_matches('.')));
        match batch.iter().position(|(name, version)| words.contains(&&*format!("{name}@{version}"))) {
            Some(culprit) => {
                let (name, version) = batch.remove(culprit);
                let hint = "check the version, and which registry npm asks";
                files.push((
                    (name, version),
                    Err(Error::new(format!("npm:{name}@{version}"), "the registry does not have it", hint)),
                ));
            }
            None => files
                .extend(batch.drain(..).map(|package| (package, Err(outage.get_or_init(|| error.clone()).clone())))),
        }
    }
    files
}
