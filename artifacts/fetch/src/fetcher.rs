//! Gets one file into the cache, from a URL, a path or a registry.

use std::fs;
use std::path::{Path, PathBuf};

use modelcut_io::disk::{self, Scratch};
use modelcut_io::progress::{Progress, Silent};
use modelcut_io::{AtPath, Error};
use modelcut_manifests::Digest;

use crate::cache::{Cache, DOWNLOADS};
use crate::download::{self, Checksum, Download};
use crate::http::{Http, Request, redact};
use crate::registry::{self, WheelTarget};

/// Far above any checksum file.
const MAX_TEXT_BYTES: u64 = 1 << 20;

pub struct Fetcher<'a> {
    pub cache: &'a Cache,
    pub progress: &'a dyn Progress,
    pub(crate) http: Http,
}

/// A file in the cache, whose digest has just been computed.
#[derive(Clone, Debug)]
pub struct Fetched {
    pub path: PathBuf,
    pub sha256: Digest,
}

impl<'a> Fetcher<'a> {
    pub fn new(cache: &'a Cache, progress: &'a dyn Progress) -> Self {
        Self { cache, progress, http: Http::default() }
    }

    pub fn url(&self, url: &str, sha256: Option<Digest>) -> Result<Fetched, Error> {
        let request = Request { progress: self.progress, ..Request::parse(url)? };
        let last_segment = request.url.path_segments().and_then(|mut segments| segments.next_back());
        let name = last_segment.filter(|name| disk::stays_inside(name) && name.len() < 200).unwrap_or("download");
        self.store(&redact(url), sha256, |folder| {
            let file = folder.join(name);
            // A pinned download has a fixed place, so that the next run can resume it.
            let partial = &sha256.map_or(file.clone(), |pin| self.cache.path(DOWNLOADS, pin).with_extension("partial"));
            let checksum = sha256.map(Checksum::Sha256);
            let download = Download { http: &self.http, request: &request, name, partial, checksum, bytes: None };
            download.run().map_err(|failure| failure.explain(&request))?;
            fs::rename(partial, &file).at(&file)
        })
    }

    /// A copy of a local file, which later changes to the original do not reach.
    pub fn file(&self, path: &Path) -> Result<Fetched, Error> {
        let copy = |folder: &Path| fs::copy(path, folder.join(path.file_name().unwrap_or_default())).map(drop).at(path);
        self.store(&path.display().to_string(), None, copy)
    }

    /// Reads a small file, such as a checksum, straight from its source.
    pub fn text(&self, url: &str) -> Result<String, Error> {
        let request = Request::parse(url)?;
        let page = self.http.read(&request, MAX_TEXT_BYTES).map_err(|failure| failure.explain(&request))?;
        Ok(String::from_utf8_lossy(&page.body).into_owned())
    }

    /// A package's tarball, through the user's own npm and so their mirror and credentials.
    pub fn npm(&self, name: &str, version: &str, sha256: Option<Digest>) -> Result<Fetched, Error> {
        let client = registry::Client::npm(name, version)?;
        self.store(&client.package, sha256, |folder| client.download(folder, self.progress))
    }

    /// A wheel for `target`, or else for this machine, through the user's own pip.
    pub fn pypi(
        &self,
        name: &str,
        version: &str,
        target: Option<WheelTarget>,
        sha256: Option<Digest>,
    ) -> Result<Fetched, Error> {
        let client = registry::Client::pip(name, version, target)?;
        self.store(&client.package, sha256, |folder| client.download(folder, self.progress))
    }

    /// Files the one file that `get` puts in a folder under its digest; a cached `pin` spares the call.
    pub(crate) fn store(
        &self,
        subject: &str,
        pin: Option<Digest>,
        get: impl Fn(&Path) -> Result<(), Error>,
    ) -> Result<Fetched, Error> {
        let Some(pin) = pin else {
            let scratch = Scratch::within(&self.cache.folder(DOWNLOADS))?;
            get(scratch.path())?;
            let Fetched { path, sha256 } = only_file(scratch.path())?;
            return self.intact_entry(sha256, |folder| {
                fs::rename(&path, folder.join(path.file_name().unwrap_or_default())).at(folder)
            });
        };
        self.intact_entry(pin, |folder| {
            get(folder)?;
            match only_file(folder)?.sha256 {
                sha256 if sha256 == pin => Ok(()),
                sha256 => Err(download::mismatch(subject, sha256, pin)),
            }
        })
    }

    fn intact_entry(&self, sha256: Digest, fill: impl FnOnce(&Path) -> Result<(), Error>) -> Result<Fetched, Error> {
        let intact = |entry: &Path| only_file(entry).ok().filter(|file| file.sha256 == sha256);
        self.cache.checked_entry(DOWNLOADS, sha256, self.progress, intact, fill)
    }
}

fn only_file(folder: &Path) -> Result<Fetched, Error> {
    match fs::read_dir(folder).and_then(Iterator::collect::<Result<Vec<_>, _>>).at(folder)?.as_slice() {
        [file] => Ok(Fetched { sha256: disk::sha256(&file.path(), &Silent)?, path: file.path() }),
        files => Err(Error::new(
            folder.display(),
            format!("the download gave {} files in place of one", files.len()),
            "check the package's name and version",
        )),
    }
}
