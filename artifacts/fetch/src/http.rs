//! HTTP requests, their retries, and failures told without the secrets that a request may carry.

use std::io::{self, Read};
use std::sync::OnceLock;
use std::time::Duration;
use std::{env, fs, iter, thread};

use modelcut_io::Error;
use modelcut_io::progress::{Counted, Progress, Silent, Task, Unit};
use modelcut_manifests::Digest;
pub use modelcut_manifests::redact;
use reqwest::blocking::{Client, RequestBuilder, Response};
use reqwest::header::{HeaderMap, RANGE, RETRY_AFTER};
use reqwest::{Certificate, Method, StatusCode, Url};

const ATTEMPTS: u32 = 5;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
/// The Hub counts requests in windows of five minutes.
const LONGEST_PAUSE: Duration = Duration::from_secs(301);
const SLOWEST_BYTES_A_SECOND: u64 = 20_000;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const HURRIED_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Request<'a> {
    pub url: Url,
    /// The client drops it when a redirect leaves the URL's origin.
    pub token: Option<&'a str>,
    /// Try once, and briefly, because the cache can answer too.
    pub hurried: bool,
    /// Hears of a long pause.
    pub progress: &'a dyn Progress,
}

impl Request<'_> {
    pub fn to(url: Url) -> Self {
        Self { url, token: None, hurried: false, progress: &Silent }
    }

    pub fn parse(url: &str) -> Result<Self, Error> {
        match Url::parse(url) {
            Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(Self::to(url)),
            _ => Err(Error::new(redact(url), "not an http or https URL", "check the address")),
        }
    }

    /// Makes an `attempt` again and again, while its fault may pass.
    pub fn retry<T>(&self, mut attempt: impl FnMut() -> Result<T, Failure>) -> Result<T, Failure> {
        let mut failures = 0;
        loop {
            match attempt() {
                Ok(value) => return Ok(value),
                Err(failure) => self.pause_after(failure, &mut failures)?,
            }
        }
    }

    /// Counts one more of the `failures`, and pauses longer after each. Hands back one that is not worth another try.
    pub(crate) fn pause_after(&self, failure: Failure, failures: &mut u32) -> Result<(), Failure> {
        *failures += 1;
        if self.hurried || *failures >= ATTEMPTS || !failure.may_pass() {
            return Err(failure);
        }
        if let Failure::Refused { retry_after: Some(pause), .. } = failure {
            let label = format!("Waiting {} s, as the server asks", pause.as_secs());
            let _waiting = (!pause.is_zero()).then(|| self.progress.start(&label, None, Unit::Steps));
            thread::sleep(pause);
        } else {
            thread::sleep(FIRST_PAUSE * (1 << (*failures - 1)));
        }
        Ok(())
    }
}

pub struct Page {
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Page {
    /// The first `limit` bytes of a response.
    pub fn read(response: Response, limit: u64) -> Result<Self, Failure> {
        let mut page = Self { headers: response.headers().clone(), body: Vec::new() };
        response.take(limit).read_to_end(&mut page.body).map_err(|error| Failure::network(&error))?;
        Ok(page)
    }
}

/// A request that failed for good.
pub struct Refusal {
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

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("the server answered {status}")]
    Refused { status: StatusCode, retry_after: Option<Duration> },
    #[error("{0}")]
    Network(String),
    /// Another try would end the same way.
    #[error("{0}")]
    Final(#[from] Error),
}

impl Failure {
    /// The deepest cause says the most, and unlike the outer ones never quotes the URL.
    pub fn network(error: &(dyn std::error::Error + 'static)) -> Self {
        let deepest = iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
        Self::Network(deepest.to_string())
    }

    /// Fails unless the response's status is a success.
    pub fn check(response: &Response) -> Result<(), Self> {
        let (status, headers) = (response.status(), response.headers());
        if status.is_success() {
            return Ok(());
        }
        let asked = || headers.get(RETRY_AFTER)?.to_str().ok()?.trim().parse().ok();
        let seconds = quota_reset(headers).filter(|_| status == StatusCode::TOO_MANY_REQUESTS).or_else(asked);
        Err(Self::Refused { status, retry_after: seconds.map(Duration::from_secs) })
    }

    pub fn status(&self) -> Option<u16> {
        match self {
            Self::Refused { status, .. } => Some(status.as_u16()),
            _ => None,
        }
    }

    pub fn is_not_found(&self) -> bool {
        self.status() == Some(404)
    }

    pub fn explain(self, request: &Request) -> Error {
        let hint = match &self {
            Self::Final(error) => return error.clone(),
            Self::Network(_) => "check the network, the proxy (HTTPS_PROXY) and the certificates (SSL_CERT_FILE)",
            Self::Refused { retry_after: Some(pause), .. } if *pause > LONGEST_PAUSE => {
                &format!("the server asks for a pause of {} s; run again after that", pause.as_secs())
            }
            refusal if refusal.may_pass() => "run again later",
            Self::Refused { .. } => "check the address and your access to it",
        };
        Error::new(redact(request.url.as_str()), &self, hint).with_not_found(self.is_not_found())
    }

    fn may_pass(&self) -> bool {
        match self {
            Self::Refused { retry_after: Some(pause), .. } if *pause > LONGEST_PAUSE => false,
            Self::Refused { status, .. } => matches!(status.as_u16(), 408 | 429 | 500 | 502..),
            Self::Network(_) => true,
            Self::Final(_) => false,
        }
    }
}

/// The seconds until every spent quota is new again, from `RateLimit: "api";r=0;t=55`. The server rounds them down.
fn quota_reset(headers: &HeaderMap) -> Option<u64> {
    let quotas = headers.get_all("ratelimit").iter().filter_map(|value| value.to_str().ok());
    let reset = |quota: &str| {
        let parameters = quota.split(';').filter_map(|parameter| parameter.split_once('='));
        let number = |name| parameters.clone().find(|(key, _)| key.trim() == name)?.1.trim().parse::<u64>().ok();
        number("t").filter(|_| number("r") == Some(0))
    };
    quotas.flat_map(|list| list.split(',')).filter_map(reset).max().map(|seconds| seconds.saturating_add(1))
}

pub struct Http {
    /// How long a server may stay silent.
    patience: Duration,
    /// Built on first use: loading the system's certificates takes longer than all of a cached fetch.
    client: OnceLock<Result<Client, Error>>,
}

impl Default for Http {
    fn default() -> Self {
        Self::new(Duration::from_secs(60))
    }
}

impl Http {
    pub fn new(patience: Duration) -> Self {
        Self { patience, client: OnceLock::new() }
    }

