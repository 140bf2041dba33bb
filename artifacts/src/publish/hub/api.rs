//! Requests about one repository. None of them deletes or moves a tag.

use std::fmt::Display;
use std::io::Read;
use std::time::Duration;

use modelcut_manifests::Digest;
use modelcut_manifests::manifest::{HubModel, is_commit};
use reqwest::blocking::{Body, Response};
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use reqwest::{Method, Url};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::disk::Counted;
use crate::fetch::http::{Failure, Http, Request, Retries};
use crate::fetch::{Hub, RemoteFiles, redact};
use crate::progress::Task;
use crate::{Error, one_line};

pub(super) const BRANCH: &str = "main";
pub(super) const JSON: &str = "application/json";

const MAX_ANSWER_BYTES: u64 = 64 << 20;
/// A request's time limit covers its whole body, so it grows with the body's size.
const SLOWEST_BYTES_A_SECOND: u64 = 20_000;

pub(super) struct Api<'a> {
    hub: &'a Hub,
    repository: &'a HubModel,
    endpoint: Url,
    http: Http,
}

/// A request that can be made more than once.
pub(super) struct Call<'a> {
    pub method: Method,
    pub url: Url,
    /// The token goes only to the Hub's own origin, whatever this says.
    pub with_token: bool,
    pub media_type: Option<&'a str>,
    /// With its size.
    pub body: Option<(u64, MakeBody<'a>)>,
}

type MakeBody<'a> = &'a dyn Fn() -> Result<Body, Error>;

/// A call that failed for good.
pub(super) struct Refusal {
    pub status: Option<u16>,
    pub error: Error,
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        refusal.error
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self { status: None, error }
    }
}

#[derive(Deserialize)]
pub(super) struct Refs {
    branches: Vec<Ref>,
    tags: Vec<Ref>,
}

#[derive(Deserialize)]
struct Ref {
    name: String,
}

impl Refs {
    pub fn has_branch(&self, name: &str) -> bool {
        self.branches.iter().any(|branch| branch.name == name)
    }

    pub fn has_tag(&self, name: &str) -> bool {
        self.tags.iter().any(|tag| tag.name == name)
    }
}

#[derive(Deserialize)]
pub(super) struct Revision {
    pub sha: String,
    private: bool,
    /// `false`, or how access is granted.
    #[serde(default)]
    gated: Value,
}

impl Revision {
    pub fn is_restricted(&self) -> bool {
        self.private || self.gated.is_string()
    }
}

impl<'a> Api<'a> {
    pub fn new(hub: &'a Hub, repository: &'a HubModel) -> Result<Self, Error> {
        let bad_endpoint = |_| Error::new("HF_ENDPOINT", "not an http or https URL", "correct it or unset it");
        let endpoint = Request::parse(&hub.endpoint).map_err(bad_endpoint)?.url;
        let api = Self { hub, repository, endpoint, http: Http::new(hub.timeout) };
        match hub.offline {
            true => Err(api.error("cannot be reached while HF_HUB_OFFLINE is set", "unset it")),
            false => Ok(api),
        }
    }

    pub fn has_token(&self) -> bool {
        self.hub.token.is_some()
    }

    /// `None` if there is no such repository. Without a token, a private one looks the same.
    pub fn refs(&self) -> Result<Option<Refs>, Error> {
        match self.call(&Call::get(self.api_url(["refs"]), true), parse) {
            Err(Refusal { status: Some(404), .. }) => Ok(None),
            Err(Refusal { status: Some(401), .. }) if !self.has_token() => Ok(None),
            refs => Ok(Some(refs?)),
        }
    }

    pub fn revision(&self, name: &str) -> Result<Revision, Error> {
        let revision: Revision = self.call(&Call::get(self.api_url(["revision", name]), true), parse)?;
        if is_commit(&revision.sha) { Ok(revision) } else { Err(self.nonsense("it names no commit")) }
    }

