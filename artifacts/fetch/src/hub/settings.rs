//! Where the Hub and its cache are, read from the same variables as its Python client reads.

use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs};

use modelcut_io::Error;
use reqwest::Url;

use crate::http::Request;

/// Not `Debug`, so that the token cannot be logged.
pub struct Hub {
    pub endpoint: String,
    pub cache: PathBuf,
    pub token: Option<String>,
    pub offline: bool,
    /// How long the server may stay silent.
    pub timeout: Duration,
}

impl Hub {
    pub const PUBLIC: &str = "https://huggingface.co";

    /// The public Hub, without a token.
    pub fn new(cache: impl Into<PathBuf>) -> Self {
        let endpoint = Self::PUBLIC.to_owned();
        Self { endpoint, cache: cache.into(), token: None, offline: false, timeout: Duration::from_secs(60) }
    }

    pub fn from_env() -> Result<Self, Error> {
        let caches = || path("XDG_CACHE_HOME").or_else(|| Some(dirs::home_dir()?.join(".cache")));
        let home = path("HF_HOME").or_else(|| Some(caches()?.join("huggingface")));
        let in_home = |name: &str| Some(home.as_ref()?.join(name));
        let cache = path("HF_HUB_CACHE").or_else(|| path("HUGGINGFACE_HUB_CACHE")).or_else(|| in_home("hub"));
        let defaults = Self::new(cache.ok_or_else(|| Error::new("cache", "there is no home folder", "set HF_HOME"))?);

        let saved_token = || fs::read_to_string(path("HF_TOKEN_PATH").or_else(|| in_home("token"))?).ok();
        let token = text("HF_TOKEN").or_else(|| text("HUGGING_FACE_HUB_TOKEN")).or_else(saved_token);
        let token = token.map(|token| token.trim().to_owned());
        let seconds = text("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|seconds| seconds.parse::<u32>().ok());
        Ok(Self {
            endpoint: text("HF_ENDPOINT").unwrap_or(defaults.endpoint),
            cache: defaults.cache,
            token: token.filter(|token| !token.is_empty() && !flag("HF_HUB_DISABLE_IMPLICIT_TOKEN")),
            offline: flag("HF_HUB_OFFLINE") || flag("TRANSFORMERS_OFFLINE"),
            timeout: seconds.filter(|&s| s > 0).map_or(defaults.timeout, |s| Duration::from_secs(s.into())),
        })
    }

    /// An answer can link anywhere, so only a request to the Hub's own origin gets the token.
    pub fn request(&self, url: Url) -> Request<'_> {
        let token = self.token.as_deref().filter(|_| self.serves(&url));
        Request { token, ..Request::to(url) }
    }

    pub fn serves(&self, url: &Url) -> bool {
        Request::parse(&self.endpoint).is_ok_and(|root| root.url.origin() == url.origin())
    }
}

fn text(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.trim().is_empty())
}

fn flag(name: &str) -> bool {
    text(name).is_some_and(|value| matches!(value.to_uppercase().as_str(), "1" | "ON" | "YES" | "TRUE"))
}

fn path(name: &str) -> Option<PathBuf> {
    let path = PathBuf::from(env::var_os(name).filter(|value| !value.is_empty())?);
    match path.strip_prefix("~") {
        Ok(rest) => Some(dirs::home_dir()?.join(rest)),
        Err(_) => Some(path),
    }
}
