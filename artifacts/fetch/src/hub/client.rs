//! Requests about one repository of the Hub: a revision's commit, a commit's files, and a file.

use std::path::Path;

use modelcut_io::Error;
use modelcut_io::progress::Progress;
use modelcut_manifests::Digest;
use modelcut_manifests::manifest::{HubModel, is_hub_id};
use reqwest::Url;
use reqwest::header::LINK;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::Hub;
use super::store::{Listing, RemoteFile, RemoteFiles};
use crate::download::Download;
use crate::http::{Failure, Http, Page, Request, extend_path, redact};

const MAX_PAGE_BYTES: u64 = 32 << 20;
/// A page lists a thousand files.
const MAX_PAGES: usize = 200;

pub struct HubClient<'a> {
    pub hub: &'a Hub,
    pub model: &'a HubModel,
    pub progress: &'a dyn Progress,
    pub http: Http,
    root: Url,
}

#[derive(Deserialize)]
struct Revision {
    sha: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct TreeItem {
    r#type: String,
    path: String,
    oid: String,
    #[serde(default)]
    size: u64,
    lfs: Option<LargeFile>,
    xet_hash: Option<String>,
}

#[derive(Deserialize)]
struct LargeFile {
    oid: Digest,
    size: u64,
}

impl<'a> HubClient<'a> {
    pub fn new(hub: &'a Hub, model: &'a HubModel, progress: &'a dyn Progress) -> Result<Self, Error> {
        let bad_endpoint = |_| Error::new("HF_ENDPOINT", "not an http or https URL", "correct it or unset it");
        let root = Request::parse(&hub.endpoint).map_err(bad_endpoint)?.url;
        Ok(Self { hub, model, progress, http: Http::new(hub.timeout), root })
    }

    /// The commit that the model's revision names.
    pub(super) fn commit(&self, hurried: bool) -> Result<String, Failure> {
        let request = self.online_request(self.api_url(["revision", self.model.revision()]), hurried)?;
        let Revision { sha } = self.parse(&self.http.read(&request, MAX_PAGE_BYTES)?)?;
        Ok(self.checked_commit(sha)?.to_lowercase())
    }

    pub fn files(&self, commit: &str) -> Result<RemoteFiles, Error> {
        Ok(self.listing(commit, false).map_err(|failure| self.explain(failure))?.files)
    }

    pub(super) fn listing(&self, commit: &str, hurried: bool) -> Result<Listing, Failure> {
        let mut url = self.api_url(["tree", commit]);
        url.set_query(Some("recursive=true"));
        let mut listing = Listing::default();
        for _ in 0..MAX_PAGES {
            let page = self.http.read(&self.online_request(url.clone(), hurried)?, MAX_PAGE_BYTES)?;
            for item in self.parse::<Vec<TreeItem>>(&page)?.into_iter().filter(|item| item.r#type == "file") {
                let TreeItem { path, oid: blob_id, size, lfs, xet_hash, .. } = item;
                let (lfs_sha256, lfs_size) = lfs.map(|lfs| (lfs.oid, lfs.size)).unzip();
                listing.files.insert(path, RemoteFile { size, blob_id, lfs_sha256, lfs_size, xet_hash });
            }
            match next_page(&page).and_then(|link| url.join(link).ok()) {
                Some(next) => url = next,
                None if listing.is_sound() => return Ok(listing),
                None => return Err(self.bad_answer("a file has no checksum").into()),
            }
        }
        Err(self.bad_answer("the list of files does not end").into())
    }

    pub(super) fn download(&self, commit: &str, name: &str, file: &RemoteFile, partial: &Path) -> Result<(), Error> {
        let request = &self.online_request(self.file_url(commit, name), false)?;
        let (checksum, bytes) = (Some(file.checksum()), Some(file.size));
        let download = Download { http: &self.http, request, name, partial, checksum, bytes };
        download.run().map_err(|failure| self.explain(failure))
    }

    pub(super) fn explain(&self, failure: Failure) -> Error {
        // The Hub answers alike for a model that does not exist and for one that is hidden from us.
        let hint = match failure.status() {
            Some(401 | 403) if self.hub.token.is_none() => "check the id; a private or gated model needs HF_TOKEN",
            Some(401 | 403) => "check the id, that HF_TOKEN is valid, and that you have accepted the model's terms",
            Some(404) => "check the id and the revision",
            _ => return failure.explain(&self.request(self.url(self.model.id(), []))),
        };
        Error::new(self.model, failure, hint)
    }

    /// A `/` in `path` separates folders, and one in a segment `after` it is escaped.
    pub fn url<'s>(&self, path: &'s str, after: impl IntoIterator<Item = &'s str>) -> Url {
        extend_path(self.root.clone(), path.split('/').chain(after))
    }

    pub fn api_url<'s>(&self, after: impl IntoIterator<Item = &'s str>) -> Url {
        extend_path(self.url("api/models", self.model.id().split('/')), after)
    }

    pub fn file_url(&self, revision: &str, file: &str) -> Url {
        self.url(self.model.id(), ["resolve", revision].into_iter().chain(file.split('/')))
    }

    pub fn request(&self, url: Url) -> Request<'a> {
        Request { progress: self.progress, ..self.hub.request(url) }
    }

    /// A commit that an answer names goes into paths and addresses.
    pub fn checked_commit(&self, commit: String) -> Result<String, Error> {
        if is_hub_id(&commit) { Ok(commit) } else { Err(self.bad_answer("it names no commit")) }
    }

    pub fn bad_answer(&self, detail: &str) -> Error {
        let cause = format!("the answer is not a Hub's ({detail})");
        Error::new(redact(self.root.as_str()), cause, "check HF_ENDPOINT and the proxy")
    }

    fn online_request(&self, url: Url, hurried: bool) -> Result<Request<'a>, Error> {
        if self.hub.offline {
            let cause = "is not wholly in the Hugging Face cache, and HF_HUB_OFFLINE is set";
            return Err(Error::new(self.model, cause, "run once without HF_HUB_OFFLINE"));
        }
        Ok(Request { hurried, ..self.request(url) })
    }

    fn parse<T: DeserializeOwned>(&self, page: &Page) -> Result<T, Error> {
        serde_json::from_slice(&page.body).map_err(|error| self.bad_answer(&error.to_string()))
    }
}

/// The target of `Link: <target>; rel="next"`.
fn next_page(page: &Page) -> Option<&str> {
    let link = page.headers.get(LINK)?.to_str().ok()?.split(',').find(|link| link.contains("rel=\"next\""))?;
    Some(link.split_once('<')?.1.split_once('>')?.0)
}