    pub fn files(&self, commit: &str) -> Result<RemoteFiles, Error> {
        self.hub.files(self.repository, commit)
    }

    pub fn create(&self, public: bool) -> Result<(), Error> {
        let (organization, name) = self.repository.id().split_once('/').unwrap_or_default();
        let visibility = if public { "public" } else { "private" };
        let request = json!({ "name": name, "organization": organization, "visibility": visibility });
        match self.post(self.url(["api", "repos", "create"]), true, JSON, &request.to_string(), ignore) {
            Err(Refusal { status: Some(409), .. }) => Ok(()),
            created => Ok(created?),
        }
    }

    /// Returns `false` if there is a tag of that name.
    pub fn tag(&self, commit: &str, tag: &str) -> Result<bool, Error> {
        match self.post(self.api_url(["tag", commit]), true, JSON, &json!({ "tag": tag }).to_string(), ignore) {
            Err(Refusal { status: Some(409), .. }) => Ok(false),
            tagged => Ok(tagged.map(|()| true)?),
        }
    }

    pub fn read_small(&self, revision: &str, file: &str) -> Result<Option<Vec<u8>>, Error> {
        optional(self.call(&Call::get(self.file_url(revision, Some(file)), true), read))
    }

    /// Reads no further than one byte past the `bytes` that are expected.
    pub fn hash(
        &self,
        revision: &str,
        file: &str,
        bytes: u64,
        with_token: bool,
        task: &dyn Task,
    ) -> Result<Option<Digest>, Error> {
        optional(self.call(&Call::get(self.file_url(revision, Some(file)), with_token), |response| {
            Digest::of_reader(Counted(response.take(bytes.saturating_add(1)), task)).map_err(|it| Failure::network(&it))
        }))
    }

    pub fn address(&self, revision: &str, file: Option<&str>) -> String {
        redact(self.file_url(revision, file).as_str())
    }

