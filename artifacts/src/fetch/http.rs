//! HTTP requests, their retries, and failures told without the secrets that a request may carry.

use std::io::Read;
use std::sync::OnceLock;
use std::time::Duration;
use std::{env, fs, iter, thread};

pub use modelcut_manifests::redact;
use reqwest::blocking::{Client, Response};
use reqwest::header::{HeaderMap, RANGE, RETRY_AFTER};
use reqwest::{Certificate, StatusCode, Url};

use crate::Error;

const ATTEMPTS: u32 = 5;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const HURRIED_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct Request<'a> {
    pub url: Url,
    /// The client drops it when a redirect leaves the URL's origin.
    pub token: Option<&'a str>,
    /// Try once, and briefly, because the cache can answer too.
    pub hurried: bool,
}

impl Request<'_> {
    pub fn parse(url: &str) -> Result<Self, Error> {
        match Url::parse(url) {
            Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(Self { url, token: None, hurried: false }),
            _ => Err(Error::new(redact(url), "not an http or https URL", "check the address")),
        }
    }
}

pub(crate) struct Page {
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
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

    pub fn unless_success(response: Response) -> Result<Response, Self> {
        if response.status().is_success() {
            return Ok(response);
        }
        let seconds = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        Err(Self::Refused { status: response.status(), retry_after: seconds.map(Duration::from_secs) })
    }

    pub fn status(&self) -> Option<StatusCode> {
        match self {
            Self::Refused { status, .. } => Some(*status),
            _ => None,
        }
    }

    pub fn is_not_found(&self) -> bool {
        self.status() == Some(StatusCode::NOT_FOUND)
    }

    pub fn explain(self, request: &Request) -> Error {
        let hint = match &self {
            Self::Final(error) => return error.clone(),
            Self::Network(_) => "check the network, the proxy (HTTPS_PROXY) and the certificates (SSL_CERT_FILE)",
            refusal if refusal.may_pass() => "run again later",
            Self::Refused { .. } => "check the address and your access to it",
        };
        Error::new(redact(request.url.as_str()), &self, hint).with_not_found(self.is_not_found())
    }

    fn may_pass(&self) -> bool {
        match self {
            Self::Refused { status, .. } => status.is_server_error() || matches!(status.as_u16(), 408 | 429),
            Self::Network(_) => true,
            Self::Final(_) => false,
        }
    }
}

/// Counts the failures of one request, and pauses longer after each.
pub(crate) struct Retries {
    failures: u32,
    attempts: u32,
}

impl Retries {
    pub fn of(request: &Request) -> Self {
        Self { failures: 0, attempts: if request.hurried { 1 } else { ATTEMPTS } }
    }

    /// Returns when it is time to try again, or hands the failure back.
    pub fn pause_after(&mut self, failure: Failure) -> Result<(), Failure> {
        self.failures += 1;
        if self.failures >= self.attempts || !failure.may_pass() {
            return Err(failure);
        }
        thread::sleep(match failure {
            Failure::Refused { retry_after: Some(pause), .. } => pause.min(LONGEST_PAUSE),
            _ => FIRST_PAUSE * (1 << (self.failures - 1)),
        });
        Ok(())
    }
}

pub(crate) struct Http {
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
    pub fn get(&self, request: &Request, start: u64) -> Result<Response, Failure> {
        let mut get = self.client()?.get(request.url.clone());
        if let Some(token) = request.token {
            get = get.bearer_auth(token);
        }
        if start > 0 {
            get = get.header(RANGE, format!("bytes={start}-"));
        }
        if request.hurried {
            get = get.timeout(HURRIED_TIMEOUT);
        }
        Failure::unless_success(get.send().map_err(|error| Failure::network(&error.without_url()))?)
    }

    pub fn client(&self) -> Result<Client, Error> {
        self.client.get_or_init(|| self.connect()).clone()
    }

    /// Reads a body of at most `limit` bytes into memory, with retries.
    pub fn read(&self, request: &Request, limit: u64) -> Result<Page, Failure> {
        let attempt = || {
            let response = self.get(request, 0)?;
            let mut page = Page { headers: response.headers().clone(), body: Vec::new() };
            response.take(limit + 1).read_to_end(&mut page.body).map_err(|error| Failure::network(&error))?;
            if page.body.len() as u64 > limit { Err(too_long(request, limit)) } else { Ok(page) }
        };
        let mut retries = Retries::of(request);
        loop {
            match attempt() {
                Ok(page) => return Ok(page),
                Err(failure) => retries.pause_after(failure)?,
            }
        }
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

pub(super) fn too_long(request: &Request, limit: u64) -> Failure {
    Error::new(redact(request.url.as_str()), format!("the answer is longer than {limit} bytes"), "check the address")
        .into()
}
