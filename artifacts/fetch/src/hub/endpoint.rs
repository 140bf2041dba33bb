//! The server that stands for the Hub, and the one place that decides where the token may go.

use modelcut_io::Error;
use modelcut_io::progress::Progress;
use reqwest::Url;

use super::Hub;
use crate::http::{Http, Request, redact};

pub struct Endpoint<'a> {
    pub hub: &'a Hub,
    pub http: Http,
    pub progress: &'a dyn Progress,
    root: Url,
}

impl<'a> Endpoint<'a> {
    pub fn of(hub: &'a Hub, progress: &'a dyn Progress) -> Result<Self, Error> {
        let bad_endpoint = |_| Error::new("HF_ENDPOINT", "not an http or https URL", "correct it or unset it");
        Ok(Self {
            hub,
            http: Http::new(hub.timeout),
            progress,
            root: Request::parse(&hub.endpoint).map_err(bad_endpoint)?.url,
        })
    }

    /// Each segment is escaped, a `/` in it too.
    pub fn url<'s>(&self, segments: impl IntoIterator<Item = &'s str>) -> Url {
        let mut url = self.root.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().extend(segments);
        }
        url
    }

    /// An answer can link anywhere, so only a request to the Hub's own origin gets the token.
    pub fn request(&self, url: Url) -> Request<'a> {
        let token = self.hub.token.as_deref().filter(|_| self.serves(&url));
        Request { token, progress: self.progress, ..Request::to(url) }
    }

    pub fn serves(&self, url: &Url) -> bool {
        url.origin() == self.root.origin()
    }

    pub fn nonsense(&self, detail: &str) -> Error {
        let cause = format!("the answer is not a Hub's ({detail})");
        Error::new(redact(self.root.as_str()), cause, "check HF_ENDPOINT and the proxy")
    }
}
