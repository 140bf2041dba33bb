//! The requests that publishing makes. None of them deletes or moves a tag.
//!
//! Each is repeated while its fault may pass, and its failure is told without the token or a signed address.

use std::fmt::Display;
use std::io::Read;

use modelcut_fetch::http::{self, Failure, Page, Refusal, Request};
use modelcut_fetch::{Hub, HubClient, redact};
use modelcut_io::progress::{Counted, Task};
use modelcut_io::{Error, one_line};
use modelcut_manifests::Digest;
use reqwest::blocking::{RequestBuilder, Response};
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use reqwest::{Method, Url};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub(super) const BRANCH: &str = "main";
/// The most files that the official client names in one request.
pub(super) const BATCH: usize = 256;

const JSON: &str = "application/json";
const MAX_ANSWER_BYTES: u64 = 64 << 20;
const MAX_QUOTED_CHARS: usize = 300;

pub(super) struct Api<'a> {
    pub client: HubClient<'a>,
}

/// A way to read a response: [`ignore`], [`parse`] or [`read`].
type Answer<T> = fn(Response) -> Result<T, Failure>;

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

impl Api<'_> {
    pub fn has_token(&self) -> bool {
        self.client.hub.token.is_some()
    }

    /// `None` if there is no such repository. Without a token, a private one looks the same.
    pub fn refs(&self) -> Result<Option<Refs>, Error> {
        match self.get(self.client.api_url(["refs"]), parse) {
            Err(Refusal { status: Some(401), .. }) if !self.has_token() => Ok(None),
            refs => optional(refs),
        }
    }

    pub fn revision(&self, name: &str) -> Result<Revision, Error> {
        let revision: Revision = self.get(self.client.api_url(["revision", name]), parse)?;
        Ok(Revision { sha: self.client.checked_commit(revision.sha)?, ..revision })
    }

    pub fn create(&self, public: bool) -> Result<(), Error> {
        let (organization, name) = self.client.model.id().split_once('/').unwrap_or_default();
        let visibility = if public { "public" } else { "private" };
        let request = json!({ "name": name, "organization": organization, "visibility": visibility });
        is_new(self.post(self.client.url("api/repos/create", []), request, ignore)).map(drop)
    }

    /// Returns `false` if there is a tag of that name.
    pub fn tag(&self, commit: &str, tag: &str) -> Result<bool, Error> {
        is_new(self.post(self.client.api_url(["tag", commit]), json!({ "tag": tag }), ignore))
    }

    pub fn read_small(&self, revision: &str, file: &str) -> Result<Option<Vec<u8>>, Error> {
        optional(self.get(self.client.file_url(revision, file), read))
    }

    /// Reads no further than one byte past the `bytes` that are expected.
    pub fn hash(&self, file: &Request, bytes: u64, task: &dyn Task) -> Result<Option<Digest>, Error> {
        let hash = |response: Response| {
            Digest::of_reader(Counted(response.take(bytes.saturating_add(1)), task)).map_err(|it| Failure::network(&it))
        };
        optional(self.call(file, || self.client.http.begin(Method::GET, file), hash))
    }

    pub fn get<T>(&self, url: Url, answer: Answer<T>) -> Result<T, Refusal> {
        let request = self.client.request(url);
        self.call(&request, || self.client.http.begin(Method::GET, &request), answer)
    }

    pub fn post<T>(&self, url: Url, body: Value, answer: Answer<T>) -> Result<T, Refusal> {
        self.post_as(JSON, &self.client.request(url), &body.to_string(), answer)
    }

    pub fn post_as<T>(&self, media_type: &str, request: &Request, body: &str, answer: Answer<T>) -> Result<T, Refusal> {
        // Git LFS wants its own type named as the answer's too.
        let accepted = if media_type.ends_with("+json") { media_type } else { JSON };
        let build = || {
            let post = self.client.http.begin_upload(Method::POST, request, body.len() as u64)?;
            Ok(post.header(CONTENT_TYPE, media_type).header(ACCEPT, accepted).body(body.to_owned()))
        };
        self.call(request, build, answer)
    }

    /// Sends what `build` makes of `request` and reads its `answer`, again and again while the fault may pass.
    pub fn call<T>(
        &self,
        request: &Request,
        build: impl Fn() -> Result<RequestBuilder, Error>,
        answer: impl Fn(Response) -> Result<T, Failure>,
    ) -> Result<T, Refusal> {
        let mut reason = None;
        let outcome = request.retry(|| {
            reason = None;
            let response = http::send(build()?)?;
            reason = response.headers().get("x-error-message").map(|text| self.quote(text.as_bytes()));
            Failure::check(&response)?;
            answer(response)
        });
        outcome.map_err(|failure| explain(failure, reason, request))
    }

    /// An address that the Hub gave. Behind a proxy it still names itself, and the proxy is meant.
    pub fn link(&self, href: &str) -> Result<Url, Error> {
        let proxy = self.client.hub.endpoint.trim_end_matches('/');
        let path = href.strip_prefix(Hub::PUBLIC).filter(|path| path.starts_with('/'));
        let href = path.map_or(href.to_owned(), |path| format!("{proxy}{path}"));
        Ok(Request::parse(&href).map_err(|_| self.client.bad_answer("an upload's address is no URL"))?.url)
    }

    /// An address in the Hub's storage carries its own authority, so the user's token does not go with it.
    pub fn storage_request(&self, href: &str) -> Result<Request<'_>, Error> {
        Ok(Request { token: None, ..self.client.request(self.link(href)?) })
    }

    /// A server's own words, fit for a log.
    pub fn quote(&self, text: &[u8]) -> String {
        let text = String::from_utf8_lossy(text);
        let text = self.client.hub.token.as_ref().map_or(text.to_string(), |token| text.replace(token, "<token>"));
        one_line(&text).chars().take(MAX_QUOTED_CHARS).collect()
    }

    pub fn error(&self, cause: impl Display, hint: &str) -> Error {
        Error::new(self.client.model.id(), cause, hint)
    }
}