    pub fn api_url<'s>(&'s self, after: impl IntoIterator<Item = &'s str>) -> Url {
        self.url(["api", "models"].into_iter().chain(self.repository.id().split('/')).chain(after))
    }

    pub fn lfs_url(&self) -> Url {
        self.url(format!("{}.git/info/lfs/objects/batch", self.repository.id()).split('/'))
    }

    /// An address that the Hub gave. Behind a proxy it still names itself, and the proxy is meant.
    pub fn link(&self, href: &str) -> Result<Url, Error> {
        let path = href.strip_prefix(Hub::PUBLIC).filter(|path| path.starts_with('/'));
        let href = path.map_or(href.to_owned(), |path| format!("{}{path}", self.hub.endpoint.trim_end_matches('/')));
        Ok(Request::parse(&href).map_err(|_| self.nonsense("an upload's address is no URL"))?.url)
    }

    pub fn post<T>(
        &self,
        url: Url,
        with_token: bool,
        media_type: &str,
        text: &str,
        answer: impl Fn(Response) -> Result<T, Failure>,
    ) -> Result<T, Refusal> {
        let body = || Ok(Body::from(text.to_owned()));
        let body = Some((text.len() as u64, &body as MakeBody));
        self.call(&Call { method: Method::POST, url, with_token, media_type: Some(media_type), body }, answer)
    }

    /// Makes a call and reads its `answer`, again and again while the fault may pass.
    pub fn call<T>(&self, call: &Call, answer: impl Fn(Response) -> Result<T, Failure>) -> Result<T, Refusal> {
        let is_hub = call.url.origin() == self.endpoint.origin();
        let token = self.hub.token.as_deref().filter(|_| call.with_token && is_hub);
        let request = Request { url: call.url.clone(), token, hurried: false };
        let mut retries = Retries::of(&request);
        loop {
            let mut reason = None;
            let attempt = self.send(call, token).and_then(|response| {
                reason = response.headers().get("x-error-message").map(|text| self.quote(text.as_bytes()));
                answer(Failure::unless_success(response)?)
            });
            match attempt.map_err(|failure| retries.pause_after(failure)) {
                Ok(value) => return Ok(value),
                Err(Ok(())) => {}
                Err(Err(failure)) => return Err(self.explain(failure, reason, &request)),
            }
        }
    }

    fn send(&self, call: &Call, token: Option<&str>) -> Result<Response, Failure> {
        let mut request = self.http.client()?.request(call.method.clone(), call.url.clone());
        if let Some(token) = token {
            request = request.bearer_auth(token);
        }
        if let Some(media_type) = call.media_type {
            // Git LFS wants its own type named as the answer's too.
            let accepted = if media_type.ends_with("+json") { media_type } else { JSON };
            request = request.header(CONTENT_TYPE, media_type).header(ACCEPT, accepted);
        }
        if let Some((bytes, body)) = call.body {
            request =
                request.body(body()?).timeout(self.hub.timeout + Duration::from_secs(bytes / SLOWEST_BYTES_A_SECOND));
        }
        request.send().map_err(|error| Failure::network(&error.without_url()))
    }

    fn explain(&self, failure: Failure, reason: Option<String>, request: &Request) -> Refusal {
        let status = failure.status().map(|status| status.as_u16());
        let hint = match status {
            None => return failure.explain(request).into(),
            Some(401 | 403) if request.token.is_some() => {
                "check that HF_TOKEN is valid, and may write to the repository"
            }
            Some(400 | 413 | 422) => "the Hub will not take this as it is; mend what it names, and publish a new tag",
            Some(_) => "run the same command again; what has arrived is not sent twice",
        };
        let cause = reason.map_or(failure.to_string(), |reason| format!("{failure}: {reason}"));
        Refusal { status, error: Error::new(redact(request.url.as_str()), cause, hint) }
    }

    /// A server's own words, fit for a log.
    pub fn quote(&self, text: &[u8]) -> String {
        let text = String::from_utf8_lossy(text);
        let text = self.hub.token.as_ref().map_or(text.to_string(), |token| text.replace(token, "<token>"));
        one_line(&text).chars().take(300).collect()
    }

    pub fn error(&self, cause: impl Display, hint: &str) -> Error {
        Error::new(self.repository.id(), cause, hint)
    }

    pub fn nonsense(&self, detail: &str) -> Error {
        self.error(format!("the answer is not a Hub's ({detail})"), "check HF_ENDPOINT and the proxy")
    }

    fn file_url(&self, revision: &str, file: Option<&str>) -> Url {
        let view = [if file.is_some() { "resolve" } else { "tree" }, revision];
        self.url(self.repository.id().split('/').chain(view).chain(file.into_iter().flat_map(|file| file.split('/'))))
    }

    fn url<'s>(&self, path: impl IntoIterator<Item = &'s str>) -> Url {
        let mut url = self.endpoint.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        url
    }
}

impl Call<'_> {
    fn get(url: Url, with_token: bool) -> Self {
        Self { method: Method::GET, url, with_token, media_type: None, body: None }
    }
}

pub(super) fn ignore(_: Response) -> Result<(), Failure> {
    Ok(())
}

pub(super) fn parse<T: DeserializeOwned>(response: Response) -> Result<T, Failure> {
    let url = redact(response.url().as_str());
    // The parser's own words may quote a signed address.
    let nonsense = |_| Error::new(url, "the answer is not a Hub's", "check HF_ENDPOINT and the proxy").into();
    serde_json::from_slice(&read(response)?).map_err(nonsense)
}

fn read(response: Response) -> Result<Vec<u8>, Failure> {
    let mut body = Vec::new();
    response.take(MAX_ANSWER_BYTES).read_to_end(&mut body).map_err(|error| Failure::network(&error))?;
    Ok(body)
}

fn optional<T>(answer: Result<T, Refusal>) -> Result<Option<T>, Error> {
    match answer {
        Err(Refusal { status: Some(404), .. }) => Ok(None),
        answer => Ok(Some(answer?)),
    }
}
