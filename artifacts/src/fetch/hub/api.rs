//! The three things that we ask the Hub: a revision's commit, a commit's files, and a file.

use std::path::Path;

use modelcut_manifests::Digest;
use modelcut_manifests::manifest::{HubModel, is_commit};
use reqwest::Url;
use reqwest::header::LINK;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::Hub;
use super::store::{Entry, Listing};
use crate::Error;
use crate::fetch::download::{self, Expected};
use crate::fetch::http::{Failure, Http, Page, Request, redact};
use crate::progress::Progress;

const MAX_PAGE_BYTES: u64 = 32 << 20;
/// A page lists a thousand files.
const MAX_PAGES: usize = 200;

pub(super) struct Api<'a> {
    hub: &'a Hub,
    model: &'a HubModel,
    endpoint: Url,
    http: Http,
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

impl<'a> Api<'a> {
    pub fn new(hub: &'a Hub, model: &'a HubModel) -> Result<Self, Error> {
        let bad_endpoint = |_| Error::new("HF_ENDPOINT", "not an http or https URL", "correct it or unset it");
        let endpoint = Request::parse(&hub.endpoint).map_err(bad_endpoint)?.url;
        Ok(Self { hub, model, endpoint, http: Http::new(hub.timeout) })
    }

    pub fn commit(&self, hurried: bool) -> Result<String, Failure> {
        let url = self.url(&["api", "models"], ["revision", self.model.revision()]);
        let Revision { sha } = self.parse(&self.http.read(&self.request(url, hurried)?, MAX_PAGE_BYTES)?)?;
        if is_commit(&sha) { Ok(sha.to_lowercase()) } else { Err(self.nonsense("it names no commit")) }
    }

    pub fn listing(&self, commit: &str, hurried: bool) -> Result<Listing, Failure> {
        let mut url = self.url(&["api", "models"], ["tree", commit]);
        url.set_query(Some("recursive=true"));
        let mut listing = Listing::default();
        for _ in 0..MAX_PAGES {
            let page = self.http.read(&self.request(url.clone(), hurried)?, MAX_PAGE_BYTES)?;
            for item in self.parse::<Vec<TreeItem>>(&page)?.into_iter().filter(|item| item.r#type == "file") {
                let (lfs_sha256, lfs_size) = item.lfs.map(|lfs| (lfs.oid, lfs.size)).unzip();
                let entry = Entry { size: item.size, blob_id: item.oid, lfs_sha256, lfs_size, xet_hash: item.xet_hash };
                listing.files.insert(item.path, entry);
            }
            match next_page(&page).and_then(|link| url.join(link).ok()) {
                Some(next) => url = next,
                None if listing.is_sound() => return Ok(listing),
                None => return Err(self.nonsense("a file has no checksum")),
            }
        }
        Err(self.nonsense("the list of files does not end"))
    }

    pub fn download(
        &self,
        commit: &str,
        file: &str,
        entry: &Entry,
        partial: &Path,
        progress: &dyn Progress,
    ) -> Result<(), Error> {
        let url = self.url(&[], ["resolve", commit].into_iter().chain(file.split('/')));
        let expected = Expected { checksum: Some(entry.checksum()), bytes: Some(entry.size) };
        self.request(url, false)
            .and_then(|request| download::download(&self.http, &request, &expected, partial, file, progress))
            .map_err(|failure| self.explain(failure))
    }

    pub fn explain(&self, failure: Failure) -> Error {
        // The Hub answers alike for a model that does not exist and for one that is hidden from us.
        let hint = match failure.status().map(|status| status.as_u16()) {
            Some(401 | 403) if self.hub.token.is_none() => "check the id; a private or gated model needs HF_TOKEN",
            Some(401 | 403) => "check the id, that HF_TOKEN is valid, and that you have accepted the model's terms",
            Some(404) => "check the id and the revision",
            _ => return failure.explain(&Request { url: self.url(&[], []), token: None, hurried: false }),
        };
        Error::new(self.model, failure, hint)
    }

    fn url<'s>(&'s self, before: &[&'s str], after: impl IntoIterator<Item = &'s str>) -> Url {
        let mut url = self.endpoint.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(before).extend(self.model.id().split('/')).extend(after);
        }
        url
    }

    fn request(&self, url: Url, hurried: bool) -> Result<Request<'_>, Failure> {
        if self.hub.offline {
            let cause = "is not wholly in the Hugging Face cache, and HF_HUB_OFFLINE is set";
            return Err(Error::new(self.model, cause, "run once without HF_HUB_OFFLINE").into());
        }
        // A page of a listing can link anywhere.
        let token = self.hub.token.as_deref().filter(|_| url.origin() == self.endpoint.origin());
        Ok(Request { url, token, hurried })
    }

    fn parse<T: DeserializeOwned>(&self, page: &Page) -> Result<T, Failure> {
        serde_json::from_slice(&page.body).map_err(|error| self.nonsense(&error.to_string()))
    }

    fn nonsense(&self, detail: &str) -> Failure {
        let cause = format!("the answer about {} is not a Hub's ({detail})", self.model);
        Error::new(redact(self.endpoint.as_str()), cause, "check HF_ENDPOINT and the proxy").into()
    }
}

/// The target of `Link: <target>; rel="next"`.
fn next_page(page: &Page) -> Option<&str> {
    let link = page.headers.get(LINK)?.to_str().ok()?.split(',').find(|link| link.contains("rel=\"next\""))?;
    Some(link.split_once('<')?.1.split_once('>')?.0)
}
