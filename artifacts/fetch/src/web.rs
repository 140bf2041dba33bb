//! A folder on a web server, whose files are asked for by name.

use modelcut_io::Error;
use reqwest::Url;

use super::http::{Http, Request, extend_path, redact};

pub struct WebFolder {
    pub http: Http,
    url: Url,
    token: Option<String>,
}

impl WebFolder {
    /// A query stays on every file's address, as it may be what opens the folder.
    pub fn at(url: &str) -> Result<Self, Error> {
        Ok(Self::of(Request::parse(url)?))
    }

    pub fn of(Request { url, token, .. }: Request) -> Self {
        Self { http: Http::default(), url, token: token.map(str::to_owned) }
    }

    pub fn request(&self, path: &str) -> Request<'_> {
        Request { token: self.token.as_deref(), ..Request::to(extend_path(self.url.clone(), path.split('/'))) }
    }

    /// Fit for a log.
    pub fn address(&self, path: &str) -> String {
        redact(self.request(path).url.as_str())
    }
}
