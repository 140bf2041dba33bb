//! The three things that we ask the Hub: a revision's commit, a commit's files, and a file.

use std::path::Path;

use modelcut_io::Error;
use modelcut_io::progress::Progress;
use modelcut_manifests::Digest;
use modelcut_manifests::manifest::{HubModel, is_hub_id};
use reqwest::Url;
use reqwest::header::LINK;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::store::{Entry, Listing};
use super::{Endpoint, Hub};
use crate::download::{self, Expected};
use crate::http::{Failure, Page, Request};

const MAX_PAGE_BYTES: u64 = 32 << 20;
/// A page lists a thousand files.
const MAX_PAGES: usize = 200;

pub(super) struct Api<'a> {
    endpoint: Endpoint<'a>,
    model: &'a HubModel,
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
    pub fn new(hub: &'a Hub, model: &'a HubModel, progress: &'a dyn Progress) -> Result<Self, Error> {
        Ok(Self { endpoint: Endpoint::of(hub, progress)?, model })
    }

    pub fn commit(&self, hurried: bool) -> Result<String, Failure> {
        let url = self.url(&["api", "models"], ["revision", self.model.revision()]);
        let Revision { sha } = self.parse(&self.endpoint.http.read(&self.request(url, hurried)?, MAX_PAGE_BYTES)?)?;
        if is_hub_id(&sha) { Ok(sha.to_lowercase()) } else { Err(self.nonsense("it names no commit")) }
    }

    pub fn listing(&self, commit: &str, hurried: bool) -> Result<Listing, Failure> {
        let mut url = self.url(&["api", "models"], ["tree", commit]);
        url.set_query(Some("recursive=true"));
        let mut listing = Listing::default();
        for _ in 0..MAX_PAGES {
            let page = self.endpoint.http.read(&self.request(url.clone(), hurried)?, MAX_PAGE_BYTES)?;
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
            .and_then(|request| download::download(&self.endpoint.http, &request, &expected, partial, file, progress))
            .map_err(|failure| self.explain(failure))
    }

    pub fn explain(&self, failure: Failure) -> Error {
        // The Hub answers alike for a model that does not exist and for one that is hidden from us.
        let hint = match failure.status().map(|status| status.as_u16()) {
            Some(401 | 403) if self.endpoint.hub.token.is_none() => {
                "check the id; a private or gated model needs HF_TOKEN"
            }
            Some(401 | 403) => "check the id, that HF_TOKEN is valid, and that you have accepted the model's terms",
            Some(404) => "check the id and the revision",
            _ => return failure.explain(&self.endpoint.request(self.url(&[], []))),
        };
        Error::new(self.model, failure, hint)
    }

    fn url<'s>(&'s self, before: &[&'s str], after: impl IntoIterator<Item = &'s str>) -> Url {
        self.endpoint.url(before.iter().copied().chain(self.model.id().split('/')).chain(after))
    }

    fn request(&self, url: Url, hurried: bool) -> Result<Request<'_>, Failure> {
        if self.endpoint.hub.offline {
            let cause = "is not wholly in the Hugging Face cache, and HF_HUB_OFFLINE is set";
            return Err(Error::new(self.model, cause, "run once without HF_HUB_OFFLINE").into());
        }
        Ok(Request { hurried, ..self.endpoint.request(url) })
    }

    fn parse<T: DeserializeOwned>(&self, page: &Page) -> Result<T, Failure> {
        serde_json::from_slice(&page.body).map_err(|error| self.nonsense(&error.to_string()))
    }

    fn nonsense(&self, detail: &str) -> Failure {
        self.endpoint.nonsense(detail).into()
    }
}

/// The target of `Link: <target>; rel="next"`.
fn next_page(page: &Page) -> Option<&str> {
    let link = page.headers.get(LINK)?.to_str().ok()?.split(',').find(|link| link.contains("rel=\"next\""))?;
    Some(link.split_once('<')?.1.split_once('>')?.0)
}
