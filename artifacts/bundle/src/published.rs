//! Fetches a published tag, so that it can be verified as its recipient would.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::{env, io};

use modelcut_fetch::http::{Http, Request, redact};
use modelcut_fetch::{Hub, WebFolder};
use modelcut_io::Error;
use modelcut_io::disk::{self, Scratch};
use modelcut_io::progress::{Counted, Progress, Silent, Task, Unit};
use modelcut_manifests::manifest::is_hub_id;
use modelcut_manifests::release;

use crate::files::{SMALL_BYTES, total_bytes};
use crate::index::Index;
use crate::s3::Store;

/// A temporary copy of what an address serves. It has not been checked.
pub struct Published {
    path: PathBuf,
    /// The last part of the address.
    name: String,
    _copy: Scratch,
}

enum Source {
    Web(WebFolder),
    Bucket(Store),
}

impl Published {
    /// Whether an address has the form of a tag's, as opposed to a package's.
    pub fn seems_at(address: &str) -> bool {
        let address = redact(address);
        let name = address.rsplit('/').next().unwrap_or_default();
        is_bucket(&address) || name == release::FILE_NAME || name.is_empty() || is_version(name) && !has_extension(name)
    }

    /// `address` is that of a tag's folder, of its `release.json` or of its zip: on the web, on the Hub or in a bucket.
    pub fn fetch(address: &str, progress: &dyn Progress) -> Result<Self, Error> {
        let (place, query) = address.split_at(address.find(['?', '#']).unwrap_or(address.len()));
        let place = place.strip_suffix(release::FILE_NAME).unwrap_or(place).trim_end_matches('/');
        let (parent, name) = place.rsplit_once('/').unwrap_or_default();
        let copy = Scratch::within(&env::temp_dir())?;
        let absent = |what| Error::new(redact(address), what, "name a tag's folder, as `modelcut publish` printed it");

        if let Some((stem, _)) = name.rsplit_once('.').filter(|(_, ending)| ending.eq_ignore_ascii_case("zip")) {
            let (path, task) = (copy.path().join("bundle.zip"), progress.start("Downloading", None, Unit::Bytes));
            let name = percent_encoding::percent_decode_str(name).decode_utf8_lossy();
            return match Source::at(parent, query)?.save(&name, u64::MAX, &path, task.as_ref())? {
                true => Ok(Self { path, name: stem.to_owned(), _copy: copy }),
                false => Err(absent("is not there, or is not open to you")),
            };
        }
        let (source, root) = (Source::at(place, query)?, copy.path().to_owned());
        let save = |name: &str, limit, task: &dyn Task| source.save(name, limit, &root.join(name), task);
        if !save(release::FILE_NAME, SMALL_BYTES, &Silent)? {
            return Err(absent("has no release.json, or is not open to you"));
        }
        save(release::SIGNATURE, SMALL_BYTES, &Silent)?;
        // What is wrong with it is for the verification to say.
        if let Ok(Index { release, .. }) = Index::read(&root.join(release::FILE_NAME), release::FILE_NAME) {
            let bytes = total_bytes(release.files.values());
            disk::require_space(&root, bytes)?;
            let task = progress.start(&format!("Downloading {} files", release.files.len()), Some(bytes), Unit::Bytes);
            for (name, listed) in &release.files {
                // One byte more shows a file that is too long.
                save(name, listed.bytes.saturating_add(1), task.as_ref())?;
            }
        }
        Ok(Self { path: root, name: name.to_owned(), _copy: copy })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The tag that the address promises, if that is not `served`. An alias such as `latest`, or a commit, promises none.
    pub(crate) fn other_tag(&self, served: &str) -> Option<String> {
        let name = percent_encoding::percent_decode_str(&self.name).decode_utf8_lossy();
        let [ours, theirs] = [&*name, served].map(|tag| tag.replace(char::is_numeric, ""));
        (name != served && (is_version(&name) || ours == theirs)).then(|| name.into_owned())
    }
}

impl Source {
    fn at(folder: &str, query: &str) -> Result<Self, Error> {
        if is_bucket(folder) {
            return Store::at(folder).map(Self::Bucket);
        }
        let mut url = Request::parse(&format!("{folder}{query}"))?.url;
        let Some(hub) = Hub::from_env().ok().filter(|hub| hub.serves(&url)) else {
            return Ok(Self::Web(WebFolder::of(Request::to(url))));
        };
        // People copy the address of the page that lists the files.
        let mut parts = Vec::from_iter(url.path().split('/'));
        if let [.., view @ ("tree" | "blob"), _revision] = parts.as_mut_slice() {
            *view = "resolve";
        }
        url.set_path(&parts.join("/"));
        Ok(Self::Web(WebFolder::of(hub.request(url))))
    }

    /// Returns whether there is such a file.
    fn save(&self, name: &str, limit: u64, path: &Path, task: &dyn Task) -> Result<bool, Error> {
        let (http, request): (&Http, _) = match self {
            Self::Web(folder) => (&folder.http, folder.request(name)),
            Self::Bucket(store) => (&store.http, store.signed(name)),
        };
        disk::create_parent(path)?;
        Ok(http.stream(&request, limit, |body| io::copy(&mut Counted(body, task), &mut File::create(path)?))?.is_some())
    }
}

fn is_bucket(address: &str) -> bool {
    address.to_lowercase().starts_with("s3://")
}

fn is_version(name: &str) -> bool {
    name.trim_start_matches('v').starts_with(|c: char| c.is_ascii_digit()) && !is_hub_id(name)
}

fn has_extension(name: &str) -> bool {
    name.rsplit_once('.').is_some_and(|(_, ending)| ending.contains(char::is_alphabetic) && !ending.contains('-'))
}