fn explain(failure: Failure, reason: Option<String>, request: &Request) -> Refusal {
    let status = failure.status();
    let hint = match status {
        None => return failure.explain(request).into(),
        Some(401 | 403) if request.token.is_some() => "check that HF_TOKEN is valid, and may write to the repository",
        Some(400 | 413 | 422) => "the Hub will not take this as it is; mend what it names, and publish a new tag",
        Some(_) => "run the same command again; what has arrived is not sent twice",
    };
    let cause = reason.map_or(failure.to_string(), |reason| format!("{failure}: {reason}"));
    Refusal { status, error: Error::new(redact(request.url.as_str()), cause, hint) }
}

/// Whether a request made something, as opposed to finding it there.
fn is_new(answer: Result<(), Refusal>) -> Result<bool, Error> {
    match answer {
        Err(Refusal { status: Some(409), .. }) => Ok(false),
        answer => Ok(answer.map(|()| true)?),
    }
}

fn optional<T>(answer: Result<T, Refusal>) -> Result<Option<T>, Error> {
    match answer {
        Err(Refusal { status: Some(404), .. }) => Ok(None),
        answer => Ok(Some(answer?)),
    }
}

pub(super) fn ignore(_: Response) -> Result<(), Failure> {
    Ok(())
}

pub(super) fn parse<T: DeserializeOwned>(response: Response) -> Result<T, Failure> {
    let url = redact(response.url().as_str());
    // The parser's own words may quote a signed address.
    let bad_answer = |_| Error::new(url, "the answer is not a Hub's", "check HF_ENDPOINT and the proxy").into();
    serde_json::from_slice(&read(response)?).map_err(bad_answer)
}

fn read(response: Response) -> Result<Vec<u8>, Failure> {
    Ok(Page::read(response, MAX_ANSWER_BYTES)?.body)
}
