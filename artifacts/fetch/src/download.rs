//! Brings one file down, across dropped connections and interrupted runs, and checks it.

use std::fmt::{self, Display};
use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::Path;

use modelcut_io::progress::{Silent, Unit};
use modelcut_io::{AtPath, Error, disk};
use modelcut_manifests::Digest;
use reqwest::StatusCode;
use reqwest::blocking::Response;
use reqwest::header::CONTENT_RANGE;
use sha1::{Digest as _, Sha1};

use super::http::{self, Failure, Http, Request};
use crate::xet;

/// For a file whose size nobody has stated; far above any package.
const MAX_BYTES: u64 = 32 << 30;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Checksum {
    Sha256(Digest),
    /// Git's name for a file, which is all that the Hub states for small ones.
    GitBlob(String),
    /// All that it states for a large file in version 2 of its Xet storage.
    Xet(String),
}

impl Checksum {
    /// The same kind of checksum, of the file at `path`.
    pub fn recompute(&self, path: &Path) -> Result<Self, Error> {
        Ok(match self {
            Self::Sha256(_) => Self::Sha256(disk::sha256(path, &Silent)?),
            Self::GitBlob(id) => {
                let bytes = fs::read(path).at(path)?;
                let object = [format!("blob {}\0", bytes.len()).as_bytes(), &bytes].concat();
                Self::GitBlob(if id.len() == 64 {
                    Digest::of(object).into()
                } else {
                    hex::encode(Sha1::digest(object))
                })
            }
            Self::Xet(_) => Self::Xet(xet::file_hash(&xet::chunks(File::open(path).at(path)?).at(path)?).to_string()),
        })
    }
}

impl Display for Checksum {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sha256(digest) => digest.fmt(f),
            Self::GitBlob(id) | Self::Xet(id) => id.fmt(f),
        }
    }
}

pub(super) fn mismatch(subject: &str, found: impl Display, pinned: impl Display) -> Error {
    let hint = "if the pin is right, the source or a proxy is serving other bytes";
    Error::new(subject, format!("its digest is {found}, not the pinned {pinned}"), hint)
}

pub(super) struct Download<'a> {
    pub http: &'a Http,
    pub request: &'a Request<'a>,
    /// What its progress calls the file.
    pub name: &'a str,
    /// Where it goes. The caller has this path to itself.
    pub partial: &'a Path,
    pub checksum: Option<Checksum>,
    pub bytes: Option<u64>,
}

impl Download<'_> {
    /// Completes the file. Bytes that fail the checksum are removed.
    pub fn run(&self) -> Result<(), Failure> {
        // The fault may lie in what an earlier run left, so a mismatch earns one more try from the start.
        let mut restarted = false;
        loop {
            self.complete()?;
            let Some(pinned) = &self.checksum else { return Ok(()) };
            let found = pinned.recompute(self.partial)?;
            if found == *pinned {
                return Ok(());
            }
            fs::remove_file(self.partial).at(self.partial)?;
            if restarted {
                return Err(mismatch(&http::redact(self.request.url.as_str()), found, pinned).into());
            }
            restarted = true;
        }
    }

    fn complete(&self) -> Result<(), Failure> {
        let mut failures = 0;
        let mut furthest = self.kept();
        while let Err(failure) = self.attempt() {
            // A connection that drops often but moves forward gets there in the end.
            if self.kept() > furthest {
                (furthest, failures) = (self.kept(), 0);
            }
            self.request.pause_after(failure, &mut failures)?;
        }
        Ok(())
    }

    /// How many bytes need no fetching again. Without a checksum, nothing would show that two pieces are of one file.
    fn kept(&self) -> u64 {
        self.checksum.as_ref().and_then(|_| fs::metadata(self.partial).ok()).map_or(0, |file| file.len())
    }

    fn attempt(&self) -> Result<(), Failure> {
        let kept = self.kept();
        let mut response = match self.http.get(self.request, kept) {
            // Nothing lies past what we have; the checksum will tell whether it is the file.
            Err(failure) if kept > 0 && failure.status() == Some(416) => return Ok(()),
            response => response?,
        };
        let mut written = if resumes_at(&response, kept) { kept } else { 0 };
        let announced = response.content_length().map(|rest| rest.saturating_add(written));
        let limit = self.bytes.unwrap_or(MAX_BYTES);
        if announced.is_some_and(|total| total > limit) {
            return Err(http::too_long(self.request, limit));
        }
        let total = self.bytes.or(announced);
        let rest = total.map(|total| total.saturating_sub(written));
        disk::require_space(disk::create_parent(self.partial)?, rest.unwrap_or(0))?;

        let mut file = File::options().create(true).append(true).open(self.partial).at(self.partial)?;
        file.set_len(written).at(self.partial)?;
        let verb = if written > 0 { "Resuming" } else { "Downloading" };
        let task = self.request.progress.start(&format!("{verb} {}", self.name), rest, Unit::Bytes);
        let mut buffer = vec![0; 1 << 18];
        loop {
            let count = response.read(&mut buffer).map_err(|error| Failure::network(&error))?;
            if count == 0 {
                return Ok(file.sync_all().at(self.partial)?);
            }
            written += count as u64;
            if written > limit {
                return Err(http::too_long(self.request, limit));
            }
            file.write_all(&buffer[..count]).at(self.partial)?;
            task.advance(count as u64);
        }
    }
}

fn resumes_at(response: &Response, start: u64) -> bool {
    let range = response.headers().get(CONTENT_RANGE).map(|range| range.as_bytes()).unwrap_or_default();
    response.status() == StatusCode::PARTIAL_CONTENT && range.starts_with(format!("bytes {start}-").as_bytes())
}