    /// One attempt at the body from byte `start` on. A server may ignore that and send all of it.
    pub(crate) fn get(&self, request: &Request, start: u64) -> Result<Response, Failure> {
        let get = self.begin(Method::GET, request)?;
        let response = send(if start > 0 { get.header(RANGE, format!("bytes={start}-")) } else { get })?;
        Failure::check(&response).map(|()| response)
    }

    /// The start of one attempt, to add to and then [`send`].
    pub fn begin(&self, method: Method, request: &Request) -> Result<RequestBuilder, Error> {
        let client = self.client.get_or_init(|| self.connect()).clone()?;
        let mut builder = client.request(method, request.url.clone());
        if let Some(token) = request.token {
            builder = builder.bearer_auth(token);
        }
        Ok(if request.hurried { builder.timeout(HURRIED_TIMEOUT) } else { builder })
    }

    /// The same for a body of so many `bytes`. The time limit covers all of it, so it grows with the body's size.
    pub fn begin_upload(&self, method: Method, request: &Request, bytes: u64) -> Result<RequestBuilder, Error> {
        Ok(self.begin(method, request)?.timeout(self.patience + Duration::from_secs(bytes / SLOWEST_BYTES_A_SECOND)))
    }

    /// Reads a body of at most `limit` bytes into memory, with retries.
    pub fn read(&self, request: &Request, limit: u64) -> Result<Page, Failure> {
        request.retry(|| {
            let page = Page::read(self.get(request, 0)?, limit + 1)?;
            if page.body.len() as u64 > limit { Err(too_long(request, limit)) } else { Ok(page) }
        })
    }

    /// Gives `read` a file's first `limit` bytes. `None` if there is no such file, or it is not open to us: stores do not
    /// tell those apart.
    pub fn stream<T>(
        &self,
        request: &Request,
        limit: u64,
        read: impl Fn(&mut dyn Read) -> io::Result<T>,
    ) -> Result<Option<T>, Error> {
        let attempt = || read(&mut self.get(request, 0)?.take(limit)).map_err(|error| Failure::network(&error));
        match request.retry(attempt) {
            Err(failure) if matches!(failure.status(), Some(400 | 401 | 403 | 404)) => Ok(None),
            answer => answer.map(Some).map_err(|failure| failure.explain(request)),
        }
    }

    /// Reads no further than one byte past the `bytes` that are expected.
    pub fn hash(&self, request: &Request, bytes: u64, task: &dyn Task) -> Result<Option<Digest>, Error> {
        self.stream(request, bytes.saturating_add(1), |body| Digest::of_reader(Counted(body, task)))
    }

    fn connect(&self) -> Result<Client, Error> {
        // Only on Linux does the system's verifier read this variable by itself.
        let extra_roots = env::var_os("SSL_CERT_FILE").filter(|_| !cfg!(target_os = "linux"));
        let extra_roots = extra_roots.and_then(|path| Certificate::from_pem_bundle(&fs::read(path).ok()?).ok());
        Client::builder()
            .user_agent(concat!("modelcut/", env!("CARGO_PKG_VERSION")))
            .referer(false)
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(self.patience)
            .tls_certs_merge(extra_roots.unwrap_or_default())
            .build()
            .map_err(|error| {
                Error::new("HTTPS", Failure::network(&error), "install the system's certificates or set SSL_CERT_FILE")
            })
    }
}

/// A response of any status is a success here.
pub fn send(builder: RequestBuilder) -> Result<Response, Failure> {
    builder.send().map_err(|error| Failure::network(&error.without_url()))
}

/// Each segment is escaped, a `/` in it too.
pub(crate) fn extend_path<'s>(mut url: Url, segments: impl IntoIterator<Item = &'s str>) -> Url {
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(segments);
    }
    url
}

pub(crate) fn too_long(request: &Request, limit: u64) -> Failure {
    Error::new(redact(request.url.as_str()), format!("the answer is longer than {limit} bytes"), "check the address")
        .into()
}
