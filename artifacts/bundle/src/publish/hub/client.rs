//! Calls to the Hub and to its storage: repeated while a fault may pass, and told without the token or a signed address.

use std::io::Read;

use modelcut_fetch::http::{Failure, Request, Retries};
use modelcut_fetch::{Endpoint, Hub, redact};
use modelcut_io::{Error, one_line};
use reqwest::blocking::{Body, Response};
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use reqwest::{Method, Url};
use serde::de::DeserializeOwned;
use serde_json::Value;

const JSON: &str = "application/json";

const MAX_ANSWER_BYTES: u64 = 64 << 20;
const MAX_QUOTED_CHARS: usize = 300;

pub(super) struct Client<'a> {
    pub endpoint: Endpoint<'a>,
}

/// A request that can be made more than once.
pub(super) struct Call<'a> {
    url: Url,
    action: Action<'a>,
    with_token: bool,
}

enum Action<'a> {
    Get,
    Post { media_type: &'a str, text: String },
    Put { bytes: u64, open: &'a dyn Fn() -> Result<Body, Error> },
    Store { token: &'a str, body: &'a [u8] },
}

impl<'a> Call<'a> {
    pub fn get(url: Url) -> Self {
        Self { url, action: Action::Get, with_token: true }
    }

    pub fn post(url: Url, request: Value) -> Self {
        Self::post_as(url, JSON, request)
    }

    pub fn post_as(url: Url, media_type: &'a str, text: impl ToString) -> Self {
        Self { url, action: Action::Post { media_type, text: text.to_string() }, with_token: true }
    }

    /// An upload's address carries its own authority, so no token goes with it.
    pub fn put(url: Url, bytes: u64, open: &'a dyn Fn() -> Result<Body, Error>) -> Self {
        Self { url, action: Action::Put { bytes, open }, with_token: false }
    }

    /// To Xet's storage, with a token of its own in place of the user's.
    pub fn store(url: Url, token: &'a str, body: &'a [u8]) -> Self {
        Self { url, action: Action::Store { token, body }, with_token: false }
    }

    pub fn with_token(self, with_token: bool) -> Self {
        Self { with_token, ..self }
    }
}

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

impl Client<'_> {
    /// Makes a call and reads its `answer`, again and again while the fault may pass.
    pub fn call<T>(&self, call: Call, answer: impl Fn(Response) -> Result<T, Failure>) -> Result<T, Refusal> {
        let mut request = self.endpoint.request(call.url);
        request.token = request.token.filter(|_| call.with_token);
        let mut reason = None;
        let outcome = Retries::of(&request).run(|| {
            reason = None;
            let response = self.send(&request, &call.action)?;
            reason = response.headers().get("x-error-message").map(|text| self.quote(text.as_bytes()));
            answer(Failure::unless_success(response)?)
        });
        outcome.map_err(|failure| explain(failure, reason, &request))
    }

    fn send(&self, request: &Request, action: &Action) -> Result<Response, Failure> {
        let client = self.endpoint.http.client()?;
        let begin = |method| client.request(method, request.url.clone());
        let time_for = |bytes| self.endpoint.http.time_to_send(bytes);
        let mut builder = match *action {
            Action::Get => begin(Method::GET),
            Action::Post { media_type, ref text } => begin(Method::POST)
                .header(CONTENT_TYPE, media_type)
                // Git LFS wants its own type named as the answer's too.
                .header(ACCEPT, if media_type.ends_with("+json") { media_type } else { JSON })
                .body(text.clone())
                .timeout(time_for(text.len() as u64)),
            Action::Put { bytes, open } => begin(Method::PUT).body(open()?).timeout(time_for(bytes)),
            Action::Store { token, body } => {
                begin(Method::POST).bearer_auth(token).body(body.to_vec()).timeout(time_for(body.len() as u64))
            }
        };
        if let Some(token) = request.token {
            builder = builder.bearer_auth(token);
        }
        builder.send().map_err(|error| Failure::network(&error.without_url()))
    }

    /// An address that the Hub gave. Behind a proxy it still names itself, and the proxy is meant.
    pub fn link(&self, href: &str) -> Result<Url, Error> {
        let proxy = self.endpoint.hub.endpoint.trim_end_matches('/');
        let path = href.strip_prefix(Hub::PUBLIC).filter(|path| path.starts_with('/'));
        let href = path.map_or(href.to_owned(), |path| format!("{proxy}{path}"));
        Ok(Request::parse(&href).map_err(|_| self.endpoint.nonsense("an upload's address is no URL"))?.url)
    }

    /// A server's own words, fit for a log.
    pub fn quote(&self, text: &[u8]) -> String {
        let text = String::from_utf8_lossy(text);
        let text = self.endpoint.hub.token.as_ref().map_or(text.to_string(), |token| text.replace(token, "<token>"));
        one_line(&text).chars().take(MAX_QUOTED_CHARS).collect()
    }
}

fn explain(failure: Failure, reason: Option<String>, request: &Request) -> Refusal {
    let status = failure.status().map(|status| status.as_u16());
    let hint = match status {
        None => return failure.explain(request).into(),
        Some(401 | 403) if request.token.is_some() => "check that HF_TOKEN is valid, and may write to the repository",
        Some(400 | 413 | 422) => "the Hub will not take this as it is; mend what it names, and publish a new tag",
        Some(_) => "run the same command again; what has arrived is not sent twice",
    };
    let cause = reason.map_or(failure.to_string(), |reason| format!("{failure}: {reason}"));
    Refusal { status, error: Error::new(redact(request.url.as_str()), cause, hint) }
}

// The ways to read an answer.

pub(super) fn ignore(_: Response) -> Result<(), Failure> {
    Ok(())
}

pub(super) fn parse<T: DeserializeOwned>(response: Response) -> Result<T, Failure> {
    let url = redact(response.url().as_str());
    // The parser's own words may quote a signed address.
    let nonsense = |_| Error::new(url, "the answer is not a Hub's", "check HF_ENDPOINT and the proxy").into();
    serde_json::from_slice(&read(response)?).map_err(nonsense)
}

pub(super) fn read(response: Response) -> Result<Vec<u8>, Failure> {
    let mut body = Vec::new();
    response.take(MAX_ANSWER_BYTES).read_to_end(&mut body).map_err(|error| Failure::network(&error))?;
    Ok(body)
}
